/* A server with a large cache whose entries are replaced, requests in flight, and a small steady leak.
 * Usage: leaky_server GO_FILE REQUESTS. It prints "ready", and serves once GO_FILE exists. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))

static void *volatile cache[64], *volatile in_flight[8], *volatile sink;

KEEP void fill_cache(int entry) { free(cache[entry]), cache[entry] = malloc(256 << 10); }
KEEP void begin_request(int slot) { free(in_flight[slot]), in_flight[slot] = malloc(32 << 10); }
KEEP void leak_session(void) { sink = malloc(48); }

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    for (int entry = 0; entry < 64; entry++) fill_cache(entry);
    puts("ready"), fflush(stdout);
    while (access(argv[1], F_OK)) usleep(1000);
    for (int request = 0; request < atoi(argv[2]); request++) {
        begin_request(request % 8), fill_cache(request % 64), leak_session();
        usleep(2000);
    }
}
