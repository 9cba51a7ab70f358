// What the SDK's files share.

#ifndef HIPROFILER_INTERNAL_H
#define HIPROFILER_INTERNAL_H

#include "hiprofiler_probes.h"

// The host cuts longer text anyway.
#define HP_MAX_TEXT 4096

// As realloc, but stops the plugin when there is no memory.
void *hp_reallocate(void *old, size_t size);

// A copy with a NUL at its end, which the caller frees.
char *hp_copy(const void *data, size_t size);

// The host's answers are freed when a callback returns. These free the ones since a mark, or with NULL all, at once.
typedef struct HpAnswer HpAnswer;
HpAnswer *hp_mark_answers(void);
void hp_free_answers(HpAnswer *mark);

// Replaces the bytes that are not UTF-8 with '?'. The host stops a plugin that hands it any.
void hp_make_utf8(char *text, size_t size);

// Logs the unfinished lines of stdout and stderr.
void hp_flush_stdio(void);

void hp_clear_error(void);

// Set by the stack writer, so that a plugin without one has none of its code.
extern void (*hp_flush_stacks)(bool ends_segment);

#endif
