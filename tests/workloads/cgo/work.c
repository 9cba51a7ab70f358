#include <stdlib.h>

#include "_cgo_export.h"

void *volatile kept;

__attribute__((noinline)) void c_spin(long count) {
    for (volatile long done = 0; done < count; done++) {}
    kept = malloc(100);
}

__attribute__((noinline)) void c_calls_back(void) {
    calledBack();
    kept = NULL;
}
