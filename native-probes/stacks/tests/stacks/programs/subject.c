// Shows its own registers and stack from inside known functions, then waits for its input to close.
// Usage: subject plain | signal | thread | deep | jit | dlclose FIRST SECOND | archive FILE OFFSET SIZE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#ifndef LEAF
#define LEAF leaf
#endif
#define KEPT __attribute__((noinline, noclone))
#define NO_TAIL_CALL __asm__ volatile("")

static char *stack_top;

static void put(const void *bytes, size_t size) {
    if (write(1, bytes, size) != (ssize_t)size) exit(1);
}

static void put_word(uint64_t word) { put(&word, sizeof word); }

static void await_input(void) {
    char byte;
    if (read(0, &byte, 1) != 1) exit(0);
}

// Writes the registers in perf's order, the stack's size, and the stack.
KEPT void LEAF(void) {
    static ucontext_t context;
    // The build id covers no symbol table, so this makes it follow the function's name.
    __asm__ volatile("" : : "r"(__func__));
    getcontext(&context);
#ifdef __x86_64__
    static const int order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_RIP,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    for (int i = 0; i < 17; i++) put_word(context.uc_mcontext.gregs[order[i]]);
    char *sp = (char *)context.uc_mcontext.gregs[REG_RSP];
#elif defined __arm__
    for (int i = 0; i < 15; i++) put_word((&context.uc_mcontext.arm_r0)[i]);
    put_word(context.uc_mcontext.arm_pc & ~1);
    char *sp = (char *)context.uc_mcontext.arm_sp;
#else
    for (int i = 0; i < 31; i++) put_word(context.uc_mcontext.regs[i]);
    put_word(context.uc_mcontext.sp);
    put_word(context.uc_mcontext.regs[30]);
    char *sp = (char *)context.uc_mcontext.sp;
#endif
    size_t size = stack_top - sp < 65536 ? stack_top - sp : 65536;
    put_word(size);
    put(sp, size);
    await_input();
    NO_TAIL_CALL;
}

static inline __attribute__((always_inline)) void inlined(void) {
    LEAF(); // the inlined call
    NO_TAIL_CALL;
}

static KEPT void middle(void) { inlined(); }

static KEPT void handler(int number) {
    (void)number;
    middle();
    NO_TAIL_CALL;
}

static KEPT void *worker(void *unused) {
    // The thread's descriptor lies just above its stack.
    stack_top = (char *)pthread_self();
    middle();
    return unused;
}

static KEPT void recurse(int depth) {
    volatile char padding[1024];
    padding[0] = 0;
    depth ? recurse(depth - 1) : middle();
    padding[1] = padding[0];
}

int main(int argc, char **argv) {
    stack_top = (char *)argv;
    const char *mode = argc > 1 ? argv[1] : "plain";
    if (!strcmp(mode, "signal")) {
        signal(SIGUSR1, handler);
        raise(SIGUSR1);
    } else if (!strcmp(mode, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, worker, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(mode, "deep")) {
        recurse(100);
    } else if (!strcmp(mode, "jit")) {
        char path[64], *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx 40 compiled <script>\n", (unsigned long)code);
        fclose(map);
        put_word((uintptr_t)code);
        await_input();
    } else if (!strcmp(mode, "archive")) {
        int file = open(argv[2], O_RDONLY);
        put_word((uintptr_t)mmap(NULL, atol(argv[4]), PROT_READ | PROT_EXEC, MAP_PRIVATE, file, atol(argv[3])));
        await_input();
#ifndef STATIC
    } else if (!strcmp(mode, "dlclose")) {
        for (int i = 2; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_NOW);
            put_word((uintptr_t)dlsym(library, i == 2 ? "first" : "second"));
            await_input();
            dlclose(library);
        }
#endif
    } else {
        middle();
    }
    return 0;
}
