// hiprofiler:plugin/host, and the reason for a failure.

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "internal.h"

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

void hp_clear_error(void) {
    last_error[0] = '\0';
}

int hp_refused(const hp_types_error_t *error) {
    // In the order of the WIT's error-kind.
    static const int numbers[] = {ENOENT, EACCES, ENOTSUP, EINVAL, EFBIG, EIO};
    hp_fail("%s", (const char *)error->message.ptr);
    errno = numbers[error->kind];
    return -1;
}

void hp_log(HpLevel level, const char *format, ...) {
    char line[HP_MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    hp_host_log(level, &(hp_string_t){(uint8_t *)line, format_text(line, format, arguments)});
    va_end(arguments);
}

void hp_count_loss(const char *cause, const char *unit, uint64_t count) {
    HpAnswer *mark = hp_mark_answers();
    hp_string_t cause_text = hp_string(cause), unit_text = hp_string(unit);
    hp_host_count_loss(&cause_text, &unit_text, count);
    hp_free_answers(mark);
}

static HpClocks clocks_of(hp_host_clocks_t of) {
    return (HpClocks){of.boot, of.real, of.real_coarse, of.monotonic, of.monotonic_coarse, of.monotonic_raw};
}

HpClocks hp_now(void) {
    hp_host_clocks_t clocks;
    hp_host_now(&clocks);
    return clocks_of(clocks);
}

const HpContext *hp_context(void) {
    static HpContext context;
    if (context.kernel_release == NULL) {
        hp_host_context_t host;
        hp_host_get_context(&host);
        context = (HpContext){
            .kernel_release = hp_copy(host.kernel_release.ptr, host.kernel_release.len),
            .architecture = hp_copy(host.architecture.ptr, host.architecture.len),
            .page_size = host.page_size,
            .ticks_per_second = host.ticks_per_second,
            .clock_resolutions = clocks_of(host.clock_resolutions),
            .sample_interval_ms = host.sample_interval_ms,
        };
    }
    return &context;
}
