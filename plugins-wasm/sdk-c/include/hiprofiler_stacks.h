// Call stacks with weights, which get every report, export and page. The stream's type is hiprofiler.v1.Stacks.

#ifndef HIPROFILER_STACKS_H
#define HIPROFILER_STACKS_H

#include "hiprofiler.h"

typedef enum { HP_COUNT, HP_NANOSECONDS, HP_BYTES } HpUnit;

// Any text here may be NULL, and any number 0.
typedef struct {
    const char *function;
    const char *binary; // the path of native code
    uint64_t address;   // in that binary's own terms
    const char *file;
    uint32_t line;
} HpFrame;

typedef struct {
    uint64_t time_ns; // of the boot clock
    uint32_t pid, tid;
    const char *thread_name;
    const HpFrame *frames; // innermost first
    size_t frame_count;
    const char *cut_because; // why outer frames are missing, or NULL
    const char *measure;     // what the weight is, as --weight takes it
    HpUnit unit;
    uint64_t weight;
} HpSample;

// Puts some weight on a stack, and keeps none of the pointers. A frame, a stack or a thread is written once in each
// segment. What is held back goes out when the callback returns. Write nothing else to this stream.
void hp_write_sample(WriterStruct *stream, const HpSample *sample);

#endif
