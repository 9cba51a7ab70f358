// Turns the ftrace probe's pages into events with fields. formats/ftrace describes both layouts.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { TYPE_BITS = 5, DELTA_BITS = 27, ABSOLUTE_BITS = 59, LONGEST_SHORT = 28, PADDING = 29, TIME_EXTEND = 30 };
enum { TIMESTAMP_SIZE = 8, LENGTH_MASK = (1 << 30) - 1, COMMON_SIZE = 8, TID_OFFSET = 4 };

typedef struct {
    char name[64];
    unsigned offset, size;
    int is_signed;
    bool is_array;
    // Such a field holds the offset and the size of its data, counted from the record's start or from its own end.
    bool is_pointing, is_relative;
} Field;

typedef struct {
    char *name;
    unsigned id;
    Field *fields;
    size_t field_count;
} Kind;

// The event comes first, so that a pointer to it is one to this.
typedef struct {
    HpEvent event;
    const Kind *kind;
    uint64_t arrival;
} Waiting;

static hp_ftrace_borrow_tracer_t tracer;
static size_t page_header_size;
static Kind *kinds;
static size_t kind_count;
static Waiting *waiting;
static size_t waiting_count, waiting_capacity;

// Reads "field:__data_loc char[] name; offset:8; size:4; signed:0;".
static bool read_field(const char *line, Field *field) {
    char declared[256];
    const char *form = "field:%255[^;]; offset:%u; size:%u; signed:%d";
    if (sscanf(line, form, declared, &field->offset, &field->size, &field->is_signed) != 4) {
        return false;
    }
    field->is_relative = strstr(declared, "__rel_loc") != NULL;
    field->is_pointing = field->is_relative || strstr(declared, "__data_loc") != NULL;
    field->is_array = strchr(declared, '[') != NULL;
    if (field->is_array && declared[strlen(declared) - 1] == ']') {
        *strrchr(declared, '[') = '\0';
    }
    const char *name = declared + strlen(declared);
    while (name > declared && strchr(" *", name[-1]) == NULL) {
        name--;
    }
    snprintf(field->name, sizeof field->name, "%.63s", name);
    return true;
}

static Kind read_kind(const char *name, const char *format) {
    Kind kind = {.name = hp_copy(name, strlen(name))};
    const char *id = strstr(format, "ID: ");
    kind.id = id != NULL ? (unsigned)atoi(id + 4) : 0;
    for (const char *line = format; (line = strstr(line, "field:")) != NULL; line++) {
        kind.fields = hp_reallocate(kind.fields, (kind.field_count + 1) * sizeof *kind.fields);
        kind.field_count += read_field(line, &kind.fields[kind.field_count]);
    }
    return kind;
}

static const Field *field_of(const Kind *kind, const char *name) {
    for (const Field *field = kind->fields; field < kind->fields + kind->field_count; field++) {
        if (strcmp(field->name, name) == 0) {
            return field;
        }
    }
    return NULL;
}

int hp_trace(const char *const *events) {
    hp_ftrace_own_tracer_t opened;
    hp_ftrace_layout_t layout;
    hp_ftrace_error_t error;
    if (!hp_ftrace_static_tracer_open(&(hp_ftrace_options_t){0}, &opened, &error)) {
        return hp_refused(&error);
    }
    tracer = hp_ftrace_borrow_tracer(opened);
    bool is_well = hp_ftrace_method_tracer_get_layout(tracer, &layout, &error);
    for (kind_count = 0; is_well && events[kind_count] != NULL; kind_count++) {
        hp_string_t name = hp_string(events[kind_count]), format;
        if ((is_well = hp_ftrace_method_tracer_enable(tracer, &name, &format, &error))) {
            kinds = hp_reallocate(kinds, (kind_count + 1) * sizeof *kinds);
            kinds[kind_count] = read_kind(events[kind_count], (const char *)format.ptr);
        }
    }
    if (!is_well || !hp_ftrace_method_tracer_start(tracer, &error)) {
        // So that the plugin may try other events.
        hp_ftrace_tracer_drop_own(opened);
        return hp_refused(&error);
    }
    Kind header = read_kind("", (const char *)layout.page_header.ptr);
    const Field *data = field_of(&header, "data");
    page_header_size = data != NULL ? data->offset : 0;
    free(header.name);
    free(header.fields);
    return page_header_size > TIMESTAMP_SIZE ? 0 : hp_fail("the kernel's pages of events are in an unknown form");
}

static uint64_t number_at(const uint8_t *bytes, size_t size) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

