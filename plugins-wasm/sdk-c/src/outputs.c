// hiprofiler:plugin/outputs.

#include <stdlib.h>

#include "internal.h"

#define OUTPUTS "plugin/outputs@1.0.0"

HP_IMPORT(OUTPUTS, "[constructor]output") uint32_t hp_host_open(const char *name, size_t size);
HP_IMPORT(OUTPUTS, "[method]output.write") void hp_host_write(uint32_t handle, const void *data, size_t size);
HP_IMPORT(OUTPUTS, "[method]output.write-preamble")
void hp_host_write_preamble(uint32_t handle, const void *data, size_t size);
HP_IMPORT(OUTPUTS, "[method]output.flush") void hp_host_flush(uint32_t handle);

// The writer comes first, so that a pointer to it is one to the stream.
typedef struct {
    WriterStruct writer;
    uint32_t handle;
} Stream;

static long write_record(WriterStruct *writer, const void *data, size_t size) {
    hp_host_write(((Stream *)writer)->handle, data, size);
    return (long)size;
}

static bool flush_records(WriterStruct *writer) {
    hp_host_flush(((Stream *)writer)->handle);
    return true;
}

WriterStruct *hp_open_stream(const char *name) {
    HpText text = hp_utf8_copy(name);
    Stream *stream = hp_reallocate(NULL, sizeof *stream);
    *stream = (Stream){{write_record, flush_records}, hp_host_open(text.data, text.size)};
    free(text.data);
    return &stream->writer;
}

void hp_write_preamble(WriterStruct *writer, const void *data, size_t size) {
    hp_host_write_preamble(((Stream *)writer)->handle, data, size);
}
