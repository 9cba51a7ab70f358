/* Recognises a stack that was walked lately, without walking it.
 *
 * A walk is slow because each step waits for the last. But its outcome depends only on the caller's registers and on
 * the words that it read, and those can be compared all at once. So this is no guess: it gives what the walk would. */
#include "hook.h"

#define GLANCE(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)

/* Each caller has two places, since a wrapper of malloc is often reached in several ways at one depth. */
static inline struct memo *memo_of(const struct caller *caller, int way) {
    return &state.memos[spread(caller->pc ^ caller->sp << 20, MEMO_BITS) ^ way];
}

/* Another thread may be writing the memo, so each offset is checked before it is used, and the version afterwards. */
static inline uint64_t recall_from(struct memo *memo, const struct caller *caller, uint64_t key, uint64_t span) {
    uint64_t version = LOAD(memo->version), length = GLANCE(memo->length), id = GLANCE(memo->id);
    if (memo->key != key || memo->sp != caller->sp || (memo->needs_fp && memo->fp != caller->fp)) return 0;
    for (uint64_t at = 0; at < length; at++) {
        uint64_t offset = GLANCE(memo->offsets[at]);
        if (offset >= span || *AT(word, caller->sp + offset) != memo->words[at]) return 0;
    }
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return version % 2 || version != LOAD(memo->version) ? 0 : id;
}

uint64_t recall_stack(const struct thread *thread, const struct caller *caller, uint64_t epoch) {
    if (caller->sp < thread->stack_low || caller->sp + 8 >= thread->stack_high) return 0;
    uint64_t key = caller->pc ^ epoch, span = thread->stack_high - caller->sp - 7;
    return recall_from(memo_of(caller, 0), caller, key, span) ?: recall_from(memo_of(caller, 1), caller, key, span);
}

void memorise_stack(struct thread *thread, const struct caller *caller, uint64_t epoch, uint64_t id) {
    const struct trail *trail = &thread->trail;
    if (trail->length > MAX_TRAIL) return;
    struct memo *memo = memo_of(caller, LOAD(memo_of(caller, 0)->version) > LOAD(memo_of(caller, 1)->version));
    uint64_t version = LOAD(memo->version);
    if (version % 2 || !SWAP_IF(memo->version, version, version + 1)) return;
    memo->key = caller->pc ^ epoch, memo->sp = caller->sp, memo->fp = caller->fp;
    memo->id = id, memo->length = trail->length, memo->needs_fp = trail->needs_fp;
    for (uint64_t at = 0; at < trail->length; at++)
        memo->offsets[at] = trail->offsets[at], memo->words[at] = *AT(word, caller->sp + trail->offsets[at]);
    STORE(memo->version, version + 2);
}
