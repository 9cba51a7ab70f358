// All the time is in `folded_in`, which is inlined under main;outer;middle;leaf.
#include <time.h>

#define KEPT __attribute__((noinline, noipa))
static volatile long sink;

static inline __attribute__((always_inline)) void folded_in(void) {
    for (int i = 0; i < 1000000; i++) sink++;
}

KEPT static void leaf(void) { folded_in(); }
KEPT static void middle(void) { leaf(), sink++; }
KEPT static void outer(void) { middle(), sink++; }

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 5) outer();
}
