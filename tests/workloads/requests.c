// Calls whose number, arguments and times are known.
//   requests serve N     `handle` takes 1 ms, and 50 ms for request 42
//   requests tangled     recursion, tail calls and longjmp
//   requests hot N       a function that does nothing, N times
//   requests syscalls N  getppid, N times
//   requests disk FILE   20 direct writes of 64 KiB, each flushed
//   requests daemon      100 calls of `tiny`, in a grandchild whose parent and other thread have ended
//   requests leaderless  1 call of `tiny` as the first thread ends, and 100 later
//   requests deadlock    two threads that wait for each other, and six idle ones
// With HOLD set, it first says "ready" and waits for a line.
#define _GNU_SOURCE
#define _SDT_HAS_SEMAPHORES 1
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#if __has_include(<sys/sdt.h>)
#include <sys/sdt.h>
#else
#define STAP_PROBE2(...) (void)0
#endif

#define KEPT __attribute__((noinline, noipa))
#ifndef SLOW_REQUEST
#define SLOW_REQUEST 42
#endif

__attribute__((section(".probes"))) volatile unsigned short shop_request_semaphore;
static volatile long sink;

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline __attribute__((always_inline)) void spin(long ms) {
    for (long end = now_ns() + ms * 1000000; now_ns() < end;)
        for (int i = 0; i < 2000; i++) sink++;
}

KEPT void rebuild_index(void) { spin(49); }

KEPT int handle(int request, const char *path) {
    if (request == SLOW_REQUEST) rebuild_index();
    spin(1);
    return -request - (path == NULL);
}

KEPT void serve(int count) {
    for (int request = 0; request < count; request++) {
        if (shop_request_semaphore) STAP_PROBE2(shop, request, request, -7L);
        sink += handle(request, request == SLOW_REQUEST ? "/search" : "/index");
        usleep(200);
    }
}

static jmp_buf way_out;

KEPT long descend(long depth) {
    long below = depth == 0 ? 0 : descend(depth - 1);
    sink++;
    return below + 1;
}

KEPT int escape(int jumps) {
    if (jumps) longjmp(way_out, 1);
    return 5;
}

KEPT long relay(long depth) { return descend(depth); }

KEPT long tiny(long value) { return value + 1; }

KEPT void hold(long *references) { __sync_fetch_and_add(references, 1); }

static void *take_turns(void *unused) {
    for (long end = now_ns() + 5000000; now_ns() < end;) sched_yield();
    return unused;
}

// It is still there when the profiler learns of the process.
static void *linger(void *unused) { return usleep(200000), take_turns(unused); }

// Each switch between two threads may then swap the events that they inherited.
static void keep_to_one_cpu(void) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void call_after_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, linger, NULL);
    linger(NULL);
    pthread_join(thread, NULL);
    usleep(500000);
    for (int i = 0; i < 100; i++) sink += tiny(i);
}

static void become_daemon(void) {
    keep_to_one_cpu();
    int has_ended[2];
    if (pipe(has_ended) || fork()) close(has_ended[1]), _exit(read(has_ended[0], has_ended, 1));
    int is_parent = fork() != 0;
    take_turns(NULL);
    if (is_parent) _exit(0);
    call_after_a_thread();
}

static void *outlive(void *first) {
    pthread_t thread;
    pthread_create(&thread, NULL, take_turns, NULL);
    take_turns(NULL);
    pthread_join(thread, NULL);
    pthread_join((pthread_t)first, NULL);
    usleep(1000); // A join returns a little before the thread has let go of the memory.
    sink += tiny(-1);
    call_after_a_thread();
    exit(0);
}

static void end_first_thread(void) {
    pthread_t thread;
    keep_to_one_cpu();
    usleep(500000);
    pthread_create(&thread, NULL, outlive, (void *)pthread_self());
    usleep(200000);
    pthread_exit(NULL);
}

static void tangle(void) {
    hold((long *)&sink);
    sink += relay(9);
    for (volatile int turn = 0; turn < 10; turn++)
        if (!setjmp(way_out)) sink += escape(turn < 3);
}

KEPT int flush_log(const char *path) {
    void *block = memset(aligned_alloc(4096, 65536), 1, 65536);
    int file = open(path, O_CREAT | O_WRONLY | O_DIRECT, 0600), failures = file < 0;
    for (int i = 0; i < 20; i++) failures += pwrite(file, block, 65536, i * 65536) != 65536 || fdatasync(file);
    sleep(1); // A file is named only while it is open, and a busy machine may keep the profiler waiting.
    return failures;
}

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold;

#define LOCKER(name, first, second)        \
    KEPT void *name(void *unused) {        \
        pthread_mutex_lock(&first);        \
        pthread_barrier_wait(&both_hold);  \
        pthread_mutex_lock(&second);       \
        return unused;                     \
    }
LOCKER(transfer, accounts, ledger)
LOCKER(audit, ledger, accounts)

KEPT void *idle(void *unused) {
    printf("pause returned %d\n", pause());
    return unused;
}

static void deadlock(void) {
    pthread_t thread;
    pthread_barrier_init(&both_hold, NULL, 3);
    for (int i = 0; i < 8; i++) pthread_create(&thread, NULL, i == 0 ? transfer : i == 1 ? audit : idle, NULL);
    pthread_barrier_wait(&both_hold);
    puts("stuck");
    printf("read %c\n", getchar());
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "", *value = count > 2 ? words[2] : "0";
    setlinebuf(stdout);
    if (getenv("HOLD")) puts("ready"), getchar();
    if (!strcmp(mode, "serve")) serve(atoi(value));
    else if (!strcmp(mode, "tangled")) tangle();
    else if (!strcmp(mode, "hot")) for (long left = atol(value); left > 0; left--) sink += tiny(left);
    else if (!strcmp(mode, "syscalls")) for (long left = atol(value); left > 0; left--) sink += getppid();
    else if (!strcmp(mode, "disk")) return flush_log(value);
    else if (!strcmp(mode, "daemon")) become_daemon();
    else if (!strcmp(mode, "leaderless")) end_first_thread();
    else if (!strcmp(mode, "deadlock")) deadlock();
    else return 2;
    puts("done");
}
