/* Turns a call into an event: finds the thread's slot, and interns its stack. */
#include "hook.h"

struct state state;
/* Together they give the thread's id with no system call, in glibc and in musl. */
word (*real_pthread_self)(void);
int (*real_pthread_getcpuclockid)(word, int *);

/* Only a thread with a slot may touch the ring, so the next one reports these. */
static uint64_t slotless_calls;

static uint64_t current_tid(void) {
    int clock;
    if (real_pthread_self && real_pthread_getcpuclockid && !real_pthread_getcpuclockid(real_pthread_self(), &clock))
        return ~(clock >> 3) & 0xffffff;
    return ask_tid();
}

RARE struct thread *claim(uint64_t key, uint64_t tid) {
    uint64_t first = spread(key, THREAD_BITS);
    for (int probe = 0; probe < THREAD_PROBES; probe++) {
        struct thread *thread = &state.threads[first ^ probe];
        uint64_t found = LOAD(thread->key);
        if (found == key && SWAP_IF(thread->key, key, key | 1)) return thread;
        if (found != (key | 1)) continue;
        /* An earlier thread at the same address ended inside a hook. */
        if (thread->tid != tid) return thread;
        /* The allocator calling itself is no event. A signal handler that interrupted the hook is a lost one. */
        if (!thread->in_allocator && thread->ring) ADD(thread->ring->lost_in_hook, 1);
        return NULL;
    }
    /* An empty slot, or else that of any thread that is not in a hook, which will find another. */
    for (int probe = 0; probe < 64 * THREAD_PROBES; probe++) {
        struct thread *thread = &state.threads[first ^ probe % THREAD_PROBES];
        uint64_t found = LOAD(thread->key);
        if ((probe < THREAD_PROBES ? !found : !(found & 1)) && SWAP_IF(thread->key, found, key | 1))
            return thread->ring = NULL, thread->tid = tid, thread->session = 0, thread;
    }
    return ADD(slotless_calls, 1), NULL;
}

/* Once the hook is off. A thread that stays in it for a second is taken to be asleep inside the allocator. */
void wait_for_other_threads(void) {
    uint64_t pause[2] = {0, 1000000}, pauses = 0;
    for (struct thread *thread = state.threads; thread < state.threads + (1 << THREAD_BITS); thread++)
        while (LOAD(thread->key) & 1 && thread->key != (thread_pointer() | 1) && pauses++ < 1000)
            system_call(SYS_clock_nanosleep, MONOTONIC_CLOCK, 0, (long)pause, 0, 0);
}

struct thread *enter(void) {
    if (!LOAD(state.settings.ring)) return NULL;
    uint64_t tid = current_tid(), key = thread_pointer();
    struct thread *thread = &state.threads[spread(key, THREAD_BITS)];
    if (!(LOAD(thread->key) == key && SWAP_IF(thread->key, key, key | 1)) && !(thread = claim(key, tid))) return NULL;
    /* In this order, a thread that is stopped here across a new attach never caches under the new session what it
     * wrote to the old ring. */
    uint64_t session = LOAD(state.settings.session), setting = LOAD(state.settings.ring);
    struct ring *ring = AT(struct ring, setting & -(uint64_t)PAGE);
    if (!ring) return leave(thread), NULL;
    if (LOAD(ring->closed)) return SWAP_IF(state.settings.ring, setting, 0), leave(thread), NULL;
    if (LOAD(ring->heartbeat) == LOAD(ring->dead_heartbeat)) return ADD(ring->lost_to_full_ring, 1), leave(thread), NULL;
    if (thread->tid != tid || thread->session != session) {
        thread->tid = tid, thread->session = session;
        thread->random = thread->named_at = thread->stack_high = thread->bytes_until_sample = thread->passing = 0;
    }
    if (thread->passing == key) return leave(thread), NULL;
    thread->cell_bits = setting & 63, thread->ring = ring, thread->in_allocator = false;
    return thread;
}

void leave(struct thread *thread) {
    thread->ring = NULL;
    STORE(thread->key, thread->key & ~1ull);
}

