/* One of everything that a trace holds. Each step is a slice, sets a counter, leaks 1000 bytes and computes for 20 ms.
 * Usage: steps COUNT */
#include "../../native-probes/meter/c/hitrace_meter.c"

#define KEEP __attribute__((noinline, noipa))

static void *volatile kept;
static volatile unsigned long turns;

KEEP void leak_a_block(void) { kept = malloc(1000); }

KEEP void compute(void) {
    for (const clock_t end = clock() + CLOCKS_PER_SEC / 50; clock() < end;) {
        for (int turn = 0; turn < 100000; turn++) turns++;
    }
}

int main(int argc, char **argv) {
    for (int step = 1; argc > 1 && step <= atoi(argv[1]); step++) {
        HITRACE_METER_FMT(HITRACE_TAG_APP, "step %d", step);
        CountTrace(HITRACE_TAG_APP, "steps", step);
        leak_a_block(), compute();
    }
}
