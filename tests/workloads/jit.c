// Runs a loop from a memfd that it has written through another mapping, and names it in a perf map.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef __x86_64__
static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; // dec, jnz, ret
#else
static const unsigned loop[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0}; // subs, b.ne, ret
#endif

int main(void) {
    int file = memfd_create("code", 0);
    if (ftruncate(file, 4096)) return 1;
    char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    memcpy(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0), loop, sizeof loop);
    __builtin___clear_cache(code, code + sizeof loop);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p %zx compiled_loop\n", code, sizeof loop);
    fclose(map);
    puts(path);
    fflush(stdout);
    while (clock() < CLOCKS_PER_SEC / 5) ((void (*)(long))code)(1000000);
    // Its memory must outlast the first look at it.
    getchar();
}
