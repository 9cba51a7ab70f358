/* Spins in a restartable sequence, with its only thread. Usage: heap_sequence NAME STOP_FILE. It prints "ready" and
 * "done", and aborts if it finds itself in the sequence after the kernel has stopped protecting that. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each has the signature that glibc registers. The loop stores the sequence's address, and spins while it stays. */
#if defined(__x86_64__)
#define SIGNATURE 0x53053053
#define LOOP "lea 1f(%%rip),%0\nmov %0,(%2)\n2: mov (%2),%0\ntest %0,%0\njz 3f\ndec %1\njnz 2b\n3: jmp 5f\n"
#define ABORTED "mov $1,%0"
#define ADDRESS(label) ".quad " label "\n"
#elif defined(__aarch64__)
#define SIGNATURE 0xd428bc00
#define LOOP "adrp %0,1f\nadd %0,%0,:lo12:1f\nstr %0,[%2]\n2: ldr %0,[%2]\ncbz %0,3f\nsubs %1,%1,1\nb.ne 2b\n3: b 5f\n"
#define ABORTED "mov %0,1"
#define ADDRESS(label) ".quad " label "\n"
#else
#define SIGNATURE 0xe7f5def3
#define LOOP "ldr %0,7f\n6: add %0,pc\nstr %0,[%2]\n2: ldr %0,[%2]\ncmp %0,#0\nbeq 3f\nsubs %1,#1\nbne 2b\n3: b 5f\n.balign 4\n7: .long 1f-6b-4\n"
#define ABORTED "mov %0,#1"
#define ADDRESS(label) ".long " label ",0\n"
#endif

extern const intptr_t __rseq_offset __attribute__((weak));
static __thread _Alignas(32) uint64_t own[4];
static void *volatile sink;

static __attribute__((noinline)) uintptr_t spin(uint64_t *area) {
    uintptr_t protection, rounds = 20000000;
    __asm__ volatile(LOOP ".long %c3\n4: " ABORTED "\n5:\n"
                     ".pushsection .data\n.balign 32\n1: .quad 0\n" ADDRESS("2b") ADDRESS("3b-2b") ADDRESS("4b") ".popsection"
                     : "=&r"(protection), "+r"(rounds) : "r"(area + 1), "i"(SIGNATURE) : "cc", "memory");
    return protection;
}

int main(int argc, char **argv) {
    int is_own = !syscall(SYS_rseq, own, sizeof own, 0, SIGNATURE);
    if (argc < 3 || (!is_own && !&__rseq_offset)) return 2;
    uint64_t *area = is_own ? own : (uint64_t *)((char *)__builtin_thread_pointer() + __rseq_offset);
    puts("ready"), fflush(stdout);
    for (; access(argv[2], F_OK); free(sink = malloc(64)))
        if (!spin(area)) abort();
    puts("done");
}
