// Shows which interrupts each CPU serves: a storm, or a network card whose queues all land on one CPU.
//
// /proc/interrupts and /proc/softirqs are tables with a column for each CPU:
//
//            CPU0       CPU1
//   36:         0     131483  PCI-MSIX-0000:00:02.0    1-edge      virtio1-req.0
//  LOC:    330663     336134  Local timer interrupts
//  ERR:         0

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hiprofiler.h"
#include "messages.h"

#define MAX_CPUS 8192 // the most that Linux can be built for
#define MAX_WANTED 64
#define MAX_NAME 128
#define BUFFER_SIZE (1u << 20)

typedef struct {
    size_t columns;
    uint32_t cpus[MAX_CPUS]; // an offline CPU has no column in /proc/interrupts
} Header;

typedef struct {
    char name[MAX_NAME];
    uint64_t counts[MAX_CPUS];
} Row;

static char *wanted[MAX_WANTED];
static size_t wanted_count;

static void parse_header(char *line, Header *header) {
    header->columns = 0;
    while (header->columns < MAX_CPUS && (line = strstr(line, "CPU")) != NULL) {
        header->cpus[header->columns++] = strtoul(line + strlen("CPU"), &line, 10);
    }
}

// False for a source that has never fired, and for a row such as ERR, whose one count belongs to no CPU.
static bool parse_row(char *line, size_t columns, Row *row) {
    char *label = line + strspn(line, " "), *rest = strchr(label, ':');
    if (rest == NULL) {
        return false;
    }
    *rest++ = '\0';
    bool has_fired = false;
    for (size_t column = 0; column < columns; column++) {
        char *start = rest;
        row->counts[column] = strtoull(start, &rest, 10);
        if (rest == start) {
            return false;
        }
        has_fired |= row->counts[column] != 0;
    }
    // After a number come the controller and the trigger, and then, after two spaces or more, the devices.
    for (char *gap; isdigit((unsigned char)label[0]) && (gap = strstr(rest, "  ")) != NULL;) {
        rest = gap + 1;
    }
    rest += strspn(rest, " ");
    snprintf(row->name, sizeof row->name, "%s%s%s", label, rest[0] != '\0' ? " " : "", rest);
    return has_fired;
}

static bool is_wanted(const char *name) {
    for (size_t i = 0; i < wanted_count; i++) {
        if (strstr(name, wanted[i]) != NULL) {
            return true;
        }
    }
    return wanted_count == 0;
}

static void put_source(HpEncoder *encoder, const Header *header, const Row *row, bool is_softirq) {
    size_t source = hp_begin_message(encoder, REPORT_SOURCES);
    hp_put_string(encoder, SOURCE_NAME, row->name);
    hp_put_uint(encoder, SOURCE_IS_SOFTIRQ, is_softirq);
    for (size_t column = 0; column < header->columns; column++) {
        if (row->counts[column] != 0) {
            size_t cpu = hp_begin_message(encoder, SOURCE_CPUS);
            hp_put_uint(encoder, CPU_CPU, header->cpus[column]);
            hp_put_uint(encoder, CPU_COUNT, row->counts[column]);
            hp_end_message(encoder, cpu);
        }
    }
    hp_end_message(encoder, source);
}

static bool put_table(HpEncoder *encoder, const char *path, bool is_softirq) {
    static Header header;
    static Row row;
    char *text = hp_read_file(path, NULL);
    if (text == NULL) {
        return false;
    }
    for (char *line = strtok(text, "\n"); line != NULL; line = strtok(NULL, "\n")) {
        if (line == text) {
            parse_header(line, &header);
        } else if (parse_row(line, header.columns, &row) && is_wanted(row.name)) {
            put_source(encoder, &header, &row, is_softirq);
        }
    }
    free(text);
    return true;
}

static int start(const uint8_t *config, uint32_t size) {
    HpDecoder decoder = hp_decoder(config, size);
    for (HpField field; hp_next_field(&decoder, &field);) {
        if (field.number == CONFIG_NAMES) {
            if (wanted_count == MAX_WANTED) {
                return hp_fail("the config has more than %d names: use shorter parts of them", MAX_WANTED);
            }
            wanted[wanted_count++] = hp_as_string(&field);
        }
    }
    return decoder.failed ? hp_fail("the config does not fit the plugin's schema") : 0;
}

static int report(uint8_t *buffer, uint32_t size) {
    HpEncoder encoder = hp_encoder(buffer, size);
    if (!put_table(&encoder, "/proc/interrupts", false) || !put_table(&encoder, "/proc/softirqs", true)) {
        return -1;
    }
    return hp_finish(&encoder);
}

static PluginModuleCallbacks callbacks = {.onPluginSessionStart = start, .onPluginReportResult = report};

PluginModuleStruct g_pluginModule = {&callbacks, "interrupts", BUFFER_SIZE};
