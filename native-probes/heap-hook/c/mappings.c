/* Tells the reader what happens to the program's address space. */
#include "hook.h"

enum { MAP_ANONYMOUS = 0x20, MAP_NORESERVE = 0x4000, MREMAP_DONTUNMAP = 4, ANY_ACCESS = 7 };
#define MAP_FAILED ((word)-1)

/* Set for a child of fork. Most never change their mappings, so the daemon reads those only when it must. */
uint64_t are_mappings_unlisted;

/* What an allocator maps for itself is already counted as blocks. */
static struct thread *enter_mapping(word pc) {
    if (!has(MAPPINGS) || (pc >= state.settings.allocator_start && pc < state.settings.allocator_end)) return NULL;
    struct thread *thread = enter();
    if (thread && LOAD(are_mappings_unlisted)) ask_reader(thread->ring, &thread->ring->modules_request), STORE(are_mappings_unlisted, false);
    return thread;
}

word map(long_function *real, LONG_ARGUMENTS, struct caller caller) {
    struct thread *thread = enter_mapping(caller.pc);
    if (!thread) return real(ALL);
    word address = IN_ALLOCATOR(thread, real(ALL));
    /* A file only takes the place of what was there. */
    enum kind kind = !(d & MAP_ANONYMOUS) ? UNMAP : !(c & ANY_ACCESS) ? RESERVE : d & MAP_NORESERVE ? MAP_UNBACKED : MAP;
    if (address != MAP_FAILED) record(thread, kind, address, b, kind == MAP || kind == MAP_UNBACKED ? &caller : NULL);
    return leave(thread), address;
}

word unmap(long_function *real, LONG_ARGUMENTS, struct caller caller) {
    struct thread *thread = enter_mapping(caller.pc);
    if (!thread) return real(ALL);
    struct pending pending = begin_release(thread, has(UNMAP_STACKS) ? &caller : NULL);
    word error = IN_ALLOCATOR(thread, real(ALL));
    end_release(thread, pending, (int)error ? NOTHING : UNMAP, a, b);
    return leave(thread), error;
}

word remap(long_function *real, LONG_ARGUMENTS, struct caller caller) {
    struct thread *thread = enter_mapping(caller.pc);
    if (!thread) return real(ALL);
    struct pending pending = begin_release(thread, has(UNMAP_STACKS) ? &caller : NULL);
    word address = IN_ALLOCATOR(thread, real(ALL));
    end_release(thread, pending, address == MAP_FAILED ? NOTHING : d & MREMAP_DONTUNMAP ? COPY_FROM : MOVE_FROM, a, b);
    if (address != MAP_FAILED) record(thread, MOVE_TO, address, c, &caller);
    return leave(thread), address;
}

word protect(long_function *real, LONG_ARGUMENTS, struct caller caller) {
    struct thread *thread = enter_mapping(caller.pc);
    if (!thread) return real(ALL);
    word error = IN_ALLOCATOR(thread, real(ALL));
    if (!(int)error) record(thread, c & ANY_ACCESS ? OPEN : CLOSE, a, b, c & ANY_ACCESS || has(UNMAP_STACKS) ? &caller : NULL);
    return leave(thread), error;
}

#define MAPPER(name, call) long_function *real_##name; word hook_##name(LONG_ARGUMENTS) { return call(real_##name, ALL, CALLER); }
MAPPER(mmap, map) MAPPER(mmap64, map) MAPPER(munmap, unmap) MAPPER(mremap, remap)
MAPPER(mprotect, protect) MAPPER(pkey_mprotect, protect)

HOOK(sbrk) {
    struct thread *thread = a ? enter_mapping(CALLER.pc) : NULL;
    if (!thread) return REAL(sbrk);
    word old = IN_ALLOCATOR(thread, REAL(sbrk));
    if (old != MAP_FAILED && (intptr_t)a > 0) record(thread, MAP, old, a, &CALLER);
    if (old != MAP_FAILED && (intptr_t)a < 0) record(thread, UNMAP, old + a, -a, has(UNMAP_STACKS) ? &CALLER : NULL);
    return leave(thread), old;
}
