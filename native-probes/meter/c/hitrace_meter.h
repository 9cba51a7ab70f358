/* Trace markers for C and C++, under hiTraceMeter's names. Compile hitrace_meter.c into the program.
 *
 * A call whose tag is off costs one memory load. No call blocks, fails or changes errno.
 */
#ifndef HITRACE_METER_H
#define HITRACE_METER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hitrace_tags.h"

#ifdef __cplusplus
#include <string>
extern "C" {
#endif

/* Sets the library up now, which the first marker otherwise does. Call it before entering a sandbox. */
void UpdateTraceLabel(void);

/* Not for direct use, down to IsTagEnabled. */
struct hitrace_switch {
    uint64_t off;          /* the tags known to be off */
    uint64_t until_ns[64]; /* each tag is on until this boot time */
};
extern union hitrace_switch_page hitrace_switch_page;
bool hitrace_is_on(uint64_t tag);
bool hitrace_write(uint64_t tag, char phase, const char *name, size_t most_bytes, int64_t value);
bool hitrace_write_format(uint64_t tag, char phase, int64_t value, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#ifdef __cplusplus
}
#endif

/* The largest page of the architecture, since shared memory is mapped over the switch. */
#if defined(__x86_64__) || defined(__i386__)
#define HITRACE_PAGE_BYTES 4096
#else
#define HITRACE_PAGE_BYTES 65536
#endif

union __attribute__((aligned(HITRACE_PAGE_BYTES))) hitrace_switch_page {
    struct hitrace_switch tags;
    char bytes[HITRACE_PAGE_BYTES];
};

#define HITRACE_INLINE static inline __attribute__((always_inline, unused))

HITRACE_INLINE bool hitrace_may_be_on(uint64_t tag)
{
    return __builtin_expect((~__atomic_load_n(&hitrace_switch_page.tags.off, __ATOMIC_RELAXED) & tag) != 0, 0);
}

/* The tag if the marker was written, and otherwise 0. The name is evaluated only when the tag may be on. */
#define HITRACE_MARK(tag, phase, name, value) \
    (hitrace_may_be_on(tag) && hitrace_write_name(tag, phase, name, value) ? (uint64_t)(tag) : 0)
#define HITRACE_MARK_FORMAT(tag, phase, value, ...) \
    (hitrace_may_be_on(tag) && hitrace_write_format(tag, phase, value, __VA_ARGS__) ? (uint64_t)(tag) : 0)

HITRACE_INLINE bool hitrace_write_name(uint64_t tag, char phase, const char *name, int64_t value)
{
    return hitrace_write(tag, phase, name, SIZE_MAX, value);
}

/* Whether a capture wants this tag, for skipping work that only a marker needs. */
HITRACE_INLINE bool IsTagEnabled(uint64_t tag)
{
    return hitrace_may_be_on(tag) && hitrace_is_on(tag);
}

/* Begins a slice on this thread. */
HITRACE_INLINE void StartTrace(uint64_t tag, const char *name)
{
    (void)HITRACE_MARK(tag, 'B', name, 0);
}

/* Ends this thread's innermost slice. Give the tag that began it. */
HITRACE_INLINE void FinishTrace(uint64_t tag)
{
    (void)HITRACE_MARK(tag, 'E', "", 0);
}

/* Begins a slice that any thread of the process may end, with the same name and id. */
HITRACE_INLINE void StartAsyncTrace(uint64_t tag, const char *name, int64_t id)
{
    (void)HITRACE_MARK(tag, 'S', name, id);
}

HITRACE_INLINE void FinishAsyncTrace(uint64_t tag, const char *name, int64_t id)
{
    (void)HITRACE_MARK(tag, 'F', name, id);
}

/* Gives a counter of the process a new value. */
HITRACE_INLINE void CountTrace(uint64_t tag, const char *name, int64_t value)
{
    (void)HITRACE_MARK(tag, 'C', name, value);
}

/* The same, named by a printf format. */
#define StartTraceArgs(tag, ...) ((void)HITRACE_MARK_FORMAT(tag, 'B', 0, __VA_ARGS__))
#define StartAsyncTraceArgs(tag, id, ...) ((void)HITRACE_MARK_FORMAT(tag, 'S', id, __VA_ARGS__))
#define FinishAsyncTraceArgs(tag, id, ...) ((void)HITRACE_MARK_FORMAT(tag, 'F', id, __VA_ARGS__))

HITRACE_INLINE void hitrace_end_scope(const uint64_t *begun_tag)
{
    if (*begun_tag != 0) {
        FinishTrace(*begun_tag);
    }
}

#define HITRACE_JOIN_(a, b) a##b
#define HITRACE_JOIN(a, b) HITRACE_JOIN_(a, b)
#define HITRACE_SCOPE \
    const uint64_t HITRACE_JOIN(hitrace_scope_, __COUNTER__) __attribute__((cleanup(hitrace_end_scope), unused))

/* A slice until the scope ends, named after the function, as given, or by a printf format. */
#define HITRACE_METER(tag) HITRACE_METER_NAME(tag, __func__)
#define HITRACE_METER_NAME(tag, name) HITRACE_SCOPE = HITRACE_MARK(tag, 'B', name, 0)
#define HITRACE_METER_FMT(tag, ...) HITRACE_SCOPE = HITRACE_MARK_FORMAT(tag, 'B', 0, __VA_ARGS__)

#ifdef __cplusplus

HITRACE_INLINE bool hitrace_write_name(uint64_t tag, char phase, const std::string &name, int64_t value)
{
    return hitrace_write(tag, phase, name.data(), name.size(), value);
}

/* hiTraceMeter's own signatures. It ignores the last argument, too. */
HITRACE_INLINE void StartTrace(uint64_t tag, const std::string &name, float = -1)
{
    (void)HITRACE_MARK(tag, 'B', name, 0);
}

HITRACE_INLINE void StartAsyncTrace(uint64_t tag, const std::string &name, int64_t id, float = -1)
{
    (void)HITRACE_MARK(tag, 'S', name, id);
}

HITRACE_INLINE void FinishAsyncTrace(uint64_t tag, const std::string &name, int64_t id)
{
    (void)HITRACE_MARK(tag, 'F', name, id);
}

HITRACE_INLINE void CountTrace(uint64_t tag, const std::string &name, int64_t value)
{
    (void)HITRACE_MARK(tag, 'C', name, value);
}

#endif
#endif
