/* Uses address space in each way that runtimes do, one function for each. Usage: heap_mappings [GO_FILE].
 * With GO_FILE, it prints "ready" once it has its early mappings, and waits for that file. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))
#define MIB (1ul << 20)
#define OPEN (PROT_READ | PROT_WRITE)

static inline __attribute__((always_inline)) char *anonymous(void *at, size_t size, int rights, int flags) {
    char *mapped = mmap(at, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return CHECK(mapped != MAP_FAILED), mapped;
}

KEEP char *early(size_t size, int rights) { return anonymous(NULL, size, rights, 0); }
KEEP char *reserves(void) { return anonymous(NULL, 64ul << 30, PROT_NONE, MAP_NORESERVE); }
KEEP void reserves_an_arena(void) { *anonymous(NULL, 1024 * MIB, OPEN, MAP_NORESERVE) = 1; }
KEEP void takes_without_swap(void) { *anonymous(NULL, MIB, OPEN, MAP_NORESERVE) = 1; }
KEEP void commits(char *at) { CHECK(!mprotect(at, 8 * MIB, OPEN)); }
KEEP void commits_again(char *at) { CHECK(!mprotect(at, 10 * MIB, OPEN)); }
KEEP void commits_early(char *at) { CHECK(!mprotect(at, 3 * MIB, OPEN)); }
KEEP void commits_by_mapping(char *at) { *anonymous(at, 128 * MIB, OPEN, MAP_FIXED | MAP_NORESERVE) = 1; }
KEEP char *is_covered(void) { return anonymous(NULL, 4 * MIB, OPEN, 0); }
KEEP char *maps_file(char *at, int file) { return mmap(at, MIB, PROT_READ, MAP_SHARED | (at ? MAP_FIXED : 0), file, 0); }
KEEP void grows_file(char *at) { CHECK(mremap(at, MIB, 64 * MIB, MREMAP_MAYMOVE) != MAP_FAILED); }
KEEP void grows_reservation(char *at) { CHECK(mremap(at, MIB, 64 * MIB, MREMAP_MAYMOVE) != MAP_FAILED); }
KEEP void grows_early(char *at) { CHECK(mremap(at, 2 * MIB, 7 * MIB, MREMAP_MAYMOVE) != MAP_FAILED); }
KEEP void moves_the_break(void) { CHECK(sbrk(30000) != MAP_FAILED && sbrk(-10000) != MAP_FAILED); }
KEEP void maps_by_number(void) {
    long at = syscall(SYS_mmap, 0, 3 * MIB, OPEN, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!syscall(SYS_munmap, at, MIB));
}

KEEP void *guards_a_block(void *block) {
    CHECK(!posix_memalign(&block, 65536, MIB));
    char *guard = (char *)block + MIB / 2;
    CHECK(!mprotect(guard, 65536, PROT_NONE) && !mprotect(guard, 65536, OPEN));
    return free(block), NULL;
}

KEEP void *allocates(void *unused) { return malloc(1) ? unused : NULL; }

/* glibc gives the first a heap of its own, and the next the same. */
static void in_a_thread(void *(*work)(void *)) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, NULL) && !pthread_join(thread, NULL));
}

/* A reservation with the place and shape of such a heap: the last 16 MiB of an aligned 64. */
static char *like_a_threads_heap(int rights_before) {
    char *space = early(192 * MIB, PROT_NONE), *heap = space + (-(uintptr_t)space & (64 * MIB - 1));
    CHECK(!munmap(heap + 64 * MIB, MIB) && !mprotect(heap, 48 * MIB, rights_before));
    return heap + 48 * MIB;
}

int main(int argc, char **argv) {
    int file = memfd_create("data", 0);
    char *early_file = maps_file(NULL, file), *early_memory = early(2 * MIB, OPEN);
    char *early_space = like_a_threads_heap(argc > 1 ? OPEN : PROT_NONE);
    in_a_thread(allocates);
    if (argc > 1) puts("ready"), fflush(stdout);
    while (argc > 1 && access(argv[1], F_OK)) usleep(5000);

    char *space = reserves(), *covered = is_covered();
    reserves_an_arena(), takes_without_swap(), commits(space), commits_again(space), commits_early(early_space);
    CHECK(!mprotect(space + MIB, 2 * MIB, PROT_NONE) && !mprotect(space, MIB, PROT_READ));
    commits_by_mapping(space + 1024 * MIB), anonymous(space + 1024 * MIB, 28 * MIB, PROT_NONE, MAP_FIXED);
    CHECK(maps_file(covered + MIB, file) != MAP_FAILED);
    grows_file(early_file), grows_file(maps_file(NULL, file)), grows_reservation(early(MIB, PROT_NONE));
    grows_early(early_memory), maps_by_number(), guards_a_block(NULL), moves_the_break();
    /* Since a block so large has been freed, the next comes from the heap. */
    in_a_thread(guards_a_block);
    return 0;
}
