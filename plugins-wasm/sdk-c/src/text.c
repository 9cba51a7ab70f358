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

char *hp_copy(const void *data, size_t size) {
    char *copy = hp_reallocate(NULL, size + 1);
    copy[size] = '\0';
    return size > 0 ? memcpy(copy, data, size) : copy;
}

struct HpAnswer {
    HpAnswer *earlier;
    _Alignas(uint64_t) char bytes[];
};

static HpAnswer *latest;

// The host allocates with this. The spare byte makes each of its strings a C string.
#ifdef __wasm__
__attribute__((export_name("cabi_realloc")))
#endif
void *cabi_realloc(void *old, size_t old_size, size_t alignment, size_t size) {
    (void)alignment;
    HpAnswer *answer = hp_reallocate(NULL, sizeof *answer + size + 1);
    answer->earlier = latest;
    answer->bytes[size] = '\0';
    latest = answer;
    return old_size > 0 ? memcpy(answer->bytes, old, old_size < size ? old_size : size) : answer->bytes;
}

HpAnswer *hp_mark_answers(void) {
    return latest;
}

void hp_free_answers(HpAnswer *mark) {
    for (HpAnswer *answer; latest != mark; free(answer)) {
        answer = latest;
        latest = answer->earlier;
    }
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

hp_string_t hp_string(const char *text) {
    size_t size = strlen(text);
    char *copy = memcpy(cabi_realloc(NULL, 0, 1, size), text, size);
    hp_make_utf8(copy, size);
    return (hp_string_t){(uint8_t *)copy, size};
}
