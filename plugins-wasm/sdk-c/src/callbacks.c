// Joins g_pluginModule to hiprofiler:plugin/callbacks. The bindings free what these functions return.

#include <string.h>

#include "internal.h"

#define DEFAULT_BUFFER_SIZE (64u << 10)

void (*hp_flush_stacks)(bool ends_segment);
static int (*on_checkpoint)(void), (*on_probe)(void);
static uint8_t *buffer;
static uint32_t buffer_size;

void hp_on_checkpoint(int (*checkpoint)(void)) {
    on_checkpoint = checkpoint;
}

void hp_on_probe(int (*read)(void)) {
    on_probe = read;
}

// Ends a callback, and says whether it succeeded.
static bool finish(const char *callback, int status, bool ends_segment, hp_string_t *error) {
    if (hp_flush_stacks != NULL) {
        hp_flush_stacks(ends_segment);
    }
    hp_flush_stdio();
    hp_free_answers(NULL);
    if (status < 0) {
        if (hp_error()[0] == '\0') {
            hp_fail("%s returned %d", callback, status);
        }
        *error = (hp_string_t){(uint8_t *)hp_copy(hp_error(), strlen(hp_error())), strlen(hp_error())};
    }
    hp_clear_error();
    return status >= 0;
}

bool exports_hp_callbacks_start(hp_list_u8_t *config, hp_string_t *error) {
    const PluginModuleCallbacks *callbacks = g_pluginModule.callbacks;
    if (callbacks == NULL) {
        return finish("start", hp_fail("g_pluginModule.callbacks is NULL"), false, error);
    }
    buffer_size = g_pluginModule.resultBufferSizeHint ? g_pluginModule.resultBufferSizeHint : DEFAULT_BUFFER_SIZE;
    buffer = hp_reallocate(NULL, buffer_size);

    int status = callbacks->onRegisterWriterStruct ? callbacks->onRegisterWriterStruct(hp_open_stream("")) : 0;
    if (status < 0) {
        return finish("onRegisterWriterStruct", status, false, error);
    }
    if (callbacks->onPluginSessionStart) {
        status = callbacks->onPluginSessionStart((uint8_t *)hp_copy(config->ptr, config->len), (uint32_t)config->len);
    }
    return finish("onPluginSessionStart", status, false, error);
}

bool exports_hp_callbacks_report(exports_hp_callbacks_wake_t why, hp_list_u8_t *record, hp_string_t *error) {
    *record = (hp_list_u8_t){0};
    if (why == EXPORTS_HP_CALLBACKS_WAKE_PROBE && on_probe != NULL) {
        return finish("the probe function", on_probe(), false, error);
    }
    const PluginModuleCallbacks *callbacks = g_pluginModule.callbacks;
    int status = callbacks->onPluginReportResult ? callbacks->onPluginReportResult(buffer, buffer_size) : 0;
    if (status > 0 && (uint32_t)status > buffer_size) {
        status = hp_fail("onPluginReportResult returned %d, but its buffer has %u bytes", status, buffer_size);
    } else if (status > 0) {
        *record = (hp_list_u8_t){(uint8_t *)hp_copy(buffer, (size_t)status), (size_t)status};
    }
    return finish("onPluginReportResult", status, false, error);
}

bool exports_hp_callbacks_checkpoint(hp_string_t *error) {
    return finish("the checkpoint function", on_checkpoint ? on_checkpoint() : 0, true, error);
}

bool exports_hp_callbacks_stop(hp_string_t *error) {
    int (*stop)(void) = g_pluginModule.callbacks->onPluginSessionStop;
    return finish("onPluginSessionStop", stop ? stop() : 0, true, error);
}
