/* Prints the CPU time of one marker in nanoseconds: marker_cost off|on|format|trace_marker COUNT.
 * For trace_marker, standard input is that file, open for writing.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "hitrace_meter.h"

#define NAME "UITaskScheduler::FlushTask"

static double cpu_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        return 2;
    }
    const long slices = atol(argv[2]) / 2;
    if (IsTagEnabled(HITRACE_TAG_APP) != (strcmp(argv[1], "on") == 0 || strcmp(argv[1], "format") == 0)) {
        fputs("the tag is not as this measurement needs it: is another capture of markers running?\n", stderr);
        return 1;
    }
    const double began_ns = cpu_ns();
    if (strcmp(argv[1], "trace_marker") == 0) {
        for (long slice = 0; slice < slices; slice++) {
            if (write(0, "B|1|H:" NAME, 6 + strlen(NAME)) < 0 || write(0, "E|1|", 4) < 0) {
                return 1;
            }
        }
    } else if (strcmp(argv[1], "format") == 0) {
        for (long slice = 0; slice < slices; slice++) {
            HITRACE_METER_FMT(HITRACE_TAG_APP, "Layout[List][self:%ld]", slice);
        }
    } else {
        for (long slice = 0; slice < slices; slice++) {
            StartTrace(HITRACE_TAG_APP, NAME);
            FinishTrace(HITRACE_TAG_APP);
        }
    }
    printf("%f\n", (cpu_ns() - began_ns) / (double)(2 * slices));
    return 0;
}
