/* Writes counters to trace_marker. Usage: text_markers COUNT MICROSECONDS_APART */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

int main(int argc, char **argv) {
    int marker = open("/sys/kernel/tracing/trace_marker", O_WRONLY), pid = getpid();
    if (argc != 3 || marker < 0) return 1;
    long long start = now_us(), count = atoll(argv[1]), pause = atoll(argv[2]);
    for (long long index = 0; index < count; index++) {
        char text[64];
        long long early = index % 100 || !pause ? 0 : start + index * pause - now_us();
        if (early > 0) usleep(early);
        if (write(marker, text, sprintf(text, "C|%d|n|%lld", pid, index)) < 0) return 1;
    }
}
