// Writes hiprofiler.v1.Stacks. No id is shown to the plugin, so all may be forgotten at a segment's end.

#include "hiprofiler_stacks.h"

#include <stdlib.h>
#include <string.h>

#include "internal.h"

// The numbers in hiprofiler/v1/stacks.proto.
enum { MEASURES = 1, BINARIES, FRAMES, STACKS, THREADS, EVENTS = 7 };
enum { ID = 1 };
enum { MEASURE_NAME = 2, MEASURE_UNIT };
enum { BINARY_PATH = 2 };
enum { FRAME_KIND = 2, FRAME_BINARY, FRAME_ADDRESS = 5, FRAME_FUNCTION = 8, FRAME_LINES = 11, NATIVE = 1 };
enum { LINE_FUNCTION = 1, LINE_FILE, LINE_NUMBER };
enum { STACK_FRAMES = 2, STACK_CUT_BECAUSE };
enum { THREAD_PID = 2, THREAD_TID, THREAD_NAME };
enum { EVENT_KIND = 1, EVENT_TIME_STEP, EVENT_THREAD, EVENT_STACK, EVENT_MEASURE, EVENT_AMOUNT, SAMPLE = 0 };

enum { BUCKETS = 1 << 14, RECORD_BYTES = 256 << 10, REMEMBERED_BYTES = 4 << 20 };
// More than a definition or an event takes besides its texts and its list of frames.
enum { SPARE_BYTES = 128 };

// A definition as it was encoded, without its id.
typedef struct Known {
    struct Known *next;
    uint32_t id;
    size_t size;
    uint8_t bytes[];
} Known;

typedef struct Writer {
    struct Writer *next;
    WriterStruct *stream;
    HpEncoder record, events;
    uint64_t time_ns;
    uint32_t last_ids[THREADS + 1];
    size_t remembered;
    Known *buckets[BUCKETS];
} Writer;

static Writer *writers;

static HpEncoder *with_room(HpEncoder *encoder, size_t size) {
    if (encoder->capacity - encoder->size < size + SPARE_BYTES) {
        encoder->capacity = 2 * (encoder->size + size + SPARE_BYTES);
        encoder->data = hp_reallocate(encoder->data, encoder->capacity);
    }
    return encoder;
}

static void put_text(HpEncoder *record, uint32_t number, const char *text) {
    if (text != NULL) {
        hp_put_string(with_room(record, strlen(text)), number, text);
    }
}

static size_t begin(Writer *writer, uint32_t table) {
    return hp_begin_message(with_room(&writer->record, 0), table);
}

// Ends the definition that `begin` began, or takes it back if the segment has an equal one. Returns its id.
static uint32_t intern(Writer *writer, uint32_t table, size_t beginning) {
    // With the one byte of its key, which says what it defines.
    const uint8_t *bytes = writer->record.data + beginning - 1;
    size_t size = writer->record.size - beginning + 1;
    uint32_t hash = 2166136261u; // FNV-1a
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ bytes[i]) * 16777619u;
    }
    Known **bucket = &writer->buckets[(hash ^ hash >> 16) % BUCKETS], *known;
    for (known = *bucket; known != NULL; known = known->next) {
        if (known->size == size && memcmp(known->bytes, bytes, size) == 0) {
            writer->record.size -= size;
            return known->id;
        }
    }
    known = hp_reallocate(NULL, sizeof *known + size);
    *known = (Known){*bucket, ++writer->last_ids[table], size};
    memcpy(known->bytes, bytes, size);
    *bucket = known;
    writer->remembered += sizeof *known + size;
    hp_put_uint(with_room(&writer->record, 0), ID, known->id);
    hp_end_message(&writer->record, beginning);
    return known->id;
}

