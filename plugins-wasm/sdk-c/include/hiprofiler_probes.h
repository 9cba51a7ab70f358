// The streaming probes: tracepoints, markers, the kernel's log, samples, the heap and the flight recorder.
//
// hiprofiler_wit.h, which is generated, has every type and function in wit/, with its comment. The function `open` of
// the resource `reader` in the interface `markers` is hp_markers_static_reader_open. One that can fail returns false,
// and fills in an error. Zero in an option means its default.
//
//     hp_markers_list_marker_t markers;
//     hp_markers_error_t error;
//     if (!hp_markers_method_reader_read(hp_markers_borrow_reader(reader), &markers, &error)) {
//         return hp_refused(&error);
//     }
//
// The strings and lists in an answer are valid until the callback returns, and are freed then. Strings end in a NUL.

#ifndef HIPROFILER_PROBES_H
#define HIPROFILER_PROBES_H

#include "hiprofiler.h"
#include "hiprofiler_wit.h"

// The function is called for as long as an open probe has data, and must read it. It fails as a callback does.
// Without one, onPluginReportResult is called.
void hp_on_probe(int (*read)(void));

// A string for the host, valid until the callback returns. Bytes that are not UTF-8 become '?'.
hp_string_t hp_string(const char *text);

// Sets hp_error() and errno, and returns -1.
int hp_refused(const hp_types_error_t *error);

// --- Tracepoints, decoded. The functions named hp_ftrace_ give the kernel's pages as they are.

typedef struct {
    const char *name; // "group/name"
    uint64_t time_ns; // of the boot clock
    uint32_t cpu;
    int32_t tid; // the thread that was running
    const uint8_t *data; // the whole record
    size_t size;
} HpEvent;

// Starts to record these events, each written "group/name", with NULL after the last. Returns 0, or fails.
int hp_trace(const char *const *events);

// Visits the next batch in order of time, across all CPUs. Returns 0, or fails. The receipt counts what was lost.
int hp_read_events(void (*visit)(const HpEvent *event));

// A field that is a number or a pointer. False if the event has none of that name.
bool hp_event_integer(const HpEvent *event, const char *field, int64_t *value);

// A field that holds text, which the caller frees. NULL if the event has none of that name.
char *hp_event_text(const HpEvent *event, const char *field);

#endif
