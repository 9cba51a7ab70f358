// Stands in for the few WASI calls behind printf, assert, exit and the clocks. wasi-libc declares its imports under
// these names, and the linker prefers a definition. Any other call stays an import, and the build refuses it.

#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

#define WASI(name) __imported_wasi_snapshot_preview1_##name

// Numbers from the witx files of WASI preview 1.
enum { SUCCESS = 0, BAD_DESCRIPTOR = 8, INVALID = 28, CANNOT_SEEK = 70 };
enum { STANDARD_OUTPUT = 1, STANDARD_ERROR = 2 };
enum { REAL_TIME = 0, MONOTONIC = 1 };
enum { CHARACTER_DEVICE = 2 };

typedef struct {
    uint8_t type;
    uint16_t flags;
    uint64_t rights, inherited_rights;
} DescriptorStatus;

typedef struct {
    char text[HP_MAX_TEXT];
    int size;
} Line;

static Line lines[2];

// A failed assertion prints and then aborts, and the host gives the last error logged as the reason for that.
static void log_line(Line *line) {
    if (line->size > 0) {
        hp_log(line == &lines[0] ? HP_INFO : HP_ERROR, "%.*s", line->size, line->text);
    }
    line->size = 0;
}

void hp_flush_stdio(void) {
    fflush(NULL);
    log_line(&lines[0]);
    log_line(&lines[1]);
}

int32_t WASI(fd_write)(int32_t descriptor, const hp_list_u8_t *parts, size_t count, size_t *written) {
    if (descriptor != STANDARD_OUTPUT && descriptor != STANDARD_ERROR) {
        return BAD_DESCRIPTOR;
    }
    Line *line = &lines[descriptor - STANDARD_OUTPUT];
    *written = 0;
    for (const hp_list_u8_t *part = parts; part < parts + count; part++) {
        for (size_t i = 0; i < part->len; i++) {
            if (part->ptr[i] != '\n') {
                line->text[line->size++] = (char)part->ptr[i];
            }
            if (part->ptr[i] == '\n' || line->size == HP_MAX_TEXT - 1) {
                log_line(line);
            }
        }
        *written += part->len;
    }
    return SUCCESS;
}

// Passing for a terminal makes stdout hand over each line at once, so that a trap loses none.
int32_t WASI(fd_fdstat_get)(int32_t descriptor, DescriptorStatus *status) {
    *status = (DescriptorStatus){.type = CHARACTER_DEVICE};
    return descriptor == STANDARD_OUTPUT || descriptor == STANDARD_ERROR ? SUCCESS : BAD_DESCRIPTOR;
}

int32_t WASI(fd_seek)(int32_t descriptor, int64_t offset, int32_t origin, uint64_t *position) {
    (void)descriptor, (void)offset, (void)origin, (void)position;
    return CANNOT_SEEK;
}

int32_t WASI(fd_close)(int32_t descriptor) {
    (void)descriptor;
    return SUCCESS;
}

int32_t WASI(clock_time_get)(int32_t clock, uint64_t precision, uint64_t *nanoseconds) {
    (void)precision;
    if (clock != REAL_TIME && clock != MONOTONIC) {
        return INVALID;
    }
    *nanoseconds = clock == REAL_TIME ? hp_now().real : hp_now().monotonic;
    return SUCCESS;
}

void WASI(proc_exit)(int32_t status) {
    hp_flush_stdio();
    hp_log(HP_ERROR, "it called exit(%d)", (int)status);
    abort();
}
