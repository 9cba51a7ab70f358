/* Blocks that mislead a profiler which samples or sums. It leaks 500,000,000 bytes in 200,050 blocks of two sizes, and
 * 10,000,000 by calloc. Before that it holds 900 MiB for an instant from each of two functions in turn.
 * With a number, it only leaks that many blocks of 16 bytes. */
#include <stdlib.h>

#define KEEP __attribute__((noinline, noipa))
static void *volatile sink;

KEEP void mixed(size_t size) { sink = malloc(size); }
KEEP void zeroed(void) { sink = calloc(10, 10); }
KEEP void first_burst(size_t size) { sink = malloc(size); }
KEEP void second_burst(size_t size) { sink = malloc(size + 1); }

int main(int argc, char **argv) {
    if (argc > 1) {
        for (long left = atol(argv[1]); left > 0; left--) mixed(16);
        return 0;
    }
    first_burst(900 << 20), free(sink), second_burst(900 << 20), free(sink);
    for (int block = 0; block < 200050; block++) mixed(block % 4001 ? 1000 : 6000000);
    for (int block = 0; block < 100000; block++) zeroed();
    return 0;
}
