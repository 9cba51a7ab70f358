/* An app that renders frames as OpenHarmony's do, and makes chosen ones late. See docs/markers.md. */
#ifndef DEMO_H
#define DEMO_H

#define _GNU_SOURCE
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "hitrace_meter.h"

/* For the functions that a profiler should name: neither inlined, cloned nor merged. */
#ifdef __clang__
#define NAMED __attribute__((noinline))
#else
#define NAMED __attribute__((noipa))
#endif

enum cause { ON_TIME, COMPUTE, SLEEP, LOCK, STARVE, COMPOSE, CAUSE_COUNT };
extern const char *const cause_names[CAUSE_COUNT];

/* In memory that both processes share. The times are on the boot clock. */
struct frame {
    int index;
    enum cause cause;
    uint64_t period_ns, delay_ns;
    /* How far the monotonic clock is behind. */
    uint64_t suspended_ns;
    uint64_t vsync_ns, begin_ns, end_ns, compose_begin_ns, compose_end_ns;
};

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Uses this much CPU time, inside the calling function. */
static inline __attribute__((always_inline)) void burn(uint64_t cpu_ns)
{
    const uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + cpu_ns;
    do {
        for (volatile int round = 0; round < 10000; round++) {
        }
    } while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns);
}

/* main.c */
_Noreturn void fail(const char *action);
void *shared_memory(size_t bytes);
void sleep_until(uint64_t boot_ns);

/* truth.c: markers that are also noted for the ground truth. */
void truth_open(int frame_count);
void truth_print(const struct frame *frames, int frame_count);
void mark(uint64_t tag, char phase, const char *name, int64_t value);
uint64_t begin_slice(uint64_t tag, const char *format, ...) __attribute__((format(printf, 2, 3)));
void end_slice(const uint64_t *tag);
#define SLICE(tag, ...) \
    const uint64_t HITRACE_JOIN(slice_, __LINE__) __attribute__((cleanup(end_slice), unused)) = \
        begin_slice(tag, __VA_ARGS__)
/* The slice that makes a row of `frame_slice`: a frame that should take one period from a time on the boot clock. Readers
   take the times in its name to be on the monotonic clock. */
#define RECEIVE_VSYNC(tag, frame, boot_ns) \
    const uint64_t due_ns = (boot_ns) - (frame)->suspended_ns; \
    SLICE(tag, "ReceiveVsync dataCount:24bytes now:%" PRIu64 " expectedEnd:%" PRIu64 " vsyncId:%d", \
          due_ns, due_ns + (frame)->period_ns, (frame)->index + 1)

/* ui.c */
void draw_frame(struct frame *frame, int render_service);

/* workers.c: the app's other threads. */
void start_workers(void);
void stop_workers(void);
void load_image(int id);
void have_image_cache_locked(uint64_t hold_ns);
void wait_for_image_cache(void);
void yield_to_background_work(uint64_t delay_ns);

/* render_service.c */
void run_render_service(struct frame *frames, int app);

#endif
