/* Cases for the sampler. Each burns a known amount of CPU time in a function with the case's name.
 * Usage: sampled calls COUNT | family | deep KIB | move | breed | leaderless | pair | loader | threads COUNT.
 * `calls` says "ready", and waits for SIGUSR1 first. The last four say it once they are set up.
 * `pair` first prints the ids of its two threads, of which SIGUSR1 ends the left one.
 * `loader` first prints the id of its worker. At SIGUSR1 its main thread loads zlib, for the worker to run. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))

static volatile unsigned long sink;

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void inlined_burn(void) {
    for (long end = cpu_ms() + 100; cpu_ms() < end;)
        for (int i = 0; i < 100000; i++) sink++;
}

KEEP void *in_thread(void *unused) {
    pthread_setname_np(pthread_self(), "later-thread");
    inlined_burn();
    return unused;
}

KEEP void in_child(void) { inlined_burn(); }
KEEP void after_exec(void) { inlined_burn(); }
KEEP void at_depth(void) { inlined_burn(); }

KEEP void descend(long kib) {
    volatile char room[1000];
    for (unsigned i = 0; i < sizeof room; i++) room[i] = 0;
    if (kib > 0) descend(kib - 1);
    else at_depth();
    sink += room[0];
}

static void family(char *self) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        in_child();
        execl(self, self, "exec", NULL);
    }
    wait(NULL);
}

static void *end_at_once(void *unused) { return unused; }

/* Spends its time starting threads, processes and programs. */
KEEP void breed(void) {
    char *arguments[] = {"true", NULL};
    for (int round = 0; round < 40; round++) {
        pthread_t thread;
        for (int i = 0; i < 20; i++) pthread_create(&thread, NULL, end_at_once, NULL), pthread_join(thread, NULL);
        if (fork() == 0) execv("/bin/true", arguments);
        posix_spawn(NULL, "/bin/true", NULL, NULL, arguments, environ);
        while (wait(NULL) > 0) {}
    }
}

KEEP void *after_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    puts("ready");
    fflush(stdout);
    for (;;) inlined_burn();
    return NULL;
}

static void leaderless(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, after_main, (void *)pthread_self());
    pthread_exit(NULL);
}

static volatile sig_atomic_t left_is_done;
static pthread_barrier_t named;

static void end_left(int signal) { left_is_done = signal; }
KEEP void in_left(void) { inlined_burn(); }
KEEP void in_right(void) { inlined_burn(); }

static void *one_of_pair(void *name) {
    pthread_setname_np(pthread_self(), name);
    printf("%ld\n", syscall(SYS_gettid));
    pthread_barrier_wait(&named);
    while (!strcmp(name, "right")) in_right();
    while (!left_is_done) in_left();
    return NULL;
}

static void *sleep_for_ever(void *unused) {
    for (;;) pause();
    return unused;
}

static void say_ready_and_sleep(void) {
    puts("ready");
    fflush(stdout);
    sleep_for_ever(NULL);
}

static void pair(void) {
    pthread_t thread;
    signal(SIGUSR1, end_left);
    pthread_barrier_init(&named, NULL, 2);
    for (int i = 0; i < 2; i++) {
        pthread_create(&thread, NULL, one_of_pair, i ? "right" : "left");
        pthread_barrier_wait(&named);
    }
    say_ready_and_sleep();
}

static void threads(long count) {
    pthread_t thread;
    while (count--) pthread_create(&thread, NULL, sleep_for_ever, NULL);
    say_ready_and_sleep();
}

KEEP void after_move(void) { inlined_burn(); }

static void move_to_first_cpu(void) {
    cpu_set_t first = {0};
    CPU_SET(0, &first);
    in_child();
    sched_setaffinity(0, sizeof first, &first);
    after_move();
}

static unsigned long (*checksum)(unsigned long, const void *, size_t);

static void *run_loaded(void *unused) {
    static char bytes[1 << 16];
    printf("%ld\nready\n", syscall(SYS_gettid));
    fflush(stdout);
    pthread_barrier_wait(&named);
    for (long end = cpu_ms() + 100; cpu_ms() < end;) sink += checksum(1, bytes, sizeof bytes);
    return unused;
}

static void loader(void) {
    sigset_t go;
    pthread_t thread;
    int signal;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    pthread_barrier_init(&named, NULL, 2);
    pthread_create(&thread, NULL, run_loaded, NULL);
    sigwait(&go, &signal);
    checksum = dlsym(dlopen("libz.so.1", RTLD_NOW), "adler32_z");
    pthread_barrier_wait(&named);
    pthread_join(thread, NULL);
}

static void calls(long count) {
    sigset_t go;
    int signal;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    puts("ready");
    fflush(stdout);
    sigwait(&go, &signal);
    for (long made = 1; made <= count; made++) {
        syscall(SYS_getppid);
        if (made == 1000) puts("calling"), fflush(stdout);
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    long number = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(mode, "calls")) calls(number);
    else if (!strcmp(mode, "family")) family(argv[0]);
    else if (!strcmp(mode, "breed")) breed();
    else if (!strcmp(mode, "exec")) after_exec();
    else if (!strcmp(mode, "deep")) descend(number);
    else if (!strcmp(mode, "leaderless")) leaderless();
    else if (!strcmp(mode, "move")) move_to_first_cpu();
    else if (!strcmp(mode, "loader")) loader();
    else if (!strcmp(mode, "pair")) pair();
    else if (!strcmp(mode, "threads")) threads(number);
    else return 2;
    return puts("done") < 0;
}
