/* Options, the two processes, and the vsync. */
#include "demo.h"

#include <errno.h>
#include <getopt.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "Usage: frames_demo [OPTION]...\n"
    "  --frames N               how many frames to render (120)\n"
    "  --period-ms MS           the time between vsyncs (16.667)\n"
    "  --late FRAME:CAUSE[:MS]  delay that frame, counted from 0, by MS (2.5 periods). May be repeated.\n"
    "                           CAUSE is compute, sleep, lock, starve or compose\n"
    "  --realtime               run at real-time priority, to stay steady on a busy machine. Needs root\n"
    "  --wait                   once both processes are up, wait for a line or the end of standard input\n"
    "  --truth                  print JSON lines: the processes at once, every marker and frame at the end\n";

enum { MOST_FRAMES = 1000000, MOST_LATE = 256 };
const char *const cause_names[CAUSE_COUNT] = {"none", "compute", "sleep", "lock", "starve", "compose"};

static struct {
    int frame_count, late_count, realtime, wait, truth;
    double period_ms;
    const char *late[MOST_LATE];
} options = {.frame_count = 120, .period_ms = 1000.0 / 60};

void fail(const char *action)
{
    fprintf(stderr, "frames_demo: cannot %s: %s\n", action, strerror(errno));
    exit(1);
}

_Noreturn static void refuse(const char *argument)
{
    fprintf(stderr, "frames_demo: cannot use \"%s\"\n%s", argument, usage);
    exit(2);
}

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        fail("allocate memory");
    }
    return memory;
}

void sleep_until(uint64_t boot_ns)
{
    const struct timespec until = {(time_t)(boot_ns / 1000000000), (long)(boot_ns % 1000000000)};
    while (clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
}

static double number(const char *text, double least, double most)
{
    char *end;
    const double value = strtod(text, &end);
    if (end == text || *end != '\0' || !(value >= least && value <= most)) {
        refuse(text);
    }
    return value;
}

static void read_options(int argc, char **argv)
{
    const struct option known[] = {
        {"frames", required_argument, NULL, 'f'}, {"period-ms", required_argument, NULL, 'p'},
        {"late", required_argument, NULL, 'l'},   {"realtime", no_argument, &options.realtime, 1},
        {"wait", no_argument, &options.wait, 1},  {"truth", no_argument, &options.truth, 1},
        {"help", no_argument, NULL, 'h'},         {NULL, 0, NULL, 0},
    };
    for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (option == 'f') {
            options.frame_count = (int)number(optarg, 1, MOST_FRAMES);
        } else if (option == 'p') {
            options.period_ms = number(optarg, 1, 10000);
        } else if (option == 'l' && options.late_count < MOST_LATE) {
            options.late[options.late_count++] = optarg;
        } else if (option == 'h') {
            fputs(usage, stdout);
            exit(0);
        } else if (option != 0) {
            refuse(argv[optind - 1]);
        }
    }
    if (optind < argc) {
        refuse(argv[optind]);
    }
}

static void make_late(struct frame *frames, const char *late)
{
    char name[16];
    int index, used = 0;
    if (sscanf(late, "%9d:%15[a-z]%n", &index, name, &used) != 2 || index < 0 || index >= options.frame_count) {
        refuse(late);
    }
    enum cause cause = COMPUTE;
    while (cause < CAUSE_COUNT && strcmp(name, cause_names[cause]) != 0) {
        cause++;
    }
    if (cause == CAUSE_COUNT || (late[used] != '\0' && late[used] != ':')) {
        refuse(late);
    }
    const double delay_ms = late[used] == ':' ? number(late + used + 1, 0, 60000) : 2.5 * options.period_ms;
    frames[index].cause = cause;
    frames[index].delay_ns = (uint64_t)(delay_ms * 1e6);
}

/* Returns once the service is ready, with the app's end of their connection. */
static pid_t start_render_service(struct frame *frames, int *connection)
{
    int ends[2];
    char ready;
    const pid_t service = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (service == 0) {
        prctl(PR_SET_NAME, "render_service");
        close(ends[0]);
        UpdateTraceLabel();
        if (write(ends[1], "", 1) == 1) {
            run_render_service(frames, ends[1]);
        }
        _exit(0);
    }
    if (service < 0 || close(ends[1]) != 0 || read(ends[0], &ready, 1) != 1) {
        fail("start the render service");
    }
    *connection = ends[0];
    return service;
}

static void render(struct frame *frames, int render_service)
{
    const uint64_t period_ns = (uint64_t)(options.period_ms * 1e6);
    const uint64_t monotonic_ns = clock_ns(CLOCK_MONOTONIC);
    uint64_t vsync_ns = clock_ns(CLOCK_BOOTTIME);
    const uint64_t suspended_ns = vsync_ns - monotonic_ns;
    for (int index = 0; index < options.frame_count; index++) {
        /* The vsyncs that a late frame ran over are missed. */
        vsync_ns += ((clock_ns(CLOCK_BOOTTIME) - vsync_ns) / period_ns + 1) * period_ns;
        frames[index].index = index;
        frames[index].period_ns = period_ns;
        frames[index].suspended_ns = suspended_ns;
        frames[index].vsync_ns = vsync_ns;
        draw_frame(&frames[index], render_service);
    }
}

int main(int argc, char **argv)
{
    read_options(argc, argv);
    struct frame *frames = shared_memory((size_t)options.frame_count * sizeof *frames);
    for (int late = 0; late < options.late_count; late++) {
        make_late(frames, options.late[late]);
    }
    if (options.realtime && sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) != 0) {
        fail("get real-time priority");
    }
    if (options.truth) {
        truth_open(options.frame_count);
    }
    prctl(PR_SET_NAME, "frames_demo");
    UpdateTraceLabel();
    int connection, status;
    const pid_t service = start_render_service(frames, &connection);
    start_workers();
    if (options.truth) {
        printf("{\"type\":\"processes\",\"app\":%d,\"render_service\":%d}\n", getpid(), service);
        fflush(stdout);
    }
    for (int input = 0; options.wait && input != '\n' && input != EOF;) {
        input = getchar();
    }
    render(frames, connection);
    stop_workers();
    close(connection);
    if (waitpid(service, &status, 0) != service || status != 0) {
        fail("end the render service");
    }
    if (options.truth) {
        truth_print(frames, options.frame_count);
    }
    return 0;
}
