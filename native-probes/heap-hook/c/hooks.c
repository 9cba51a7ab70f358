/* The functions that stand in for the program's. Each `hook_NAME` calls `real_NAME`, whatever else happens. */
#include "hook.h"

static void note_block(struct thread *thread, word address, word size, const struct caller *caller) {
    if (!address || !select_block(thread, size)) return;
    if (is_selective()) remember_block(address);
    record(thread, ALLOCATE, address, size, caller);
}

FAST word allocate(function *real, word a, word b, word c, word size, struct caller caller) {
    struct thread *thread = has(HEAP) ? enter() : NULL;
    if (!thread) return real(a, b, c, 0);
    struct ring *ring = LOAD(thread->ring);
    if (ring && LOAD(ring->statistics_state) == STATISTICS_WANTED) write_statistics(thread);
    word address = IN_ALLOCATOR(thread, real(a, b, c, 0));
    note_block(thread, address, size, &caller);
    return leave(thread), address;
}

/* Counts a block that is not sampled, without entering. If the slot changes hands meanwhile, a count is a little off. */
static inline struct thread *passes_unsampled(word size) {
    if (size >= state.settings.sample_interval) return NULL;
    word key = thread_pointer();
    struct thread *thread = &state.threads[spread(key, THREAD_BITS)];
    int64_t left = thread->bytes_until_sample - (size ?: 1);
    if (thread->key != key || thread->passing == key || left <= 0 || size < state.settings.min_size) return NULL;
    return thread->bytes_until_sample = left, thread;
}

/* An allocator may call another hook, as musl's calloc does, and that must not be a second chance to be sampled. */
static inline word pass(struct thread *thread, function *real, word a, word b, word c) {
    thread->passing = thread_pointer();
    word address = real(a, b, c, 0);
    return thread->passing = 0, address;
}

#define SAMPLE_OR_PASS(real, a, b, c, size, caller) \
    ({ struct thread *thread_ = passes_unsampled(size); thread_ ? pass(thread_, real, a, b, c) : allocate(real, a, b, c, size, caller); })

FAST word release(function *real, word address, word b, word c, struct caller caller) {
    struct thread *thread = enter();
    if (!thread) return real(address, b, c, 0);
    if (!is_selective() || forget_block(address)) record(thread, RELEASE, address, 0, has(RELEASE_STACKS) ? &caller : NULL);
    IN_ALLOCATOR(thread, real(address, b, c, 0));
    return leave(thread), 0;
}

FAST word resize(function *real, word old, word b, word c, word size, struct caller caller) {
    struct thread *thread = has(HEAP) ? enter() : NULL;
    if (!thread) return real(old, b, c, 0);
    bool was_recorded = old && (!is_selective() || forget_block(old));
    struct pending pending = {NO_ROOM, 0, 0};
    if (was_recorded) pending = begin_release(thread, has(RELEASE_STACKS) ? &caller : NULL);
    word address = IN_ALLOCATOR(thread, real(old, b, c, 0));
    bool failed = !address && size;
    end_release(thread, pending, failed ? NOTHING : RELEASE, old, 0);
    if (failed && was_recorded && is_selective()) remember_block(old);
    note_block(thread, address, size, &caller);
    return leave(thread), address;
}

static inline word product(word a, word b) { return __builtin_mul_overflow(a, b, &a) ? (word)-1 : a; }

static inline bool is_unrecorded(word address) {
    return !address || is_off(HEAP) || (is_selective() && !LOAD(state.bucket_use[spread(address, BUCKET_BITS)]));
}

#define ALLOCATOR(name, size) HOOK(name) { return is_off(HEAP) ? REAL(name) : SAMPLE_OR_PASS(real_##name, a, b, c, size, CALLER); }
#define RELEASER(name) HOOK(name) { return is_unrecorded(a) ? REAL(name) : release(real_##name, a, b, c, CALLER); }
#define RESIZER(name, size) HOOK(name) { return is_off(HEAP) ? REAL(name) : resize(real_##name, a, b, c, size, CALLER); }

