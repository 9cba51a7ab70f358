// The protobuf wire format, read. Groups, which only proto2 has, count as a failure.

#include <string.h>

#include "internal.h"
#include "wire.h"

HpDecoder hp_decoder(const uint8_t *data, size_t size) {
    return (HpDecoder){.data = data, .size = size};
}

// NULL if that many bytes are not left.
static const uint8_t *take(HpDecoder *decoder, uint64_t size) {
    decoder->failed |= size > decoder->size;
    if (decoder->failed) {
        return NULL;
    }
    decoder->data += size;
    decoder->size -= size;
    return decoder->data - size;
}

static uint64_t take_varint(HpDecoder *decoder) {
    uint64_t value = 0;
    const uint8_t *byte;
    for (unsigned i = 0; i < MAX_VARINT_SIZE && (byte = take(decoder, 1)) != NULL; i++) {
        value |= (uint64_t)(*byte & 0x7f) << (7 * i);
        if (*byte < 0x80) {
            return value;
        }
    }
    decoder->failed = true;
    return 0;
}

static bool take_value(HpDecoder *decoder, unsigned type, HpField *field) {
    *field = (HpField){0};
    if (type == WIRE_VARINT) {
        field->value = take_varint(decoder);
    } else if (type == WIRE_FIXED32 || type == WIRE_FIXED64) {
        size_t size = type == WIRE_FIXED32 ? sizeof(uint32_t) : sizeof(uint64_t);
        const uint8_t *bytes = take(decoder, size);
        if (bytes != NULL) {
            memcpy(&field->value, bytes, size);
        }
    } else if (type == WIRE_SIZED) {
        uint64_t size = take_varint(decoder);
        field->data = take(decoder, size);
        field->size = field->data != NULL ? (size_t)size : 0;
    } else {
        decoder->failed = true;
    }
    return !decoder->failed;
}

bool hp_next_field(HpDecoder *decoder, HpField *field) {
    if (decoder->size == 0) {
        return false;
    }
    uint64_t key = take_varint(decoder);
    decoder->failed |= key >> WIRE_TYPE_BITS == 0 || key > UINT32_MAX;
    take_value(decoder, key % (1 << WIRE_TYPE_BITS), field);
    field->number = (uint32_t)(key >> WIRE_TYPE_BITS);
    return !decoder->failed;
}

bool hp_next_varint(HpDecoder *decoder, HpField *item) {
    return decoder->size > 0 && take_value(decoder, WIRE_VARINT, item);
}

bool hp_next_fixed32(HpDecoder *decoder, HpField *item) {
    return decoder->size > 0 && take_value(decoder, WIRE_FIXED32, item);
}

bool hp_next_fixed64(HpDecoder *decoder, HpField *item) {
    return decoder->size > 0 && take_value(decoder, WIRE_FIXED64, item);
}

int64_t hp_as_sint(const HpField *field) {
    return (int64_t)(field->value & 1 ? ~(field->value >> 1) : field->value >> 1);
}

float hp_as_float(const HpField *field) {
    float value;
    memcpy(&value, &field->value, sizeof value);
    return value;
}

double hp_as_double(const HpField *field) {
    double value;
    memcpy(&value, &field->value, sizeof value);
    return value;
}

char *hp_as_string(const HpField *field) {
    return hp_copy(field->data, field->size);
}
