// Memory and text as they cross to and from the host.

#include <stdlib.h>
#include <string.h>

#include "internal.h"

void *hp_reallocate(void *old, size_t size) {
    void *memory = realloc(old, size);
    if (memory == NULL) {
        abort();
    }
    return memory;
}

// The host allocates with this. malloc's alignment suits every type, and the spare byte is for hp_terminate.
HP_EXPORT("cabi_realloc")
void *hp_host_reallocate(void *old, size_t old_size, size_t alignment, size_t size) {
    (void)alignment;
    return hp_reallocate(old_size == 0 ? NULL : old, size + 1);
}

char *hp_terminate(HpText text) {
    text.data[text.size] = '\0';
    return text.data;
}

// The size of the character at the start of the bytes, or 0 if none is there.
static size_t character_size(const unsigned char *bytes, size_t available) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || size > available) {
        return 0;
    }
    uint32_t code = bytes[0] & (0x7fu >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= smallest[size] && code <= 0x10ffff && !is_surrogate ? size : 0;
}

void hp_make_utf8(char *text, size_t size) {
    for (size_t at = 0, step; at < size; at += step) {
        step = character_size((const unsigned char *)text + at, size - at);
        if (step == 0) {
            text[at] = '?';
            step = 1;
        }
    }
}

HpText hp_utf8_copy(const char *text) {
    size_t size = strlen(text);
    HpText copy = {memcpy(hp_reallocate(NULL, size + 1), text, size + 1), size};
    hp_make_utf8(copy.data, size);
    return copy;
}