static uint32_t frame_id(Writer *writer, const HpFrame *frame) {
    HpEncoder *record = &writer->record;
    uint32_t binary = 0;
    if (frame->binary != NULL) {
        size_t beginning = begin(writer, BINARIES);
        put_text(record, BINARY_PATH, frame->binary);
        binary = intern(writer, BINARIES, beginning);
    }
    size_t beginning = begin(writer, FRAMES);
    if (binary != 0) {
        hp_put_uint(record, FRAME_KIND, NATIVE);
        hp_put_uint(record, FRAME_BINARY, binary);
        hp_put_uint(record, FRAME_ADDRESS, frame->address);
    }
    put_text(record, FRAME_FUNCTION, frame->function);
    if (frame->file != NULL) {
        size_t line = hp_begin_message(record, FRAME_LINES);
        put_text(record, LINE_FUNCTION, frame->function);
        put_text(record, LINE_FILE, frame->file);
        hp_put_uint(record, LINE_NUMBER, frame->line);
        hp_end_message(record, line);
    }
    return intern(writer, FRAMES, beginning);
}

static uint32_t stack_id(Writer *writer, const HpSample *sample) {
    uint32_t *frames = hp_reallocate(NULL, (sample->frame_count + 1) * sizeof *frames);
    for (size_t i = 0; i < sample->frame_count; i++) {
        frames[i] = frame_id(writer, &sample->frames[i]);
    }
    size_t beginning = begin(writer, STACKS);
    for (size_t i = 0; i < sample->frame_count; i++) {
        hp_put_uint(with_room(&writer->record, 0), STACK_FRAMES, frames[i]);
    }
    free(frames);
    put_text(&writer->record, STACK_CUT_BECAUSE, sample->cut_because);
    return intern(writer, STACKS, beginning);
}

static void flush(Writer *writer, bool forgets) {
    HpEncoder *record = &writer->record, *events = &writer->events;
    if (events->size > 0) {
        hp_put_bytes(with_room(record, events->size), EVENTS, events->data, events->size);
        writer->stream->write(writer->stream, record->data, record->size);
        record->size = events->size = 0;
        writer->time_ns = 0;
    }
    if (forgets) {
        for (Known **bucket = writer->buckets; bucket < writer->buckets + BUCKETS; bucket++) {
            for (Known *known; (known = *bucket) != NULL; free(known)) {
                *bucket = known->next;
            }
        }
        memset(writer->last_ids, 0, sizeof writer->last_ids);
        writer->remembered = 0;
    }
}

static void flush_all(bool ends_segment) {
    for (Writer *writer = writers; writer != NULL; writer = writer->next) {
        flush(writer, ends_segment);
    }
}

static Writer *writer_of(WriterStruct *stream) {
    Writer *writer = writers;
    while (writer != NULL && writer->stream != stream) {
        writer = writer->next;
    }
    if (writer == NULL) {
        writer = memset(hp_reallocate(NULL, sizeof *writer), 0, sizeof *writer);
        writer->next = writers;
        writer->stream = stream;
        writers = writer;
        hp_flush_stacks = flush_all;
    }
    return writer;
}

void hp_write_sample(WriterStruct *stream, const HpSample *sample) {
    Writer *writer = writer_of(stream);
    HpEncoder *record = &writer->record, *events = with_room(&writer->events, 0);
    hp_put_uint(events, EVENT_KIND, SAMPLE);
    hp_put_sint(events, EVENT_TIME_STEP, (int64_t)(sample->time_ns - writer->time_ns));
    writer->time_ns = sample->time_ns;
    hp_put_uint(events, EVENT_STACK, stack_id(writer, sample));
    hp_put_uint(events, EVENT_AMOUNT, sample->weight);

    size_t beginning = begin(writer, THREADS);
    hp_put_uint(record, THREAD_PID, sample->pid);
    hp_put_uint(record, THREAD_TID, sample->tid);
    put_text(record, THREAD_NAME, sample->thread_name);
    hp_put_uint(events, EVENT_THREAD, intern(writer, THREADS, beginning));

    beginning = begin(writer, MEASURES);
    put_text(record, MEASURE_NAME, sample->measure != NULL ? sample->measure : "samples");
    hp_put_uint(record, MEASURE_UNIT, sample->unit);
    hp_put_uint(events, EVENT_MEASURE, intern(writer, MEASURES, beginning));

    bool is_full = writer->remembered > REMEMBERED_BYTES;
    if (is_full || record->size + events->size > RECORD_BYTES) {
        flush(writer, is_full);
    }
}
