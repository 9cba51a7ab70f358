/* A program may have several allocators: each namespace of dlmopen has a libc of its own, and RTLD_DEEPBIND takes a
 * library past the first. A block must go back to its own, so each further one gets a set of hooks to itself. */
#include "hook.h"

/* A new allocator must be hooked after it is mapped and before anything is bound to it. The loader calls calloc before
 * it maps each file, and again after the last, so those calls wait for the daemon until they bring no more code. */
enum { RTLD_DEEPBIND = 8, CALLS_WITH_NO_NEW_CODE = 4 };
uint64_t loads_to_watch, is_loader_waiting, loader_start, loader_end;
static uint64_t modules_at_last_load;

void watch_loader(uint64_t pc) {
    struct thread *thread = pc >= loader_start && pc < loader_end ? enter() : NULL;
    if (!thread) return;
    STORE(is_loader_waiting, true);
    ask_reader(thread->ring, &thread->ring->modules_request);
    STORE(is_loader_waiting, false);
    uint64_t modules = LOAD(thread->ring->module_count), left = LOAD(loads_to_watch);
    if (left) SWAP_IF(loads_to_watch, left, modules == modules_at_last_load ? left - 1 : CALLS_WITH_NO_NEW_CODE);
    modules_at_last_load = modules;
    leave(thread);
}

/* These must end in a jump, since the loader takes the search path from its caller. */
static inline word load(function *real, word a, word b, word c, bool is_apart) {
    if (is_apart) STORE(loads_to_watch, CALLS_WITH_NO_NEW_CODE);
    return real(a, b, c, 0);
}

HOOK(dlmopen) { return load(real_dlmopen, a, b, c, true); }
HOOK(dlopen) { return load(real_dlopen, a, b, c, b & RTLD_DEEPBIND); }

#define OTHER_OF_TYPE(type, arguments, set, name, call) \
    type *other##set##_real_##name; \
    word other##set##_hook_##name arguments { type *real = other##set##_real_##name; return call; }
#define OTHER(set, name, call) OTHER_OF_TYPE(function, (ARGUMENTS), set, name, call)
#define OTHER_ALLOCATOR(set, name, size) OTHER(set, name, allocate(real, a, b, c, size, CALLER))
#define OTHER_RELEASER(set, name) OTHER(set, name, is_unrecorded(a) ? real(a, b, c, 0) : release(real, a, b, c, CALLER))
#define OTHER_MAPPER(set, name, call) OTHER_OF_TYPE(long_function, (LONG_ARGUMENTS), set, name, call(real, ALL, CALLER))
#define SET(set) \
    OTHER_ALLOCATOR(set, malloc, a) OTHER_ALLOCATOR(set, calloc, product(a, b)) OTHER_ALLOCATOR(set, aligned_alloc, b) \
    OTHER_ALLOCATOR(set, memalign, b) OTHER_ALLOCATOR(set, valloc, a) OTHER_ALLOCATOR(set, pvalloc, a) \
    OTHER(set, posix_memalign, allocate_into(real, a, b, c, CALLER)) OTHER(set, realloc, resize(real, a, b, c, b, CALLER)) \
    OTHER(set, reallocarray, resize(real, a, b, c, product(b, c), CALLER)) \
    OTHER_RELEASER(set, free) OTHER_RELEASER(set, free_sized) OTHER_RELEASER(set, free_aligned_sized) \
    OTHER_MAPPER(set, mmap, map) OTHER_MAPPER(set, mmap64, map) OTHER_MAPPER(set, munmap, unmap) \
    OTHER_MAPPER(set, mremap, remap) OTHER_MAPPER(set, mprotect, protect) OTHER(set, dlclose, unload(real, a)) \
    OTHER(set, dlmopen, load(real, a, b, c, true)) OTHER(set, dlopen, load(real, a, b, c, b & RTLD_DEEPBIND))
/* glibc has at most 16 namespaces. */
SET(0) SET(1) SET(2) SET(3) SET(4) SET(5) SET(6) SET(7) SET(8) SET(9) SET(10) SET(11) SET(12) SET(13) SET(14)
