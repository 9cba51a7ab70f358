/* Three callers reach one call of malloc at the same depth, in turns, and through an inlined function. */
#include <stdlib.h>

#define KEEP __attribute__((noinline, noipa))

static void *volatile sink;

static inline __attribute__((always_inline)) void inlined(int size) {
    sink = malloc(size);
}

KEEP void wrapper(int size) { inlined(size); }
KEEP void first(void) { wrapper(100); __asm__(""); }
KEEP void second(void) { wrapper(200); __asm__(""); }
KEEP void third(void) { wrapper(300); __asm__(""); }

int main(void) {
    for (int round = 0; round < 50; round++) first(), first(), second(), first(), third();
}
