// Write a hiprofiler plugin in C: define g_pluginModule, as a plugin of OpenHarmony's profiler does.
//
// A plugin has one thread, and of the C library what needs no operating system: memory, strings, numbers, sorting.
// printf goes to the plugin's log, and time and clock_gettime work. Read files with hp_read_file.

#ifndef HIPROFILER_H
#define HIPROFILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hiprofiler_protobuf.h"

#define HP_PRINTF(text, first) __attribute__((format(printf, text, first)))

// Pushes records to one stream. A record is one encoded message of the stream's type.
typedef struct WriterStruct WriterStruct;
struct WriterStruct {
    // Writes one record, and returns its size. Going over a limit stops the plugin, so this never returns less.
    long (*write)(WriterStruct *writer, const void *data, size_t size);
    // Hands what was written to the daemon now. That also happens when a callback returns.
    bool (*flush)(WriterStruct *writer);
};

// Any of these may be NULL. One that returns a negative number ends the plugin's part in the capture, with
// hp_error() as the reason.
typedef struct {
    // Begins the capture. The config is an encoded message, and stays valid until the capture ends.
    int (*onPluginSessionStart)(const uint8_t *configData, uint32_t configSize);
    // Called at each sample interval. Returns the size of the record that it put in the buffer, or 0 for none.
    int (*onPluginReportResult)(uint8_t *bufferData, uint32_t bufferSize);
    // Ends the capture.
    int (*onPluginSessionStop)(void);
    // Called before the start with the writer of the main stream, which stays valid.
    int (*onRegisterWriterStruct)(WriterStruct *writer);
} PluginModuleCallbacks;

typedef struct {
    PluginModuleCallbacks *callbacks;
    // For the reader of the code. Records get the name in plugin.toml.
    const char *name;
    // The size of the buffer that onPluginReportResult gets. 0 means 64 KiB.
    uint32_t resultBufferSizeHint;
} PluginModuleStruct;

extern PluginModuleStruct g_pluginModule;

// --- Failures and the log

// Sets hp_error(), and returns -1: `return hp_fail("no counter is named %s", name);`
int hp_fail(const char *format, ...) HP_PRINTF(1, 2);

// The last failure in this callback, from hp_fail or from a function below. Empty if there was none.
const char *hp_error(void);

typedef enum { HP_DEBUG, HP_INFO, HP_WARNING, HP_ERROR } HpLevel;

// Adds a line to the plugin's receipt. The user also sees warnings and errors.
void hp_log(HpLevel level, const char *format, ...) HP_PRINTF(2, 3);

// Counts data that will be missing from the trace. The cause is a short phrase, and the unit a plural noun.
void hp_count_loss(const char *cause, const char *unit, uint64_t count);

// --- Streams

// Opens a stream from the manifest's [streams] table for the rest of the capture. Any other name stops the plugin.
WriterStruct *hp_open_stream(const char *name);

// Writes a record that every split file and snapshot repeats, and that is never dropped.
void hp_write_preamble(WriterStruct *writer, const void *data, size_t size);

// For a plugin whose records refer to earlier ones. The function must write whatever is held back, and later records
// must decode without those before it, the preamble apart. It fails as a callback does.
void hp_on_checkpoint(int (*checkpoint)(void));

// --- Clocks and the machine

// The kernel's clocks, in nanoseconds. Traces are in boot time.
typedef struct {
    uint64_t boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw;
} HpClocks;

// Reads every clock at one moment.
HpClocks hp_now(void);

typedef struct {
    const char *kernel_release; // as `uname -r` prints it
    const char *architecture;   // as `uname -m` prints it
    uint32_t page_size;
    uint32_t ticks_per_second; // the unit of the times in /proc
    HpClocks clock_resolutions;
    uint32_t sample_interval_ms; // 0 means that there is none
} HpContext;

// Facts that hold for the whole capture.
const HpContext *hp_context(void);

// --- /proc and /sys. Name each file in the manifest's `files`: reading any other stops the plugin.
// A failure returns NULL, and sets hp_error() and errno: ENOENT, EACCES, ENOTSUP, EINVAL, EFBIG or EIO.

// Reads a whole file, and adds a NUL that *size does not count. size may be NULL. The caller frees the result.
char *hp_read_file(const char *path, size_t *size);

// The sorted names in a folder that are, or lead to, files that the plugin may read, and then NULL.
char **hp_list_folder(const char *path);

// Frees the result of hp_list_folder.
void hp_free_names(char **names);

#endif
