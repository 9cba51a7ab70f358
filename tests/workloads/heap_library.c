/* A library for heap_hazards to load. Its constructor leaks 555 bytes, and each call 777. */
#include <stdlib.h>

static void *volatile sink;

__attribute__((constructor)) void library_constructor(void) { sink = malloc(555); }
void library_work(void) { sink = malloc(777); }
