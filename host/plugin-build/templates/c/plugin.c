// Reports the load average.

#include <stdio.h>
#include <stdlib.h>

#include "hiprofiler.h"
#include "messages.h" // the field numbers, which each build writes from proto/messages.proto

static double min_load;

static int start(const uint8_t *config, uint32_t size) {
    HpDecoder decoder = hp_decoder(config, size);
    for (HpField field; hp_next_field(&decoder, &field);) {
        if (field.number == CONFIG_MIN_LOAD) {
            min_load = hp_as_double(&field);
        }
    }
    if (decoder.failed) {
        return hp_fail("the config does not fit the plugin's schema");
    }
    hp_log(HP_INFO, "reporting loads of %g and more", min_load);
    return 0;
}

static int report(uint8_t *buffer, uint32_t size) {
    char *text = hp_read_file("/proc/loadavg", NULL);
    if (text == NULL) {
        return -1; // the reason is already in hp_error()
    }
    double load;
    unsigned threads;
    int found = sscanf(text, "%lf %*f %*f %*u/%u", &load, &threads);
    free(text);
    if (found != 2) {
        return hp_fail("/proc/loadavg is in an unknown form");
    }
    if (load < min_load) {
        return 0;
    }
    HpEncoder encoder = hp_encoder(buffer, size);
    hp_put_double(&encoder, REPORT_LOAD, load);
    hp_put_uint(&encoder, REPORT_THREADS, threads);
    return hp_finish(&encoder);
}

static int stop(void) {
    return 0;
}

static PluginModuleCallbacks callbacks = {
    .onPluginSessionStart = start,
    .onPluginReportResult = report,
    .onPluginSessionStop = stop,
};

PluginModuleStruct g_pluginModule = {&callbacks, "@NAME@", 4096};
