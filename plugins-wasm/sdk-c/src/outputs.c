// hiprofiler:plugin/outputs.

#include "internal.h"

// The writer comes first, so that a pointer to it is one to the stream.
typedef struct {
    WriterStruct writer;
    hp_outputs_borrow_output_t output;
} Stream;

static long write_record(WriterStruct *writer, const void *data, size_t size) {
    hp_outputs_method_output_write(((Stream *)writer)->output, &(hp_list_u8_t){(uint8_t *)data, size});
    return (long)size;
}

static bool flush_records(WriterStruct *writer) {
    hp_outputs_method_output_flush(((Stream *)writer)->output);
    return true;
}

WriterStruct *hp_open_stream(const char *name) {
    hp_string_t text = hp_string(name);
    Stream *stream = hp_reallocate(NULL, sizeof *stream);
    *stream = (Stream){{write_record, flush_records}, hp_outputs_borrow_output(hp_outputs_constructor_output(&text))};
    return &stream->writer;
}

void hp_write_preamble(WriterStruct *writer, const void *data, size_t size) {
    hp_outputs_method_output_write_preamble(((Stream *)writer)->output, &(hp_list_u8_t){(uint8_t *)data, size});
}
