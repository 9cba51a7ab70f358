/* Notes every marker with the times around its call, and prints them as JSON lines, for tests to compare with. */
#include "demo.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_MARKERS_A_FRAME = 96 };

struct noted {
    int pid, tid;
    char phase, name[127];
    uint64_t tag, before_ns, after_ns;
    int64_t value;
};

static struct {
    size_t count, capacity;
    struct noted markers[];
} *notes;

void truth_open(int frame_count)
{
    const size_t capacity = (size_t)frame_count * MOST_MARKERS_A_FRAME;
    notes = shared_memory(sizeof *notes + capacity * sizeof(struct noted));
    notes->capacity = capacity;
}

void mark(uint64_t tag, char phase, const char *name, int64_t value)
{
    const uint64_t before_ns = clock_ns(CLOCK_BOOTTIME);
    switch (phase) {
    case 'B': StartTrace(tag, name); break;
    case 'E': FinishTrace(tag); break;
    case 'S': StartAsyncTrace(tag, name, value); break;
    case 'F': FinishAsyncTrace(tag, name, value); break;
    default: CountTrace(tag, name, value); break;
    }
    if (notes == NULL) {
        return;
    }
    const uint64_t after_ns = clock_ns(CLOCK_BOOTTIME);
    const size_t index = __atomic_fetch_add(&notes->count, 1, __ATOMIC_RELAXED);
    if (index >= notes->capacity) {
        abort();
    }
    struct noted *noted = &notes->markers[index];
    *noted = (struct noted){getpid(), gettid(), phase, "", tag, before_ns, after_ns, value};
    snprintf(noted->name, sizeof noted->name, "%s", name);
}

uint64_t begin_slice(uint64_t tag, const char *format, ...)
{
    char name[sizeof notes->markers->name];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    mark(tag, 'B', name, 0);
    return tag;
}

void end_slice(const uint64_t *tag)
{
    mark(*tag, 'E', "", 0);
}

void truth_print(const struct frame *frames, int frame_count)
{
    static const char *const culprits[CAUSE_COUNT] = {
        "", "measure_long_text", "read_settings_from_disk", "wait_for_image_cache", "yield_to_background_work",
        "blend_layers_in_software",
    };
    for (const struct noted *noted = notes->markers; noted < notes->markers + notes->count; noted++) {
        const char *category = noted->tag == HITRACE_TAG_ACE ? "ace" : noted->tag == HITRACE_TAG_APP ? "app" : "graphic";
        printf("{\"type\":\"marker\",\"pid\":%d,\"tid\":%d,\"category\":\"%s\",\"phase\":\"%c\",\"name\":\"%s\","
               "\"value\":%" PRId64 ",\"before_ns\":%" PRIu64 ",\"after_ns\":%" PRIu64 "}\n",
               noted->pid, noted->tid, category, noted->phase, noted->name, noted->value, noted->before_ns,
               noted->after_ns);
    }
    for (const struct frame *frame = frames; frame < frames + frame_count; frame++) {
        printf("{\"type\":\"frame\",\"index\":%d,\"cause\":\"%s\",\"function\":\"%s\",\"vsync_ns\":%" PRIu64
               ",\"begin_ns\":%" PRIu64 ",\"ui_ns\":%" PRIu64 ",\"compose_begin_ns\":%" PRIu64
               ",\"compose_ns\":%" PRIu64 "}\n",
               frame->index, cause_names[frame->cause], culprits[frame->cause], frame->vsync_ns, frame->begin_ns,
               frame->end_ns - frame->begin_ns, frame->compose_begin_ns,
               frame->compose_end_ns - frame->compose_begin_ns);
    }
}
