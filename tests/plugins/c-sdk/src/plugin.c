// Uses every function of the C SDK, so that tests can compare the results with what they know.

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "hiprofiler.h"
#include "messages.h"

#define NO_SUCH_PROCESS "/proc/99999999/comm"

static HpField values;
static uint64_t fault;
static WriterStruct *main_stream, *facts;
static uint8_t scratch[1024];

static void repeat(HpDecoder from, HpEncoder *to) {
    for (HpField field, item; hp_next_field(&from, &field);) {
        HpDecoder inside = hp_decoder(field.data, field.size);
        if (field.number == VALUES_UNSIGNED_NUMBER) {
            hp_put_uint(to, field.number, field.value);
        } else if (field.number == VALUES_NUMBER) {
            hp_put_int(to, field.number, (int32_t)field.value);
        } else if (field.number == VALUES_ZIGZAG) {
            hp_put_sint(to, field.number, hp_as_sint(&field));
        } else if (field.number == VALUES_SINGLE) {
            hp_put_float(to, field.number, hp_as_float(&field));
        } else if (field.number == VALUES_REAL) {
            hp_put_double(to, field.number, hp_as_double(&field));
        } else if (field.number == VALUES_TEXT) {
            char *text = hp_as_string(&field);
            hp_put_string(to, field.number, text);
            free(text);
        } else if (field.number == VALUES_INNER) {
            size_t inner = hp_begin_message(to, field.number);
            repeat(inside, to);
            hp_end_message(to, inner);
        }
        while (field.number == VALUES_VARINTS && hp_next_varint(&inside, &item)) {
            hp_put_int(to, field.number, (int64_t)item.value);
        }
        while (field.number == VALUES_NARROW && hp_next_fixed32(&inside, &item)) {
            hp_put_fixed32(to, field.number, (uint32_t)item.value);
        }
        while (field.number == VALUES_WIDE && hp_next_fixed64(&inside, &item)) {
            hp_put_fixed64(to, field.number, item.value);
        }
    }
    assert(!from.failed);
}

static HpEncoder facts_from(const char *from) {
    HpEncoder encoder = hp_encoder(scratch, sizeof scratch);
    hp_put_string(&encoder, FACTS_FROM, from);
    return encoder;
}

static void write_facts(void) {
    HpEncoder encoder = facts_from("context");
    hp_put_string(&encoder, FACTS_TEXTS, hp_context()->kernel_release);
    hp_put_uint(&encoder, FACTS_NUMBERS, hp_context()->sample_interval_ms);
    hp_write_preamble(facts, scratch, encoder.size);

    encoder = facts_from("files");
    size_t size;
    char *type = hp_read_file("/proc/sys/kernel/ostype", &size), **names = hp_list_folder("/proc/sys/kernel");
    hp_put_string(&encoder, FACTS_TEXTS, type);
    for (char **name = names; *name != NULL; name++) {
        hp_put_string(&encoder, FACTS_TEXTS, *name);
    }
    hp_put_uint(&encoder, FACTS_NUMBERS, size);
    hp_put_uint(&encoder, FACTS_NUMBERS, hp_read_file(NO_SUCH_PROCESS, NULL) == NULL && errno == ENOENT);
    free(type);
    hp_free_names(names);
    facts->write(facts, scratch, encoder.size);

    encoder = facts_from("clocks");
    hp_put_uint(&encoder, FACTS_NUMBERS, hp_now().real / 1000000000);
    hp_put_uint(&encoder, FACTS_NUMBERS, (uint64_t)time(NULL));
    facts->write(facts, scratch, encoder.size);

    // A cut character, an overlong one and a surrogate, between whole ones.
    encoder = facts_from("é\xe6\xb8 \xc0\x80 \xed\xa0\x80 😀");
    facts->write(facts, scratch, encoder.size);
    facts->flush(facts);
}

static bool decodes(const char *bytes, size_t size) {
    HpDecoder decoder = hp_decoder((const uint8_t *)bytes, size);
    for (HpField field; hp_next_field(&decoder, &field);) {
    }
    return !decoder.failed;
}

static int checkpoint(void) {
    hp_log(HP_DEBUG, "checkpoint");
    hp_count_loss("a test", "things", 3);
    return 0;
}

static int register_writer(WriterStruct *writer) {
    main_stream = writer;
    return 0;
}

static int start(const uint8_t *config, uint32_t size) {
    HpDecoder decoder = hp_decoder(config, size);
    for (HpField field; hp_next_field(&decoder, &field);) {
        if (field.number == CONFIG_VALUES) {
            values = field;
        } else if (field.number == CONFIG_FAULT) {
            fault = field.value;
        }
    }
    assert(decodes("\x0a\x01x", 3) && !decodes("\x0a\x02x", 3) && !decodes("\x08\x80", 2) && !decodes("\x0d\0", 2));
    facts = hp_open_stream("facts");
    hp_on_checkpoint(checkpoint);
    write_facts();
    printf("one %d\ntwo, unfinished", 1);
    hp_log(HP_WARNING, "not UTF-8: %s", "\xff");
    return 0;
}

static int report(uint8_t *buffer, uint32_t size) {
    HpEncoder encoder = hp_encoder(buffer, fault == CONFIG_FAULT_OVERFLOW ? 1 : size);
    assert(fault != CONFIG_FAULT_ASSERT);
    switch (fault) {
    case CONFIG_FAULT_EXIT:
        exit(3);
    case CONFIG_FAULT_SILENT:
        return -7;
    case CONFIG_FAULT_MISSING_FILE:
        return hp_read_file(NO_SUCH_PROCESS, NULL) == NULL ? hp_fail("no name: %s", hp_error()) : 0;
    case CONFIG_FAULT_WRONG_FIELD:
        hp_put_uint(&encoder, 99, 1);
        break;
    case CONFIG_FAULT_WRONG_TYPE:
        hp_put_uint(&encoder, VALUES_TEXT, 1);
        break;
    }
    repeat(hp_decoder(values.data, values.size), &encoder);
    return hp_finish(&encoder);
}

static int stop(void) {
    HpEncoder encoder = hp_encoder(scratch, sizeof scratch);
    hp_put_string(&encoder, VALUES_TEXT, "stopped");
    return main_stream->write(main_stream, scratch, encoder.size) == (long)encoder.size ? 0 : -1;
}

static PluginModuleCallbacks callbacks = {start, report, stop, register_writer};

PluginModuleStruct g_pluginModule = {&callbacks, "c-sdk", 0};