/* Writes a stack that is new. It is published only then, so no thread can use an id before its definition. */
static uint64_t define_stack(struct thread *thread, uint64_t count) {
    struct ring *ring = LOAD(thread->ring);
    if (!ring || LOAD(state.last_stack_id) >= MAX_STACK_ID) return 0;
    uint64_t position = reserve(thread, 1 + ((word)count + 2) / 3), *frames = thread->frames;
    if (position == NO_ROOM) return 0;
    uint64_t id = ADD(state.last_stack_id, 1);
    if (id > MAX_STACK_ID) id = 0;
    enum cut cut = count == MAX_FRAMES ? TOO_DEEP : count == 1 && !can_read_memory(thread->tid) ? UNREADABLE : WHOLE;
    if (cut == WHOLE && thread->trail.lacks_rule) cut = RULELESS;
    commit(thread, position++, STACK, id, count, LOAD(ring->modules_request.answered), cut);
    for (uint64_t at = 0; at < count; at += 3)
        commit(thread, position++, FRAMES, id, frames[at], at + 1 < count ? frames[at + 1] : 0, at + 2 < count ? frames[at + 2] : 0);
    return id;
}

/* An entry has 40 bits of the stack's hash, beside those that its place stands for, and the stack's id. */
static uint64_t intern_stack(struct thread *thread, uint64_t count, uint64_t hash) {
    for (uint64_t at = 0; at < count; at++) {
#if defined(__arm__)
        hash = (hash ^ thread->frames[at]) * 0x9fb21c651e98df25, hash ^= hash >> 32;
#else
        __uint128_t product = (__uint128_t)(hash ^ thread->frames[at]) * 0x9fb21c651e98df25;
        hash = (uint64_t)product ^ (uint64_t)(product >> 64);
#endif
    }
    uint64_t first = hash & ((1 << STACK_BITS) - 1), mark = hash & ~(uint64_t)MAX_STACK_ID;
    uint64_t *spare = &state.stacks[first ^ hash >> 62];
    for (int probe = 0; probe < 4; probe++) {
        uint64_t entry = LOAD(state.stacks[first ^ probe]);
        if ((entry ^ mark) <= MAX_STACK_ID) return entry ^ mark;
        if (!entry) spare = &state.stacks[first ^ probe];
    }
    uint64_t id = define_stack(thread, count);
    if (id) STORE(*spare, mark | id);
    return id;
}

SLOW uint64_t walk_stack(struct thread *thread, const struct caller *caller, uint64_t epoch) {
    uint64_t id = intern_stack(thread, unwind(thread, *caller), epoch);
    if (id) memorise_stack(thread, caller, epoch, id);
    return id;
}

SLOW void name_thread(struct thread *thread, uint64_t time) {
    enum { PR_GET_NAME = 16 };
    uint64_t name[2] = {0, 0}, position = reserve(thread, 1);
    if (position == NO_ROOM) return;
    system_call(SYS_prctl, PR_GET_NAME, (long)name, 0, 0, 0);
    commit(thread, position, THREAD, 0, name[0], name[1], 0);
    thread->named_at = time;
}

struct pending begin_release(struct thread *thread, const struct caller *caller) {
    struct ring *ring = LOAD(thread->ring);
    if (!ring) return (struct pending){NO_ROOM, 0, 0};
    if (!thread->named_at) name_thread(thread, event_time());
    if (__builtin_expect(LOAD(slotless_calls), 0)) ADD(ring->lost_in_hook, __atomic_exchange_n(&slotless_calls, 0, __ATOMIC_ACQ_REL));
    uint64_t time = event_time(), key = epoch(thread);
    uint64_t stack = !caller ? 0 : recall_stack(thread, caller, key) ?: walk_stack(thread, caller, key);
    uint64_t position = reserve(thread, 1);
    if (position == NO_ROOM) ADD(ring->lost_to_full_ring, 1);
    return (struct pending){position, stack, time};
}

void end_release(struct thread *thread, struct pending pending, enum kind kind, uint64_t address, uint64_t size) {
    if (pending.position == NO_ROOM) return;
    commit(thread, pending.position, kind, pending.stack, pending.time, address, size);
    /* Threads are renamed. This is a second, or less by the counter. */
    if (pending.time - thread->named_at > 1000000000) thread->named_at = 0;
}

void record(struct thread *thread, enum kind kind, uint64_t address, uint64_t size, const struct caller *caller) {
    end_release(thread, begin_release(thread, caller), kind, address, size);
}

_Static_assert(offsetof(struct ring, questions) == 832 && offsetof(struct ring, cells) == 1 << 20, "see layout.rs");
_Static_assert(offsetof(struct state, last_stack_id) == 192 && sizeof(struct thread) == 2816, "see layout.rs");
