// Runs `first` and then, from the same address, `second` for three times as long. A jitdump names both, unless there is
// an argument: it then prints the line for a perf map.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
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

static int run(int dump, char *code, const char *name, clock_t until) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t kind, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t mapped, address, bytes, index;
        char name[16];
    } load = {0, sizeof load, now.tv_sec * 1000000000ull + now.tv_nsec, getpid(), gettid(), (uint64_t)code, (uint64_t)code, sizeof loop, 0, ""};
    strcpy(load.name, name);
    if (dump >= 0 && write(dump, &load, sizeof load) < 0) return 1;
    while (clock() < until) ((void (*)(long))code)(1000000);
    return 0;
}

int main(int count, char **arguments) {
    char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    __builtin___clear_cache(code, code + sizeof loop);
    sprintf(path, "jit-%d.dump", getpid());
    int dump = count > 1 ? -1 : open(path, O_CREAT | O_RDWR, 0600);
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
    if (dump >= 0 && (write(dump, header, sizeof header) < 0 || mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0) == MAP_FAILED)) return 1;
    printf("%p %zx %s\nready\n", code, sizeof loop, arguments[count - 1]), fflush(stdout);
    return run(dump, code, "first", CLOCKS_PER_SEC / 4) || run(dump, code, "second", CLOCKS_PER_SEC);
}
