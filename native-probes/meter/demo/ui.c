/* One frame on the app's UI thread. */
#include "demo.h"

#include <unistd.h>

#define ACE HITRACE_TAG_ACE
enum { VISIBLE_ITEMS = 3, FRAMES_PER_IMAGE = 10, STEP_NS = 50000 };

NAMED static void measure_long_text(uint64_t delay_ns)
{
    burn(delay_ns);
}

NAMED static void read_settings_from_disk(uint64_t delay_ns)
{
    sleep_until(clock_ns(CLOCK_BOOTTIME) + delay_ns);
    __asm__ volatile(""); /* no tail call, so that this function is on the stack */
}

NAMED static void build_nodes(const struct frame *frame)
{
    SLICE(ACE, "Build[ListItem][self:%d][parent:4]", 100 + frame->index);
    burn(STEP_NS);
    if (frame->cause == SLEEP) {
        SLICE(ACE, "CustomNode:BuildItem SettingsView");
        read_settings_from_disk(frame->delay_ns);
    }
}

NAMED static void measure_list(const struct frame *frame)
{
    SLICE(ACE, "Measure[List][self:4][parent:1]");
    for (int item = 0; item < VISIBLE_ITEMS; item++) {
        SLICE(ACE, "ListLayoutAlgorithm::MeasureListItem:%d", frame->index + item);
        burn(STEP_NS);
        if (frame->cause == COMPUTE && item == 1) {
            measure_long_text(frame->delay_ns);
        }
    }
}

NAMED static void place_nodes(const struct frame *frame)
{
    SLICE(ACE, "Layout[List][self:4][parent:1]");
    burn(STEP_NS);
    if (frame->cause == STARVE) {
        yield_to_background_work(frame->delay_ns);
    }
}

NAMED static void render_nodes(const struct frame *frame)
{
    const int dirty = 1 + frame->index % 3;
    mark(ACE, 'C', "DirtyNodes", dirty);
    SLICE(ACE, "FlushRenderTask %d", dirty);
    for (int node = 0; node < dirty; node++) {
        SLICE(ACE, "FrameNode::RenderTask");
        burn(STEP_NS);
        if (frame->cause == LOCK && node == 0) {
            wait_for_image_cache();
        }
    }
}

NAMED static void flush_tasks(const struct frame *frame)
{
    SLICE(ACE, "UITaskScheduler::FlushTask");
    {
        SLICE(ACE, "FlushLayoutTask");
        build_nodes(frame);
        measure_list(frame);
        place_nodes(frame);
    }
    render_nodes(frame);
}

NAMED static void on_vsync(const struct frame *frame, int render_service)
{
    RECEIVE_VSYNC(ACE, frame, frame->vsync_ns);
    SLICE(ACE, "OnVsyncEvent now:%" PRIu64, frame->vsync_ns);
    {
        SLICE(ACE, "FlushVsync");
        flush_tasks(frame);
        SLICE(ACE, "FlushMessages");
        SLICE(ACE, "MarshRSTransactionData cmdCount:%d transactionFlag:[%d,%d] isUni:1", VISIBLE_ITEMS, getpid(),
              frame->index + 1);
        if (write(render_service, &frame->index, sizeof frame->index) < 0) {
            fail("reach the render service");
        }
    }
    SLICE(ACE, "RequestNextVSync");
}

NAMED void draw_frame(struct frame *frame, int render_service)
{
    if (frame->cause == LOCK) {
        have_image_cache_locked(frame->delay_ns);
    }
    sleep_until(frame->vsync_ns);
    frame->begin_ns = clock_ns(CLOCK_BOOTTIME);
    on_vsync(frame, render_service);
    frame->end_ns = clock_ns(CLOCK_BOOTTIME);
    if (frame->index % FRAMES_PER_IMAGE == 0) {
        load_image(frame->index / FRAMES_PER_IMAGE);
    }
    /* Waiting between frames keeps one slow composition from making the frames after it late too. */
    char composed;
    if (read(render_service, &composed, 1) != 1) {
        fail("hear from the render service");
    }
}
