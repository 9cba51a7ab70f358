// hiprofiler:plugin/host, and the reason for a failure.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define HOST "plugin/host@1.0.0"

typedef struct {
    HpText kernel_release, architecture;
    uint32_t page_size, ticks_per_second;
    HpClocks clock_resolutions;
    uint32_t sample_interval_ms;
} HostContext;

HP_IMPORT(HOST, "log") void hp_host_log(HpLevel level, const char *text, size_t size);
HP_IMPORT(HOST, "count-loss")
void hp_host_count_loss(const char *cause, size_t cause_size, const char *unit, size_t unit_size, uint64_t count);
HP_IMPORT(HOST, "now") void hp_host_now(HpClocks *clocks);
HP_IMPORT(HOST, "get-context") void hp_host_get_context(HostContext *context);

static char last_error[HP_MAX_TEXT];

static size_t format_text(char text[HP_MAX_TEXT], const char *format, va_list arguments) {
    text[0] = '\0';
    vsnprintf(text, HP_MAX_TEXT, format, arguments);
    size_t size = strlen(text);
    hp_make_utf8(text, size);
    return size;
}

int hp_fail(const char *format, ...) {
    // Not straight into last_error, which may be one of the arguments.
    char text[HP_MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    memcpy(last_error, text, format_text(text, format, arguments) + 1);
    va_end(arguments);
    return -1;
}

const char *hp_error(void) {
    return last_error;
}

HpText hp_take_error(void) {
    static char taken[HP_MAX_TEXT];
    strcpy(taken, last_error);
    last_error[0] = '\0';
    return (HpText){taken, strlen(taken)};
}

void hp_log(HpLevel level, const char *format, ...) {
    char line[HP_MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    hp_host_log(level, line, format_text(line, format, arguments));
    va_end(arguments);
}

void hp_count_loss(const char *cause, const char *unit, uint64_t count) {
    HpText cause_text = hp_utf8_copy(cause), unit_text = hp_utf8_copy(unit);
    hp_host_count_loss(cause_text.data, cause_text.size, unit_text.data, unit_text.size, count);
    free(cause_text.data);
    free(unit_text.data);
}

HpClocks hp_now(void) {
    HpClocks clocks;
    hp_host_now(&clocks);
    return clocks;
}

const HpContext *hp_context(void) {
    static HpContext context;
    if (context.kernel_release == NULL) {
        HostContext host;
        hp_host_get_context(&host);
        context = (HpContext){
            .kernel_release = hp_terminate(host.kernel_release),
            .architecture = hp_terminate(host.architecture),
            .page_size = host.page_size,
            .ticks_per_second = host.ticks_per_second,
            .clock_resolutions = host.clock_resolutions,
            .sample_interval_ms = host.sample_interval_ms,
        };
    }
    return &context;
}
