/* What borrowing a thread could spoil on Arm. Usage: arm_hazards SCENE STOP_FILE. It has one thread, and prints
 * "ready" and "done". "registers" spins with known values in its registers, until STOP_FILE exists, and
 * "narrow-registers" without scalable vectors. The other scenes wait in one call, which only SIGUSR1 may end. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), abort()))

extern char __executable_start[], etext[];
static void *volatile sink;
static volatile sig_atomic_t was_signalled;

static void note_signal(int signal) { was_signalled = signal; }

#if defined(__arm__)
#define EACH ".irp r,0,1,2,3,4,5,7,12\n"
#define VECTORS ".irp r,0,7,8,15\n"
/* A fifth of Thumb's loop is inside an IT block, whose instructions must not run. The flags are in use throughout. */
#define SPIN(name, mode) \
    static __attribute__((noinline, target(mode))) void name(void) { \
        uint32_t general[13], vectors[32], count = 500000; \
        __asm__ volatile(".syntax unified\n" EACH "mov r\\r,#100+\\r\n.endr\n" VECTORS "vmov d\\r,r0,r7\n.endr\n" \
                         "1: subs %[count],#1\nitt mi\naddmi r1,#1\naddmi r2,#1\n.rept 5\nnop\n.endr\nbne 1b\n" \
                         EACH "str r\\r,[%[general],#4*\\r]\n.endr\n" VECTORS "vstr d\\r,[%[vectors],#8*\\r]\n.endr" \
                         : [count] "+&r"(count) : [general] "r"(general), [vectors] "r"(vectors) \
                         : "r0", "r1", "r2", "r3", "r4", "r5", "r7", "r12", "d0", "d7", "d8", "d15", "cc", "memory"); \
        for (uint32_t number = 0; number < 13; number++) CHECK(!(0x10bf >> number & 1) || general[number] == 100 + number); \
        for (int number = 0; number < 16; number++) CHECK(!(0x8181 >> number & 1) || (vectors[2 * number] == 100 && vectors[2 * number + 1] == 107)); \
    }
SPIN(spin_in_thumb, "thumb")
SPIN(spin_in_arm, "arm")
static void spin(int is_wide) { (void)is_wide, spin_in_thumb(), spin_in_arm(); }
#else
#define EACH ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17\n"
/* Most of the time goes to indirect branches, after which only a landing pad may run. */
static void spin(int is_wide) {
    int has_sve = is_wide && getauxval(AT_HWCAP) & HWCAP_SVE;
    uint64_t general[18], count = 2000000;
    uint8_t before[256] = {0}, after[256] = {0};
    __asm__ volatile(".arch_extension sve\n"
                     "cbz %w[sve],1f\nindex z5.b,1,1\nstr z5,[%[before]]\n"
                     "1:\n" EACH "mov x\\r,100+\\r\n.endr\nadr x30,2f\n"
                     "2: bti j\nsubs %[count],%[count],1\nb.eq 3f\nbr x30\n"
                     "3:\n" EACH "str x\\r,[%[general],8*\\r]\n.endr\n"
                     "cbz %w[sve],4f\nstr z5,[%[after]]\n4:"
                     : [count] "+&r"(count)
                     : [sve] "r"(has_sve), [general] "r"(general), [before] "r"(before), [after] "r"(after)
                     : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
                       "x16", "x17", "x30", "v5", "cc", "memory");
    for (uint64_t number = 0; number < 18; number++) CHECK(general[number] == 100 + number);
    CHECK(!memcmp(before, after, sizeof before));
}
#endif

static int wait_in(const char *call) {
    int ends[2];
    sigset_t other;
    struct epoll_event event;
    CHECK(!pipe(ends) && !sigemptyset(&other) && !sigaddset(&other, SIGUSR2));
    if (!strcmp(call, "nanosleep")) return nanosleep(&(struct timespec){100000, 0}, NULL);
    if (!strcmp(call, "pause")) return pause();
    /* With two, the one that it waits on cannot be guessed. */
    if (!strcmp(call, "epoll")) return epoll_create1(0), epoll_wait(epoll_create1(0), &event, 1, -1);
    /* musl's function would wait again after a signal. */
    if (!strcmp(call, "sigtimedwait")) return syscall(SYS_rt_sigtimedwait, &other, NULL, NULL, 8);
    return read(ends[0], &event, 1);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && !sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal}, NULL));
#if defined(__aarch64__)
    /* The start-up files have no landing pads, so the linker cannot ask for this, and `exit` cannot be called. */
    if (getauxval(AT_HWCAP2) & HWCAP2_BTI)
        CHECK(!mprotect(__executable_start, etext - __executable_start, PROT_READ | PROT_EXEC | PROT_BTI));
#endif
    puts("ready"), fflush(stdout);
    if (!strstr(argv[1], "registers")) CHECK(wait_in(argv[1]) == -1 && errno == EINTR && was_signalled);
    else while (access(argv[2], F_OK)) spin(argv[1][0] == 'r'), free(sink = malloc(64));
    puts("done"), fflush(stdout);
    _exit(0);
}
