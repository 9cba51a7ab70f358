// What the SDK's files share. They speak the component model's canonical ABI for the packages in wit/: on wasm32, a
// C struct with the members of a WIT record has that record's layout.

#ifndef HIPROFILER_INTERNAL_H
#define HIPROFILER_INTERNAL_H

#include "hiprofiler.h"

// Other compilers can still check the code.
#ifdef __wasm__
#define HP_IMPORT(interface, name) __attribute__((import_module("hiprofiler:" interface), import_name(name)))
#define HP_EXPORT(name) __attribute__((export_name(name)))
#else
#define HP_IMPORT(interface, name)
#define HP_EXPORT(name)
#endif

// The host cuts longer text anyway.
#define HP_MAX_TEXT 4096

// A string or a list of bytes.
typedef struct {
    char *data;
    size_t size;
} HpText;

// As realloc, but stops the plugin when there is no memory.
void *hp_reallocate(void *old, size_t size);

// Makes what the host sent a C string, which the caller frees.
char *hp_terminate(HpText text);

// Replaces the bytes that are not UTF-8 with '?'. The host stops a plugin that hands it any.
void hp_make_utf8(char *text, size_t size);

// A copy that is UTF-8. The caller frees its data.
HpText hp_utf8_copy(const char *text);

// Logs the unfinished lines of stdout and stderr.
void hp_flush_stdio(void);

// Returns hp_error(), and clears it.
HpText hp_take_error(void);

#endif
