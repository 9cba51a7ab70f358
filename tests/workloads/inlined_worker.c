/* A thread named worker allocates 8 MiB, and then spends its time in a loop that is inlined into `crunch`. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

static void *volatile kept;
static volatile unsigned long sink;

static inline __attribute__((always_inline)) void loop(void) {
    for (long round = 0; round < 300000000; round++) sink++;
}

__attribute__((noinline, noipa)) void crunch(void) { loop(); }

static void *work(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (int block = 0; block < 128; block++) kept = malloc(64 << 10);
    crunch();
    return unused;
}

int main(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL);
}
