// A paced load of forks, threads, allocations, markers and I/O, whose counts are known. Usage: soak SECONDS.
//
// It prints "ready" and waits for a line. At the end it prints how many tasks, blocks of BLOCK_BYTES and values of the
// counter "soak" it made, and then waits for its input to end. Every half minute it makes a burst that overflows the
// rings. What it holds does not grow.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hitrace_meter.h"

#define BLOCK_BYTES 777
#define TICK_US 20000
#define BURST_SECONDS 30
#define BURST_BLOCKS 10000
#define BURST_MARKERS 30000

static long tasks, blocks, markers;

static __attribute__((noinline)) void allocate(long depth)
{
    if (depth > 0) {
        allocate(depth - 1);
    } else {
        void *volatile block = malloc(BLOCK_BYTES);
        free(block);
        blocks++;
    }
    __asm__("");
}

static void *work(void *unused)
{
    allocate(3);
    CountTrace(HITRACE_TAG_APP, "soak", ++markers);
    return unused;
}

static void start_tasks(long tick)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) != 0 || pthread_join(thread, NULL) != 0)
        errx(1, "cannot run a thread");
    // Some children run another program, and some have a ring of markers of their own.
    const int execs = tick % 10 == 0, marks = tick % 10 == 5;
    pid_t child = fork();
    if (child == 0) {
        if (execs)
            execlp("true", "true", (char *)NULL);
        if (marks)
            CountTrace(HITRACE_TAG_APP, "soak", 0);
        _exit(0);
    }
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        err(1, "cannot fork");
    tasks += 2;
    markers += marks;
}

static long seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

int main(int argc, char **argv)
{
    static char page[4096];
    const int file = open("written", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (argc != 2 || file < 0)
        errx(2, "usage: soak SECONDS, in a folder that can be written");
    UpdateTraceLabel();
    setlinebuf(stdout);
    puts("ready");
    getchar();
    const long end = seconds() + atol(argv[1]);
    for (long tick = 0, burst = seconds() + 1; seconds() < end; tick++) {
        const int bursts = seconds() >= burst;
        burst += bursts * BURST_SECONDS;
        for (long block = 0; block < (bursts ? BURST_BLOCKS : 20); block++)
            allocate(block % 16);
        for (long marker = 0; marker < (bursts ? BURST_MARKERS : 5); marker++)
            CountTrace(HITRACE_TAG_APP, "soak", ++markers);
        start_tasks(tick);
        if (pwrite(file, page, sizeof page, tick % 256 * 4096) < 0 || (tick % 50 == 0 && fsync(file) < 0))
            err(1, "cannot write");
        usleep(TICK_US);
    }
    printf("%ld %ld %ld\n", tasks, blocks, markers);
    while (getchar() != EOF) {
    }
}
