/* Allocates in ways that pass a hook by. Usage: heap_unseen WAY ARGUMENT [GO_FILE]. The library is heap_own_library.c.
 * With GO_FILE, it prints "ready" when it has loaded the library or set its filter, and waits for that file. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

static void *volatile sink;
static const char *go_file;

static void wait_for_go(void) {
    if (go_file) puts("ready"), fflush(stdout);
    while (go_file && access(go_file, F_OK)) usleep(5000);
}

static void call(void *library) {
    CHECK(library);
    ((void (*)(void))dlsym(library, "library_work"))();
}

static void fail(uint32_t call, uint32_t error) {
    struct { uint16_t code; uint8_t yes, no; uint32_t constant; } code[] = {
        {0x20, 0, 0, 0}, {0x15, 0, 1, call}, {0x06, 0, 0, 0x50000 | error}, {0x06, 0, 0, 0x7fff0000}};
    struct { uint16_t length; void *code; } program = {4, code};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, 2, &program, 0, 0));
}

KEEP void leak(void) { sink = malloc(4242); }
KEEP void descend(int depth) { depth ? descend(depth - 1) : leak(), sink = NULL; }

int main(int argc, char **argv) {
    go_file = argc > 3 ? argv[3] : NULL;
    if (!strcmp(argv[1], "namespaces")) {
        void *first = dlmopen(LM_ID_NEWLM, argv[2], RTLD_LAZY);
        wait_for_go(), call(first);
        for (int round = 0; round < 20; round++) {
            void *later = dlmopen(LM_ID_NEWLM, argv[2], round % 2 ? RTLD_NOW : RTLD_LAZY);
            call(later), CHECK(!dlclose(later));
        }
    } else if (!strcmp(argv[1], "deep")) {
        call(dlopen(argv[2], RTLD_NOW | RTLD_DEEPBIND));
    } else if (!strcmp(argv[1], "plain")) {
        call(dlopen(argv[2], RTLD_NOW));
    } else if (!strcmp(argv[1], "filter")) {
        leak(), fail(SYS_process_vm_readv, atoi(argv[2])), wait_for_go(), descend(3);
    } else if (!strcmp(argv[1], "descends")) {
        descend(atoi(argv[2]));
    } else if (!strcmp(argv[1], "copied-free")) {
        void (*volatile copy)(void *) = free;
        wait_for_go();
        for (int round = 0; round < 10; round++) leak(), copy(sink);
    } else if (!strcmp(argv[1], "static-arena")) {
        static volatile char arena[96 << 20];
        for (size_t at = 0; at < sizeof arena; at += 4096) arena[at] = 1;
        wait_for_go();
    } else {
        return 2;
    }
    return 0;
}
