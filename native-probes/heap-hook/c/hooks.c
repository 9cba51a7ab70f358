/* The functions that stand in for the program's. Each `hook_NAME` calls `real_NAME`, whatever else happens. */
#include "hook.h"

enum { MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20, MREMAP_FIXED = 2, MREMAP_DONTUNMAP = 4, PR_SET_SECCOMP = 22 };
#define MAP_FAILED ((word)-1)

static inline bool is_off(enum option option) { return !LOAD(state.settings.ring) || !has(option); }

#define IN_ALLOCATOR(thread, call) \
    ({ (thread)->in_allocator = true; word result_ = (call); (thread)->in_allocator = false; result_; })

static void note_block(struct thread *thread, word address, word size, const struct caller *caller) {
    if (!address || !select_block(thread, size)) return;
    if (is_selective()) remember_block(address);
    record(thread, ALLOCATE, address, size, caller);
}

FAST word allocate(function *real, word a, word b, word c, word size, struct caller caller) {
    struct thread *thread = has(HEAP) ? enter() : NULL;
    if (!thread) return real(a, b, c, 0, 0, 0);
    struct ring *ring = LOAD(thread->ring);
    if (ring && LOAD(ring->statistics_state) == STATISTICS_WANTED) write_statistics(thread);
    word address = IN_ALLOCATOR(thread, real(a, b, c, 0, 0, 0));
    note_block(thread, address, size, &caller);
    return leave(thread), address;
}

/* Counts a block that is not sampled, without entering. If the slot changes hands meanwhile, a count is a little off. */
static inline bool passes_unsampled(word size) {
    if (size >= state.settings.sample_interval) return false;
    word key = thread_pointer();
    struct thread *thread = &state.threads[spread(key, THREAD_BITS)];
    int64_t left = thread->bytes_until_sample - size;
    if (thread->key != key || left <= 0 || size < state.settings.min_size) return false;
    thread->bytes_until_sample = left;
    return true;
}

FAST word release(function *real, word address, word b, word c, struct caller caller) {
    struct thread *thread = enter();
    if (!thread) return real(address, b, c, 0, 0, 0);
    if (!is_selective() || forget_block(address)) record(thread, RELEASE, address, 0, has(RELEASE_STACKS) ? &caller : NULL);
    IN_ALLOCATOR(thread, real(address, b, c, 0, 0, 0));
    return leave(thread), 0;
}

FAST word resize(function *real, word old, word b, word c, word size, struct caller caller) {
    struct thread *thread = has(HEAP) ? enter() : NULL;
    if (!thread) return real(old, b, c, 0, 0, 0);
    bool was_recorded = old && (!is_selective() || forget_block(old));
    struct pending pending = {NO_ROOM, 0, 0};
    if (was_recorded) pending = begin_release(thread, has(RELEASE_STACKS) ? &caller : NULL);
    word address = IN_ALLOCATOR(thread, real(old, b, c, 0, 0, 0));
    bool failed = !address && size;
    end_release(thread, pending, failed ? NOTHING : RELEASE, old, 0);
    if (failed && was_recorded && is_selective()) remember_block(old);
    note_block(thread, address, size, &caller);
    return leave(thread), address;
}

static inline word product(word a, word b) { return __builtin_mul_overflow(a, b, &a) ? (word)-1 : a; }

