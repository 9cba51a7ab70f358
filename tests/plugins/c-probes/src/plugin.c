// Reads one streaming probe, and writes what it gets as stacks.

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "hiprofiler_probes.h"
#include "hiprofiler_stacks.h"
#include "messages.h"

static WriterStruct *out;
static uint64_t probe;
static uint32_t pid;
static hp_types_error_t error;
static hp_markers_own_reader_t markers;
static hp_kernel_log_own_reader_t kernel_log;
static hp_perf_own_sampler_t sampler;
static hp_heap_own_reader_t heap;

static void note(const void *text, uint64_t time_ns, uint32_t tid, uint64_t weight) {
    HpFrame frame = {.function = text};
    hp_write_sample(out, &(HpSample){time_ns, tid, tid, .frames = &frame, 1, .measure = "seen", .weight = weight});
}

static void take_event(const HpEvent *event) {
    static uint64_t latest_ns;
    assert(event->time_ns >= latest_ns && event->time_ns <= hp_now().boot);
    latest_ns = event->time_ns;
    char *program = hp_event_text(event, "filename"), text[32];
    int64_t number;
    assert(!hp_event_integer(event, "filename", &number));
    if (program != NULL) {
        assert(hp_event_integer(event, "pid", &number) && number > 0);
        note(program, event->time_ns, (uint32_t)event->tid, 1);
    } else if (hp_event_integer(event, "error_code", &number)) {
        snprintf(text, sizeof text, "exit %d", (int)number);
        note(text, event->time_ns, (uint32_t)event->tid, 1);
    }
    free(program);
}

static bool read_markers(void) {
    hp_markers_list_marker_t batch = {0};
    bool is_read = hp_markers_method_reader_read(hp_markers_borrow_reader(markers), &batch, &error);
    for (const hp_markers_marker_t *marker = batch.ptr; marker < batch.ptr + batch.len; marker++) {
        note(marker->text.ptr, marker->time_ns, marker->tid, 1);
    }
    return is_read;
}

static bool read_kernel_log(void) {
    hp_kernel_log_list_line_t batch = {0};
    bool is_read = hp_kernel_log_method_reader_read(hp_kernel_log_borrow_reader(kernel_log), &batch, &error);
    for (const hp_kernel_log_line_t *line = batch.ptr; line < batch.ptr + batch.len; line++) {
        note(line->text.ptr, line->time_ns, 0, 1);
    }
    return is_read;
}

static bool read_samples(void) {
    hp_perf_borrow_sampler_t own = hp_perf_borrow_sampler(sampler);
    hp_perf_list_entry_t batch = {0};
    bool is_read = hp_perf_method_sampler_read(own, &batch, &error);
    for (const hp_perf_entry_t *entry = batch.ptr; is_read && entry < batch.ptr + batch.len; entry++) {
        const hp_perf_sample_t *sample = &entry->what.val.sampled;
        if (entry->what.tag == HP_PERF_HAPPENING_SAMPLED && sample->frames.len > 0) {
            hp_perf_list_location_t leaf = {&sample->frames.ptr->location, 1};
            hp_perf_list_name_t names;
            is_read = hp_perf_method_sampler_names(own, &leaf, false, &names, &error);
            if (is_read && names.ptr->symbol.is_some) {
                note(names.ptr->symbol.val.name.ptr, entry->time_ns, entry->tid, sample->period);
            }
        }
    }
    return is_read;
}

static bool read_heap(void) {
    hp_heap_batch_t batch = {0};
    bool is_read = hp_heap_method_reader_read(hp_heap_borrow_reader(heap), &batch, &error);
    for (size_t i = 0; i < batch.frames.len; i++) {
        note(batch.frames.ptr[i].function.ptr, hp_now().boot, pid, 1);
    }
    return is_read;
}

static int read_probe(void) {
    static bool (*const readers[])(void) = {
        [CONFIG_PROBE_MARKERS] = read_markers,
        [CONFIG_PROBE_KERNEL_LOG] = read_kernel_log,
        [CONFIG_PROBE_SAMPLES] = read_samples,
        [CONFIG_PROBE_HEAP] = read_heap,
    };
    if (probe == CONFIG_PROBE_TRACEPOINTS) {
        return hp_read_events(take_event);
    }
    return readers[probe]() ? 0 : hp_refused(&error);
}

static bool open_probe(void) {
    hp_string_t text = hp_string("cpu-clock");
    hp_perf_target_t target = {HP_PERF_TARGET_PROCESSES, {.processes = {&pid, 1}}};
    bool is_taken;
    switch (probe) {
    case CONFIG_PROBE_MARKERS:
        return hp_markers_static_reader_open(&(hp_markers_options_t){.tags = UINT64_MAX}, &markers, &error);
    case CONFIG_PROBE_KERNEL_LOG:
        return hp_kernel_log_static_reader_open(&kernel_log, &error);
    case CONFIG_PROBE_SAMPLES:
        return hp_perf_static_sampler_open(&(hp_perf_options_t){.events = {&text, 1}, target, 200}, &sampler, &error);
    case CONFIG_PROBE_HEAP:
        return hp_heap_static_reader_open(&(hp_heap_options_t){.pids = {&pid, 1}, .blocks = true}, &heap, &error);
    case CONFIG_PROBE_RECORDER:
        return hp_recorder_request_snapshot(&text, &is_taken, &error);
    default:
        return true;
    }
}

static int start(const uint8_t *config, uint32_t size) {
    HpDecoder decoder = hp_decoder(config, size);
    for (HpField field; hp_next_field(&decoder, &field);) {
        probe = field.number == CONFIG_PROBE ? field.value : probe;
        pid = field.number == CONFIG_PID ? (uint32_t)field.value : pid;
    }
    hp_on_probe(read_probe);
    if (probe == CONFIG_PROBE_TRACEPOINTS) {
        return hp_trace((const char *[]){"sched/sched_process_exec", "syscalls/sys_enter_exit_group", NULL});
    }
    return open_probe() ? 0 : hp_refused(&error);
}

// Puts 3 and then 4 bytes on main > send, and 5 on a cut stack with send alone.
static int make_up(uint8_t *buffer, uint32_t size) {
    (void)buffer, (void)size;
    const HpFrame frames[] = {{"send", "/bin/app", 16, "send.c", 7}, {.function = "main"}};
    for (uint64_t weight = 3; probe == CONFIG_PROBE_NONE && weight <= 5; weight++) {
        bool is_cut = weight == 5;
        hp_write_sample(out, &(HpSample){hp_now().boot, 7, 8, "app", frames, is_cut ? 1 : 2, is_cut ? "a test" : NULL,
                                         "queued", HP_BYTES, weight});
    }
    return 0;
}

static int keep_writer(WriterStruct *writer) {
    out = writer;
    return 0;
}

static PluginModuleCallbacks callbacks = {
    .onPluginSessionStart = start,
    .onPluginReportResult = make_up,
    .onRegisterWriterStruct = keep_writer,
};

PluginModuleStruct g_pluginModule = {.callbacks = &callbacks, .name = "c-probes"};