ALLOCATOR(malloc, a)
ALLOCATOR(aligned_alloc, b)
ALLOCATOR(memalign, b)
ALLOCATOR(valloc, a)
ALLOCATOR(pvalloc, a)
RELEASER(free)
RELEASER(free_sized)
RELEASER(free_aligned_sized)
RESIZER(realloc, b)
RESIZER(reallocarray, product(b, c))
/* jemalloc's own, whose blocks are interchangeable with malloc's. */
ALLOCATOR(mallocx, a)
RESIZER(rallocx, b)
RELEASER(dallocx)
RELEASER(sdallocx)

HOOK(calloc) {
    if (__builtin_expect(LOAD(loads_to_watch), 0)) watch_loader(CALLER.pc);
    return is_off(HEAP) ? REAL(calloc) : SAMPLE_OR_PASS(real_calloc, a, b, c, product(a, b), CALLER);
}

SLOW word allocate_into(function *real, word place, word alignment, word size, struct caller caller) {
    struct thread *thread = has(HEAP) ? enter() : NULL;
    if (!thread) return real(place, alignment, size, 0);
    word error = IN_ALLOCATOR(thread, real(place, alignment, size, 0));
    if (!(int)error) note_block(thread, *(word *)place, size, &caller);
    return leave(thread), error;
}

HOOK(posix_memalign) { return allocate_into(real_posix_memalign, a, b, c, CALLER); }

/* C++'s operators are hooked only where the allocator has its own: the standard library's call malloc and free.
 * No exception can pass through this image, so a throwing form tries its twin that does not throw, and only when that
 * fails jumps to the real one, leaving no frame behind. */
#define NEW(name, second, third) \
    ALLOCATOR(name##RKSt9nothrow_t, a) \
    SLOW word try##name(word a, word b, word pc, word sp, uint64_t fp) { \
        return SAMPLE_OR_PASS(real_##name##RKSt9nothrow_t, a, second, third, a, ((struct caller){pc, sp, fp})); \
    } \
    HOOK(name) { \
        if (is_off(HEAP) || !real_##name##RKSt9nothrow_t) return REAL(name); \
        word address = try##name(a, b, CALLER.pc, CALLER.sp, CALLER.fp); \
        return address ? address : REAL(name); \
    }
#define DELETE(name, size) \
    RELEASER(name) RELEASER(name##size) RELEASER(name##RKSt9nothrow_t) RELEASER(name##St11align_val_t) \
    RELEASER(name##size##St11align_val_t) RELEASER(name##St11align_val_tRKSt9nothrow_t)
/* `size` is the letter for size_t. */
#define OPERATORS(size) \
    NEW(_Znw##size, (word)&state, b) NEW(_Znw##size##St11align_val_t, b, (word)&state) DELETE(_ZdlPv, size) \
    NEW(_Zna##size, (word)&state, b) NEW(_Zna##size##St11align_val_t, b, (word)&state) DELETE(_ZdaPv, size)
#if defined(__arm__)
OPERATORS(j)
#else
OPERATORS(m)
#endif

/* Other code may come to lie at the same addresses. */
SLOW word unload(function *real, word handle) {
    STORE(code_version, 0);
    word error = real(handle, 0, 0, 0);
    STORE(code_version, 0);
    ADD(state.unloads, 1);
    return error;
}

HOOK(dlclose) { return unload(real_dlclose, a); }

#define BY_NUMBER(name, call) \
    static word name##_by_number(LONG_ARGUMENTS) { return real_syscall(SYS_##name, a, b, c, d, e, f, 0); } \
    static word name##_for_syscall(LONG_ARGUMENTS) { return call(name##_by_number, b, c, d, e, f, g, 0, 0, CALLER); }
BY_NUMBER(mmap, map) BY_NUMBER(munmap, unmap) BY_NUMBER(mremap, remap) BY_NUMBER(mprotect, protect)

ROUTED_HOOK(syscall) {
    if (a == SYS_mmap) return mmap_for_syscall;
    if (a == SYS_munmap) return munmap_for_syscall;
    if (a == SYS_mremap) return mremap_for_syscall;
    if (a == SYS_mprotect) return mprotect_for_syscall;
    return route_process_call(a, b, c, d);
}
