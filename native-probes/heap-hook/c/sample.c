/* Chooses the blocks to record when not all are, and remembers them, so that other releases cost no event. */
#include "hook.h"

/* Added to the use of a bucket that had no room. From then on every release that falls in it is recorded. */
#define OVERFLOWED (1u << 31)

/* Exponentially distributed, with the interval as its mean. In integers, to leave the floating-point flags alone. */
SLOW int64_t next_distance(struct thread *thread) {
    if (!thread->random) thread->random = (now(MONOTONIC_CLOCK) ^ thread->tid << 32) | 1;
    thread->random ^= thread->random << 13, thread->random ^= thread->random >> 7, thread->random ^= thread->random << 17;
    uint64_t uniform = spread(thread->random, 32) | 1, whole = 63 - __builtin_clzll(uniform);
    uint64_t mantissa = uniform << (31 - whole), logarithm = whole;
    for (int bit = 0; bit < 16; bit++) {
        mantissa = mantissa * mantissa >> 31;
        uint64_t carry = mantissa >> 32;
        logarithm = logarithm << 1 | carry, mantissa >>= carry;
    }
    enum { LN_2 = 45426 }; /* Like the logarithm, with 16 bits after the point. */
    return ((((32 << 16) - logarithm) * LN_2 >> 16) * state.settings.sample_interval >> 16) + 1;
}

bool select_block(struct thread *thread, uint64_t size) {
    if (size < state.settings.min_size) return false;
    if (size >= state.settings.sample_interval) return true;
    if (!thread->bytes_until_sample) thread->bytes_until_sample = next_distance(thread);
    if ((thread->bytes_until_sample -= size ?: 1) > 0) return false;
    thread->bytes_until_sample = next_distance(thread);
    return true;
}

RARE void remember_block(uint64_t address) {
    uint64_t bucket = spread(address, BUCKET_BITS), *entries = state.buckets[bucket];
    for (int at = 0; at < BUCKET_SIZE; at++)
        if (LOAD(entries[at]) == address) return;
    for (int at = 0; at < BUCKET_SIZE; at++)
        if (!LOAD(entries[at]) && SWAP_IF(entries[at], 0, address)) return (void)ADD(state.bucket_use[bucket], 1);
    __atomic_fetch_or(&state.bucket_use[bucket], OVERFLOWED, __ATOMIC_ACQ_REL);
}

RARE bool forget_block(uint64_t address) {
    uint64_t bucket = spread(address, BUCKET_BITS), *entries = state.buckets[bucket];
    for (int at = 0; at < BUCKET_SIZE; at++)
        if (LOAD(entries[at]) == address && SWAP_IF(entries[at], address, 0)) return ADD(state.bucket_use[bucket], -1), true;
    return LOAD(state.bucket_use[bucket]) & OVERFLOWED;
}
