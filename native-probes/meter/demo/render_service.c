/* The second process, which composes each frame that the app hands it. */
#include "demo.h"

#include <unistd.h>

#define GRAPHIC HITRACE_TAG_GRAPHIC_AGP
enum { STEP_NS = 50000 };

NAMED static void run_step(const char *name)
{
    SLICE(GRAPHIC, "%s", name);
    burn(STEP_NS);
}

NAMED static void blend_layers_in_software(uint64_t delay_ns)
{
    SLICE(GRAPHIC, "Redraw");
    burn(delay_ns);
}

NAMED static void compose(const struct frame *frame)
{
    /* A composition belongs to the vsync after the app's work, or SmartPerf marks it as abnormal. */
    const uint64_t periods = (frame->compose_begin_ns - frame->vsync_ns) / frame->period_ns + 1;
    RECEIVE_VSYNC(GRAPHIC, frame, frame->vsync_ns + periods * frame->period_ns);
    SLICE(GRAPHIC, "RSMainThread::DoComposition");
    {
        /* It names the app's transaction, which ties the two processes' frames together. */
        SLICE(GRAPHIC, "RSMainThread::ProcessCommandUni [%d,%d]", getppid(), frame->index + 1);
        burn(STEP_NS);
    }
    run_step("Animate");
    run_step("RSMainThread::CalcOcclusion");
    SLICE(GRAPHIC, "ProcessDisplayRenderNode[0]");
    {
        SLICE(GRAPHIC, "ProcessSurfaceNode:frames_demo");
        run_step("AcquireBuffer");
    }
    SLICE(GRAPHIC, "Repaint");
    if (frame->cause == COMPOSE) {
        blend_layers_in_software(frame->delay_ns);
    }
    run_step("Commit");
}

NAMED void run_render_service(struct frame *frames, int app)
{
    for (int index; read(app, &index, sizeof index) == sizeof index;) {
        frames[index].compose_begin_ns = clock_ns(CLOCK_BOOTTIME);
        compose(&frames[index]);
        frames[index].compose_end_ns = clock_ns(CLOCK_BOOTTIME);
        if (write(app, "", 1) != 1) {
            fail("reach the app");
        }
    }
}
