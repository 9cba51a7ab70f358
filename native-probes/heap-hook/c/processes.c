/* Lets the reader follow the process into its next program, and into its children. The reader traces a thread only
 * for the moment that this takes, so it must be told beforehand. */
#include "hook.h"

extern int (*real_pthread_getcpuclockid)(word, int *);

/* The ring's address, when children are followed. It is outside `state`, so a child of fork still finds it. */
struct ring *family_ring;

/* The daemon's pid, if Yama keeps it from tracing a child that has not named it. */
uint64_t tracer_to_name;

/* Returns when the reader is ready for what comes next, or is gone. */
static void announce(struct ring *ring, enum news news, uint64_t id, bool is_child) {
    enum { PR_SET_PTRACER = 0x59616d61 };
    if (is_child && tracer_to_name) system_call(SYS_prctl, PR_SET_PTRACER, tracer_to_name, 0, 0, 0);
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

/* For a child that has no ring of its own. While a slot is claimed, no daemon unmaps an old ring. */
SLOW void announce_to_parents_ring(enum news news) {
    uint64_t pid = ask_tid();
    struct thread *thread = claim(thread_pointer(), pid);
    if (!thread) return;
    struct ring *ring = LOAD(family_ring);
    if (ring) announce(ring, news, pid, true);
    /* One that was given no ring has been counted as lost. */
    if (news == FORKED && !LOAD(state.settings.ring)) family_ring = NULL;
    leave(thread);
}

/* A child of vfork shares this memory, and so takes itself for the thread that made it. One that was made by a system
 * call of the program's own has passed no hook before. */
SLOW void announce_exec(void) {
    struct thread *thread = enter();
    if (thread) {
        uint64_t tid = ask_tid();
        if (tid == thread->tid || has(CHILDREN)) announce(thread->ring, EXECUTES, tid, tid != thread->tid);
        leave(thread);
    } else if (!LOAD(state.settings.session) && LOAD(family_ring)) {
        announce_to_parents_ring(EXECUTES);
    }
}

#define EXEC(name) ROUTED_HOOK(name) { return announce_exec(), real_##name; }
EXEC(execve) EXEC(execv) EXEC(execvp) EXEC(execvpe) EXEC(fexecve) EXEC(execveat) EXEC(execl) EXEC(execle) EXEC(execlp)

/* libc makes these children by itself, and they pass no hook before their exec. */
SLOW void announce_spawn(void) {
    struct thread *thread = has(CHILDREN) ? enter() : NULL;
    if (thread) announce(thread->ring, SPAWNS, thread->tid, false), leave(thread);
}

#define SPAWN(name) ROUTED_HOOK(name) { return announce_spawn(), real_##name; }
SPAWN(posix_spawn) SPAWN(posix_spawnp) SPAWN(pidfd_spawn) SPAWN(pidfd_spawnp) SPAWN(popen) SPAWN(system)

/* Keeps the reader listening, even if this process ends before its child has spoken. */
SLOW bool count_fork(int change) {
    struct thread *thread = has(CHILDREN) ? enter() : NULL;
    if (thread) ADD(thread->ring->forks_under_way, change), leave(thread);
    return thread;
}

/* Each returns zero in the child, and only there. */
#define FORK(name) \
    HOOK(name) { \
        if (!count_fork(1)) return REAL(name); \
        word result = REAL(name); \
        if ((int)result == 0) announce_to_parents_ring(FORKED); \
        if ((int)result < 0) count_fork(-1); \
        return result; \
    }
FORK(fork) FORK(_Fork) FORK(forkpty) FORK(daemon)

/* Whether a child of clone has memory, descriptors and thread-local storage as one of fork does. */
static bool is_like_fork(word flags) {
    enum { CLONE_VM = 0x100, CLONE_FILES = 0x400, CLONE_SETTLS = 0x80000 };
    return !(flags & (CLONE_VM | CLONE_FILES | CLONE_SETTLS));
}

/* libc does not know of such a child, and would give its parent's id for it. */
static void announce_clone(void) { real_pthread_getcpuclockid = NULL, announce_to_parents_ring(FORKED); }

static word start_clone(word *start) { return announce_clone(), ((word (*)(word))start[0])(start[1]); }

long_function *real_clone;
SLOW word clone_with_announcement(LONG_ARGUMENTS) {
    word start[2] = {a, d}, result = real_clone((word)start_clone, b, c, (word)start, e, f, g, h);
    if ((int)result < 0) count_fork(-1);
    return result;
}

ROUTED_HOOK(clone) { return a && is_like_fork(c) && count_fork(1) ? clone_with_announcement : real_clone; }

SLOW word fork_by_number(LONG_ARGUMENTS) {
    word result = real_syscall(ALL);
    if (result == 0) announce_clone();
    if ((int)result < 0) count_fork(-1);
    return result;
}

/* A new filter might kill the program for one of the hook's system calls, and syscall user dispatch would take them for
 * the program's. So the hook leaves first. A filter may be for all threads. */
SLOW void leave_before_confinement(void) {
    struct thread *thread = enter();
    if (thread) STORE(thread->ring->left_for_seccomp, 1), ring_bell(thread->ring), leave(thread);
    STORE(family_ring, NULL);
    if (__atomic_exchange_n(&state.settings.ring, 0, __ATOMIC_SEQ_CST)) wait_for_other_threads();
}

static bool is_confining(word option, word mode, word filter) {
    enum { PR_SET_SECCOMP = 22, PR_SET_SYSCALL_USER_DISPATCH = 59 };
    return (int)option == PR_SET_SECCOMP ? mode == 1 || filter : (int)option == PR_SET_SYSCALL_USER_DISPATCH && mode;
}

#define PRCTL(name) ROUTED_HOOK(name) { return is_confining(a, b, c) ? leave_before_confinement() : (void)0, real_##name; }
/* The second is glibc's name for a 32-bit program that has 64-bit times. */
PRCTL(prctl) PRCTL(__prctl_time64)

long_function *route_process_call(ARGUMENTS) {
    if (a == SYS_prctl ? is_confining(b, c, d) : a == SYS_seccomp && (!(int)b || ((int)b == 1 && d))) leave_before_confinement();
    if (a == SYS_execve || a == SYS_execveat) announce_exec();
    bool forks = a == SYS_clone && is_like_fork(b) && !c;
#ifdef SYS_fork
    forks |= a == SYS_fork;
#endif
    return forks && count_fork(1) ? fork_by_number : real_syscall;
}