static void keep(uint32_t cpu, uint64_t time_ns, const uint8_t *data, size_t size) {
    static uint64_t arrivals;
    const Kind *kind = kinds;
    while (kind < kinds + kind_count && kind->id != number_at(data, sizeof(uint16_t))) {
        kind++;
    }
    if (kind == kinds + kind_count) {
        hp_count_loss("the kernel recorded what was not asked for", "events", 1);
        return;
    }
    if (waiting_count == waiting_capacity) {
        waiting_capacity = 2 * waiting_capacity + 64;
        waiting = hp_reallocate(waiting, waiting_capacity * sizeof *waiting);
    }
    int32_t tid = (int32_t)number_at(data + TID_OFFSET, sizeof tid);
    HpEvent event = {kind->name, time_ns, cpu, tid, (const uint8_t *)hp_copy(data, size), size};
    waiting[waiting_count++] = (Waiting){event, kind, arrivals++};
}

// False if it is malformed.
static bool read_page(uint32_t cpu, const uint8_t *page, size_t size) {
    if (size < page_header_size || (number_at(page + TIMESTAMP_SIZE, 4) & LENGTH_MASK) > size - page_header_size) {
        return false;
    }
    uint64_t time_ns = number_at(page, TIMESTAMP_SIZE);
    const uint8_t *at = page + page_header_size, *end = at + (number_at(page + TIMESTAMP_SIZE, 4) & LENGTH_MASK);
    while (end - at >= 4) {
        uint64_t type = number_at(at, 4) % (1 << TYPE_BITS), delta = number_at(at, 4) >> TYPE_BITS, length = 4 * type;
        at += 4;
        if (type == PADDING && delta == 0) {
            break;
        } else if (type == 0 || type > LONGEST_SHORT) {
            if (end - at < 4) {
                return false;
            }
            uint64_t word = number_at(at, 4);
            at += 4;
            if (type > PADDING) {
                uint64_t base = type == TIME_EXTEND ? time_ns : time_ns >> ABSOLUTE_BITS << ABSOLUTE_BITS;
                time_ns = base + (word << DELTA_BITS | delta);
                continue;
            }
            // This length counts the word that holds it.
            length = word - 4;
        }
        if (length > (uint64_t)(end - at) || (type != PADDING && length < COMMON_SIZE)) {
            return false;
        }
        // A discarded event keeps its time. The kernel writes 1 in place of none.
        time_ns += type == PADDING && delta == 1 ? 0 : delta;
        if (type != PADDING) {
            keep(cpu, time_ns, at, (size_t)length);
        }
        at += length;
    }
    return true;
}

static int by_time(const void *one, const void *other) {
    const Waiting *a = one, *b = other;
    if (a->event.time_ns != b->event.time_ns) {
        return a->event.time_ns < b->event.time_ns ? -1 : 1;
    }
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

int hp_read_events(void (*visit)(const HpEvent *event)) {
    hp_ftrace_batch_t batch;
    hp_ftrace_error_t error;
    if (page_header_size == 0) {
        return hp_fail("hp_read_events was called before hp_trace");
    } else if (!hp_ftrace_method_tracer_read(tracer, &batch, &error)) {
        return hp_refused(&error);
    }
    const uint8_t *page = batch.bytes.ptr;
    for (size_t i = 0; i < batch.pages.len; page += batch.pages.ptr[i++].length) {
        if (!read_page(batch.pages.ptr[i].cpu, page, batch.pages.ptr[i].length)) {
            hp_count_loss("the kernel's data was malformed", "pages", 1);
        }
    }
    // The latest few wait for the next batch, in case another CPU has earlier ones.
    qsort(waiting, waiting_count, sizeof *waiting, by_time);
    size_t done = 0;
    for (; done < waiting_count && waiting[done].event.time_ns <= batch.complete_until_ns; done++) {
        visit(&waiting[done].event);
        free((void *)waiting[done].event.data);
    }
    waiting_count -= done;
    if (done > 0) {
        memmove(waiting, waiting + done, waiting_count * sizeof *waiting);
    }
    return 0;
}

static const Field *field_in(const HpEvent *event, const char *name) {
    const Field *field = field_of(((const Waiting *)event)->kind, name);
    return field != NULL && (size_t)field->offset + field->size <= event->size ? field : NULL;
}

bool hp_event_integer(const HpEvent *event, const char *name, int64_t *value) {
    const Field *field = field_in(event, name);
    if (field == NULL || field->is_array || field->is_pointing || field->size == 0 || field->size > sizeof *value) {
        return false;
    }
    uint64_t sign = field->is_signed ? 1ull << (8 * field->size - 1) : 0;
    *value = (int64_t)((number_at(event->data + field->offset, field->size) ^ sign) - sign);
    return true;
}

char *hp_event_text(const HpEvent *event, const char *name) {
    const Field *field = field_in(event, name);
    if (field == NULL || !field->is_array) {
        return NULL;
    }
    // An array of no size takes the rest of the record.
    size_t offset = field->offset, size = field->size > 0 ? field->size : event->size - offset;
    if (field->is_pointing) {
        size = (size_t)number_at(event->data + offset + 2, 2);
        offset = (size_t)number_at(event->data + offset, 2) + (field->is_relative ? offset + field->size : 0);
    }
    return offset + size <= event->size ? hp_copy(event->data + offset, size) : NULL;
}
