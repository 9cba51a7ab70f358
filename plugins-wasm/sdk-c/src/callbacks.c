// Joins g_pluginModule to hiprofiler:plugin/callbacks.

#include "internal.h"

#define CALLBACK(name) HP_EXPORT("hiprofiler:plugin/callbacks@1.0.0#" name)
#define DEFAULT_BUFFER_SIZE (64u << 10)

// result<_, string> and result<list<u8>, string>.
typedef struct {
    bool failed;
    HpText bytes;
} Result;

static int (*on_checkpoint)(void);
static uint8_t *buffer;
static uint32_t buffer_size;

void hp_on_checkpoint(int (*checkpoint)(void)) {
    on_checkpoint = checkpoint;
}

// A status that is not negative is the size of the record in the buffer. The host copies what this points to.
static const Result *result_of(const char *callback, int status) {
    static Result result;
    hp_flush_stdio();
    if (status < 0 && hp_error()[0] == '\0') {
        hp_fail("%s returned %d", callback, status);
    }
    HpText error = hp_take_error();
    result = status < 0 ? (Result){true, error} : (Result){false, {(char *)buffer, (size_t)status}};
    return &result;
}

CALLBACK("start") const Result *hp_start(const uint8_t *config, uint32_t size) {
    const PluginModuleCallbacks *callbacks = g_pluginModule.callbacks;
    if (callbacks == NULL) {
        return result_of("start", hp_fail("g_pluginModule.callbacks is NULL"));
    }
    buffer_size = g_pluginModule.resultBufferSizeHint ? g_pluginModule.resultBufferSizeHint : DEFAULT_BUFFER_SIZE;
    buffer = hp_reallocate(NULL, buffer_size);

    int status = callbacks->onRegisterWriterStruct ? callbacks->onRegisterWriterStruct(hp_open_stream("")) : 0;
    if (status < 0) {
        return result_of("onRegisterWriterStruct", status);
    }
    status = callbacks->onPluginSessionStart ? callbacks->onPluginSessionStart(config, size) : 0;
    return result_of("onPluginSessionStart", status);
}

// The C SDK opens no streaming probe, so the reason is always the interval.
CALLBACK("report") const Result *hp_report(uint32_t why) {
    (void)why;
    const PluginModuleCallbacks *callbacks = g_pluginModule.callbacks;
    int status = callbacks->onPluginReportResult ? callbacks->onPluginReportResult(buffer, buffer_size) : 0;
    if (status > 0 && (uint32_t)status > buffer_size) {
        status = hp_fail("onPluginReportResult returned %d, but its buffer has %u bytes", status, buffer_size);
    }
    return result_of("onPluginReportResult", status);
}

CALLBACK("checkpoint") const Result *hp_checkpoint(void) {
    return result_of("the checkpoint function", on_checkpoint ? on_checkpoint() : 0);
}

CALLBACK("stop") const Result *hp_stop(void) {
    const PluginModuleCallbacks *callbacks = g_pluginModule.callbacks;
    return result_of("onPluginSessionStop", callbacks->onPluginSessionStop ? callbacks->onPluginSessionStop() : 0);
}
