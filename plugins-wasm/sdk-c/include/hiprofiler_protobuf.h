// Encodes and decodes protobuf messages field by field. `messages.h` names the field numbers of the plugin's schema.

#ifndef HIPROFILER_PROTOBUF_H
#define HIPROFILER_PROTOBUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// --- Encoding. For a repeated field, put each value in turn.

typedef struct {
    uint8_t *data;
    size_t capacity;
    size_t size;
    bool overflowed; // a field did not fit, and hp_finish will say so
} HpEncoder;

HpEncoder hp_encoder(uint8_t *buffer, size_t capacity);

void hp_put_uint(HpEncoder *encoder, uint32_t number, uint64_t value); // uint32, uint64, bool
void hp_put_int(HpEncoder *encoder, uint32_t number, int64_t value);   // int32, int64, enum
void hp_put_sint(HpEncoder *encoder, uint32_t number, int64_t value);  // sint32, sint64
void hp_put_fixed32(HpEncoder *encoder, uint32_t number, uint32_t value);
void hp_put_fixed64(HpEncoder *encoder, uint32_t number, uint64_t value);
void hp_put_float(HpEncoder *encoder, uint32_t number, float value);
void hp_put_double(HpEncoder *encoder, uint32_t number, double value);
void hp_put_bytes(HpEncoder *encoder, uint32_t number, const void *data, size_t size);
// A string must be UTF-8, which a thread's name need not be, so other bytes become '?'.
void hp_put_string(HpEncoder *encoder, uint32_t number, const char *text);

// The fields that are put between these two form a nested message. Give hp_end_message what its beginning returned.
size_t hp_begin_message(HpEncoder *encoder, uint32_t number);
void hp_end_message(HpEncoder *encoder, size_t beginning);

// The size of the message, or the result of hp_fail if it did not fit. onPluginReportResult can return either.
int hp_finish(const HpEncoder *encoder);

// --- Decoding. A field that holds its default is absent.

typedef struct {
    const uint8_t *data;
    size_t size;
    bool failed; // the bytes are not a message
} HpDecoder;

typedef struct {
    uint32_t number;
    uint64_t value;      // the bits of a number: cast them to its integer type, or use hp_as_*
    const uint8_t *data; // a string, bytes, a nested message or a packed list, with no NUL at its end; else NULL
    size_t size;
} HpField;

// For a nested message or a packed list, make another from the field's data and size.
HpDecoder hp_decoder(const uint8_t *data, size_t size);

// False at the end, and on failure.
bool hp_next_field(HpDecoder *decoder, HpField *field);

// Each reads one value of a packed list, which is how proto3 encodes repeated numbers, into item->value.
bool hp_next_varint(HpDecoder *decoder, HpField *item);  // int, uint, sint, bool, enum
bool hp_next_fixed32(HpDecoder *decoder, HpField *item); // also float
bool hp_next_fixed64(HpDecoder *decoder, HpField *item); // also double

int64_t hp_as_sint(const HpField *field);
float hp_as_float(const HpField *field);
double hp_as_double(const HpField *field);
// A copy with a NUL at its end, which the caller frees.
char *hp_as_string(const HpField *field);

#endif
