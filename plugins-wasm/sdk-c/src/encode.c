// The protobuf wire format, written. WebAssembly is little-endian, as that format is.

#include <string.h>

#include "internal.h"
#include "wire.h"

HpEncoder hp_encoder(uint8_t *buffer, size_t capacity) {
    return (HpEncoder){.data = buffer, .capacity = capacity};
}

static void append(HpEncoder *encoder, const void *data, size_t size) {
    encoder->overflowed |= size > encoder->capacity - encoder->size;
    if (!encoder->overflowed && size > 0) {
        memcpy(encoder->data + encoder->size, data, size);
        encoder->size += size;
    }
}

static size_t to_varint(uint64_t value, uint8_t bytes[MAX_VARINT_SIZE]) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) {
        bytes[size++] = (uint8_t)(value | 0x80);
    }
    bytes[size++] = (uint8_t)value;
    return size;
}

static void append_varint(HpEncoder *encoder, uint64_t value) {
    uint8_t bytes[MAX_VARINT_SIZE];
    append(encoder, bytes, to_varint(value, bytes));
}

static void append_key(HpEncoder *encoder, uint32_t number, WireType type) {
    append_varint(encoder, (uint64_t)number << WIRE_TYPE_BITS | type);
}

void hp_put_uint(HpEncoder *encoder, uint32_t number, uint64_t value) {
    append_key(encoder, number, WIRE_VARINT);
    append_varint(encoder, value);
}

void hp_put_int(HpEncoder *encoder, uint32_t number, int64_t value) {
    hp_put_uint(encoder, number, (uint64_t)value);
}

void hp_put_sint(HpEncoder *encoder, uint32_t number, int64_t value) {
    uint64_t doubled = (uint64_t)value << 1;
    hp_put_uint(encoder, number, value < 0 ? ~doubled : doubled);
}

static void put_fixed(HpEncoder *encoder, uint32_t number, const void *value, size_t size) {
    append_key(encoder, number, size == sizeof(uint32_t) ? WIRE_FIXED32 : WIRE_FIXED64);
    append(encoder, value, size);
}

void hp_put_fixed32(HpEncoder *encoder, uint32_t number, uint32_t value) {
    put_fixed(encoder, number, &value, sizeof value);
}

void hp_put_fixed64(HpEncoder *encoder, uint32_t number, uint64_t value) {
    put_fixed(encoder, number, &value, sizeof value);
}

void hp_put_float(HpEncoder *encoder, uint32_t number, float value) {
    put_fixed(encoder, number, &value, sizeof value);
}

void hp_put_double(HpEncoder *encoder, uint32_t number, double value) {
    put_fixed(encoder, number, &value, sizeof value);
}

void hp_put_bytes(HpEncoder *encoder, uint32_t number, const void *data, size_t size) {
    append_key(encoder, number, WIRE_SIZED);
    append_varint(encoder, size);
    append(encoder, data, size);
}

void hp_put_string(HpEncoder *encoder, uint32_t number, const char *text) {
    size_t size = strlen(text);
    hp_put_bytes(encoder, number, text, size);
    if (!encoder->overflowed) {
        hp_make_utf8((char *)encoder->data + encoder->size - size, size);
    }
}

size_t hp_begin_message(HpEncoder *encoder, uint32_t number) {
    append_key(encoder, number, WIRE_SIZED);
    return encoder->size;
}

// The size goes before the fields, and how many bytes it takes is known only now.
void hp_end_message(HpEncoder *encoder, size_t beginning) {
    uint8_t prefix[MAX_VARINT_SIZE];
    size_t size = encoder->size - beginning, prefix_size = to_varint(size, prefix);
    append(encoder, prefix, prefix_size);
    if (!encoder->overflowed) {
        memmove(encoder->data + beginning + prefix_size, encoder->data + beginning, size);
        memcpy(encoder->data + beginning, prefix, prefix_size);
    }
}

int hp_finish(const HpEncoder *encoder) {
    if (encoder->overflowed) {
        return hp_fail("a record does not fit its buffer of %zu bytes: raise resultBufferSizeHint", encoder->capacity);
    }
    return (int)encoder->size;
}
