/* Lets the reader follow the process into its next program, and into its children. The reader traces a thread only
 * for the moment that this takes, so it must be told beforehand. */
#include "hook.h"

/* The ring's address, when children are followed. It is outside `state`, so a child of fork still finds it. */
struct ring *family_ring;

/* Returns when the reader is ready for what comes next, or is gone. */
static void announce(struct ring *ring, enum news news, uint64_t id) {
    uint64_t message = id | (uint64_t)news << 32, *place = NULL;
    struct wait wait = {0, 0, 0};
    do
        for (int at = 0; at < ANNOUNCEMENTS && !place; at++)
            if (SWAP_IF(ring->announcements[at], 0, message)) place = &ring->announcements[at];
    while (!place && keep_waiting(ring, &wait));
    if (news == FORKED) ADD(ring->forks_under_way, -1);
    ring_bell(ring);
    uint64_t began = now(MONOTONIC_CLOCK);
    while (place && (LOAD(*place) & ~TAKEN) == message && keep_waiting(ring, &wait))
        if (now(MONOTONIC_CLOCK) - began > 5ull * PATIENCE_NS) return;
}

/* A child of vfork shares this memory, and so takes itself for the thread that made it. */
SLOW void announce_exec(void) {
    struct thread *thread = has(EXECS) ? enter() : NULL;
    if (!thread) return;
    uint64_t pid = system_call(SYS_getpid, 0, 0, 0, 0, 0);
    if (thread->tid == pid) ask_reader(thread->ring, &thread->ring->exec_request);
    else if (has(CHILDREN) && ask_tid() == pid) announce(thread->ring, CHILD_EXECS, pid);
    leave(thread);
}

#define EXEC(name) HOOK(name) { return announce_exec(), REAL(name); }
EXEC(execve) EXEC(execv) EXEC(execvp) EXEC(execvpe) EXEC(fexecve) EXEC(execveat)

/* These take any number of arguments. The call is a jump, which leaves those on the stack where they are. */
#define EXEC_LIST(name) \
    word (*real_##name)(ARGUMENTS, word, word); \
    word hook_##name(ARGUMENTS, word g, word h) { return announce_exec(), real_##name(a, b, c, d, e, f, g, h); }
EXEC_LIST(execl) EXEC_LIST(execle) EXEC_LIST(execlp)

/* libc makes these children by itself, and they pass no hook before their exec. */
SLOW void announce_spawn(void) {
    struct thread *thread = has(EXECS) && has(CHILDREN) ? enter() : NULL;
    if (thread) announce(thread->ring, SPAWNS, thread->tid), leave(thread);
}

#define SPAWN(name) HOOK(name) { return announce_spawn(), REAL(name); }
SPAWN(posix_spawn) SPAWN(posix_spawnp) SPAWN(pidfd_spawn) SPAWN(pidfd_spawnp) SPAWN(popen) SPAWN(system)

/* Keeps the reader listening, even if this process ends before its child has spoken. */
SLOW bool count_fork(int change) {
    struct thread *thread = has(CHILDREN) ? enter() : NULL;
    if (thread) ADD(thread->ring->forks_under_way, change), leave(thread);
    return thread;
}

/* While a slot is claimed, no daemon unmaps an old ring. */
SLOW void announce_birth(void) {
    uint64_t pid = ask_tid();
    struct thread *thread = claim(thread_pointer(), pid);
    if (!thread) return;
    struct ring *ring = LOAD(family_ring);
    if (ring) announce(ring, FORKED, pid);
    leave(thread);
}

/* Each returns zero in the child, and only there. */
#define FORK(name) \
    HOOK(name) { \
        if (!count_fork(1)) return REAL(name); \
        word result = REAL(name); \
        if ((int)result == 0) announce_birth(); \
        if ((int)result < 0) count_fork(-1); \
        return result; \
    }
FORK(fork) FORK(_Fork) FORK(forkpty) FORK(daemon)
