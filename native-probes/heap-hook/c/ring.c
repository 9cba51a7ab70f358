/* Writing to the ring, and waiting for its reader. */
#include "hook.h"

/* The kernel's own, from the vDSO. */
int (*vdso_clock_gettime)(int, void *);

uint64_t now(int clock) {
    uint64_t time[2] = {0, 0};
    if (vdso_clock_gettime) vdso_clock_gettime(clock, time);
    else system_call(SYS_clock_gettime, clock, (long)time, 0, 0, 0);
    return time[0] * 1000000000 + time[1];
}

/* The processor's counter is twice as fast to read as the clock. The reader converts it. */
uint64_t event_time(void) {
#if defined(__x86_64__)
    if (has(COUNTER)) return __builtin_ia32_rdtsc();
#endif
    return now(REAL_CLOCK);
}

RARE void ring_bell(struct ring *ring) {
    enum { FUTEX_WAKE = 1 };
    ADD(ring->bell, 1);
    system_call(SYS_futex, (long)&ring->bell, FUTEX_WAKE, 1, 0, 0);
}

/* Sleeps a little. False once the reader is gone. */
RARE bool keep_waiting(struct ring *ring, struct wait *wait) {
    uint64_t heartbeat = LOAD(ring->heartbeat), time = now(MONOTONIC_CLOCK);
    if (LOAD(ring->closed) || LOAD(ring->left_for_seccomp) || heartbeat == LOAD(ring->dead_heartbeat)) return false;
    if (!wait->since || heartbeat != wait->heartbeat) wait->heartbeat = heartbeat, wait->since = time;
    if (time - wait->since > PATIENCE_NS) return STORE(ring->dead_heartbeat, heartbeat), false;
    if (wait->pause_ns < 2000000) wait->pause_ns = wait->pause_ns * 2 + 50000;
    uint64_t pause[2] = {0, wait->pause_ns};
    system_call(SYS_clock_nanosleep, MONOTONIC_CLOCK, 0, (long)pause, 0, 0);
    return true;
}

void ask_reader(struct ring *ring, struct request *request) {
    uint64_t number = ADD(request->asked, 1), began = now(MONOTONIC_CLOCK);
    struct wait wait = {0, 0, 0};
    ring_bell(ring);
    while (LOAD(request->answered) < number && keep_waiting(ring, &wait) && now(MONOTONIC_CLOCK) - began < 2ull * PATIENCE_NS) {}
}

uint64_t reserve(struct thread *thread, uint64_t cells) {
    /* Null in the child, when a signal handler has forked in the middle of a hook. So it is in each place that checks. */
    struct ring *ring = LOAD(thread->ring);
    if (!ring) return NO_ROOM;
    struct wait wait = {0, 0, 0};
    for (;;) {
        uint64_t tail = LOAD(ring->tail), head = LOAD(ring->head);
        if (head + cells - tail <= 1ull << thread->cell_bits) {
            if (!SWAP_IF(ring->head, head, head + cells)) continue;
            /* At each quarter of the ring. */
            if ((head ^ (head + cells)) >> (thread->cell_bits - 2)) ring_bell(ring);
            return head;
        }
        if (tail != LOAD(ring->tail)) continue;
        if (!has(BLOCKED) || !keep_waiting(ring, &wait)) return NO_ROOM;
    }
}

static inline void prefetch_for_writing(const void *place) {
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(place));
#else
    __builtin_prefetch(place, 1);
#endif
}

void commit(struct thread *thread, uint64_t position, enum kind kind, uint64_t stack, uint64_t a, uint64_t b, uint64_t c) {
    struct ring *ring = LOAD(thread->ring);
    if (!ring) return;
    struct cell *cell = &ring->cells[position & ((1ull << thread->cell_bits) - 1)];
    uint64_t lap = ((position >> thread->cell_bits) + 1) & 0xfff;
    /* The reader had these lines last, and the next atomic operation would wait for them. */
    prefetch_for_writing(cell + 16);
    cell->words[0] = a, cell->words[1] = b, cell->words[2] = c;
    STORE(cell->tag, kind | lap << 4 | stack << 16 | thread->tid << 40);
}