#define ALLOCATOR(name, size) \
    HOOK(name) { return is_off(HEAP) || passes_unsampled(size) ? REAL(name) : allocate(real_##name, a, b, c, size, CALLER); }
#define RELEASER(name) \
    HOOK(name) { \
        if (!a || is_off(HEAP) || (is_selective() && !LOAD(state.bucket_use[spread(a, BUCKET_BITS)]))) return REAL(name); \
        return release(real_##name, a, b, c, CALLER); \
    }

ALLOCATOR(malloc, a)
ALLOCATOR(calloc, product(a, b))
ALLOCATOR(aligned_alloc, b)
ALLOCATOR(memalign, b)
ALLOCATOR(valloc, a)
ALLOCATOR(pvalloc, a)
RELEASER(free)
RELEASER(free_sized)
RELEASER(free_aligned_sized)
HOOK(realloc) { return is_off(HEAP) ? REAL(realloc) : resize(real_realloc, a, b, c, b, CALLER); }
HOOK(reallocarray) { return is_off(HEAP) ? REAL(reallocarray) : resize(real_reallocarray, a, b, c, product(b, c), CALLER); }

HOOK(posix_memalign) {
    struct thread *thread = has(HEAP) ? enter() : NULL;
    if (!thread) return REAL(posix_memalign);
    word error = IN_ALLOCATOR(thread, REAL(posix_memalign));
    if (!(int)error) note_block(thread, *(word *)a, c, &CALLER);
    return leave(thread), error;
}

/* C++'s operators are hooked only where the allocator has its own: the standard library's call malloc and free.
 * No exception can pass through this image, so a throwing form tries its twin that does not throw, and only when that
 * fails jumps to the real one, leaving no frame behind. */
#define NEW(name, ...) \
    ALLOCATOR(name##RKSt9nothrow_t, a) \
    SLOW word try##name(word a, word b, word pc, word sp, word fp) { \
        return allocate(real_##name##RKSt9nothrow_t, __VA_ARGS__, a, (struct caller){pc, sp, fp}); \
    } \
    HOOK(name) { \
        if (is_off(HEAP) || !real_##name##RKSt9nothrow_t || passes_unsampled(a)) return REAL(name); \
        word address = try##name(a, b, CALLER.pc, CALLER.sp, CALLER.fp); \
        return address ? address : REAL(name); \
    }
NEW(_Znwm, a, (word)&state, b)
NEW(_Znam, a, (word)&state, b)
NEW(_ZnwmSt11align_val_t, a, b, (word)&state)
NEW(_ZnamSt11align_val_t, a, b, (word)&state)
#define DELETE(name) \
    RELEASER(name) RELEASER(name##m) RELEASER(name##RKSt9nothrow_t) RELEASER(name##St11align_val_t) \
    RELEASER(name##mSt11align_val_t) RELEASER(name##St11align_val_tRKSt9nothrow_t)
DELETE(_ZdlPv)
DELETE(_ZdaPv)

/* What an allocator maps for itself is already counted as blocks. */
static struct thread *enter_mapping(word pc) {
    return !has(MAPPINGS) || (pc >= state.settings.allocator_start && pc < state.settings.allocator_end) ? NULL : enter();
}

SLOW word map(function *real, ARGUMENTS, struct caller caller) {
    struct thread *thread = enter_mapping(caller.pc);
    if (!thread) return real(a, b, c, d, e, f);
    word address = IN_ALLOCATOR(thread, real(a, b, c, d, e, f));
    if (address != MAP_FAILED && d & MAP_FIXED) record(thread, UNMAP, address, b, NULL);
    if (address != MAP_FAILED && d & MAP_ANONYMOUS) record(thread, MAP, address, b, &caller);
    return leave(thread), address;
}

HOOK(mmap) { return map(real_mmap, a, b, c, d, e, f, CALLER); }
HOOK(mmap64) { return map(real_mmap64, a, b, c, d, e, f, CALLER); }

HOOK(munmap) {
    struct thread *thread = enter_mapping(CALLER.pc);
    if (!thread) return REAL(munmap);
    struct pending pending = begin_release(thread, has(UNMAP_STACKS) ? &CALLER : NULL);
    word error = IN_ALLOCATOR(thread, REAL(munmap));
    end_release(thread, pending, (int)error ? NOTHING : UNMAP, a, b);
    return leave(thread), error;
}

HOOK(mremap) {
    struct thread *thread = enter_mapping(CALLER.pc);
    if (!thread) return REAL(mremap);
    struct pending pending = begin_release(thread, has(UNMAP_STACKS) ? &CALLER : NULL);
    word address = IN_ALLOCATOR(thread, REAL(mremap));
    end_release(thread, pending, address == MAP_FAILED || d & MREMAP_DONTUNMAP ? NOTHING : UNMAP, a, b);
    if (address != MAP_FAILED && d & MREMAP_FIXED) record(thread, UNMAP, address, c, NULL);
    if (address != MAP_FAILED) record(thread, MAP, address, c, &CALLER);
    return leave(thread), address;
}

/* Other code may come to lie at the same addresses. */
HOOK(dlclose) {
    word error = REAL(dlclose);
    ADD(state.unloads, 1);
    return error;
}

/* A new filter might kill the program for one of the hook's system calls, so the hook leaves first. The filter
 * may be for all threads. */
SLOW void leave_for_seccomp(void) {
    struct thread *thread = enter();
    if (thread) STORE(thread->ring->left_for_seccomp, 1), leave(thread);
    if (__atomic_exchange_n(&state.settings.ring, 0, __ATOMIC_SEQ_CST)) wait_for_other_threads();
}

HOOK(prctl) {
    if ((int)a == PR_SET_SECCOMP && (b == 1 || c)) leave_for_seccomp();
    return REAL(prctl);
}

word (*real_syscall)(ARGUMENTS, word);
word hook_syscall(ARGUMENTS, word g) {
    if ((a == SYS_seccomp && (!(int)b || ((int)b == 1 && d))) || (a == SYS_prctl && (int)b == PR_SET_SECCOMP)) leave_for_seccomp();
    return real_syscall(a, b, c, d, e, f, g);
}
