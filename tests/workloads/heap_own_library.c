/* Its constructor leaks 555 bytes. Each call leaks 777 and releases 999. With -DOWN, it has an allocator of its own. */
#include <stdlib.h>
#include <sys/mman.h>

static void *volatile sink;

#ifdef OWN
__attribute__((noipa)) void *malloc(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
__attribute__((noipa)) void free(void *block) { munmap(block, 1); }
#endif

__attribute__((constructor)) void library_constructor(void) { sink = malloc(555); }
void library_work(void) { sink = malloc(999), free(sink), sink = malloc(777); }
