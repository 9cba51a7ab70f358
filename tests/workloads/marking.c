/* Uses and misuses the marker library: marking NAME SCENE [NUMBER].
 * It takes the name, and prints "ready" once the library is set up. Then it waits for a line or the end of its input,
 * plays the scene, and prints what a test needs to know. Some scenes start at once.
 */
#include "hitrace_meter.c" /* so that a scene can lie where the library would not */

#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/wait.h>

#define APP HITRACE_TAG_APP
static long number;

static void count_up(void)
{
    for (long value = 0; value < number; value++) {
        CountTrace(APP, "n", value);
    }
}

static void each_kind(void)
{
    HITRACE_METER(APP);
    HITRACE_METER_FMT(HITRACE_TAG_ACE, "item %d", 7);
    StartAsyncTrace(APP, "a|b\nE|1", -3);
    FinishAsyncTrace(APP, "a|b\nE|1", -3);
    CountTrace(HITRACE_TAG_ALWAYS, "always", INT64_MIN);
    CountTrace(HITRACE_TAG_NEVER, "never", 1);
}

static void *mark_own_id(void *unused)
{
    prctl(PR_SET_NAME, "brief");
    CountTrace(APP, "tid", gettid());
    return unused;
}

static void brief_threads(void)
{
    pthread_t threads[16];
    for (int index = 0; index < 16; index++) {
        assert(pthread_create(&threads[index], NULL, mark_own_id, NULL) == 0);
    }
    for (int index = 0; index < 16; index++) {
        pthread_join(threads[index], NULL);
    }
}

static void fork_child(void)
{
    CountTrace(APP, "pid", getpid());
    const pid_t child = fork();
    CountTrace(APP, "pid", getpid());
    if (child == 0) {
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

static void brief_processes(void)
{
    for (long index = 0; index < number; index++) {
        if (fork() == 0) {
            CountTrace(APP, "pid", getpid());
            _exit(0);
        }
        wait(NULL);
    }
}

/* The library is set up under another name than the one that the test gave. */
static void rename_after_set_up(void)
{
    char name[16];
    prctl(PR_GET_NAME, name);
    prctl(PR_SET_NAME, "unnamed");
    UpdateTraceLabel();
    usleep(50000);
    prctl(PR_SET_NAME, name);
    count_up();
}

static void *outlive_first_thread(void *first)
{
    pthread_join((pthread_t)first, NULL);
    prctl(PR_SET_NAME, "heir");
    UpdateTraceLabel();
    puts("ready");
    fflush(stdout);
    getchar();
    count_up();
    exit(0);
}

static void leave_first_thread(void)
{
    pthread_t heir;
    assert(pthread_create(&heir, NULL, outlive_first_thread, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}

/* As when the kernel refuses to pass the descriptors. */
static void fail_to_hand_over(void)
{
    ring_file.fd = -1;
    announce();
    puts("ready");
    fflush(stdout);
    getchar();
}

#ifdef __arm__
#define SYS_mmap SYS_mmap2
#endif

/* From here on, the calls with which the library replaces its memory are fatal. */
static void enter_sandbox(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
    };
    const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

/* The first child enters the sandbox itself, and the second inherits it. */
static void fork_in_sandbox(void)
{
    for (int index = 0; index < 2; index++) {
        int status = 0;
        const pid_t child = fork();
        if (child == 0 && index == 0) {
            enter_sandbox();
        }
        if (child == 0) {
            CountTrace(APP, "child", index);
            exit(IsTagEnabled(APP));
        }
        assert(waitpid(child, &status, 0) == child && status == 0);
        if (index == 0) {
            enter_sandbox();
        }
        CountTrace(APP, "parent", index);
    }
}

/* As a daemon does. The files that take the library's descriptors must stay empty and open, in a child too. */
static void reuse_descriptors(void)
{
    for (int fd = 3; fd < 16; fd++) {
        close(fd);
        assert(memfd_create("reused", 0) == fd);
    }
}

static void check_descriptors(void)
{
    int status = 0;
    count_up();
    const pid_t child = fork();
    for (int fd = 3; fd < 16; fd++) {
        assert(lseek(fd, 0, SEEK_END) == 0);
    }
    if (child == 0) {
        _exit(0);
    }
    assert(waitpid(child, &status, 0) == child && status == 0);
}

/* NUMBER is another process of this test and of this user. */
static void forge(void)
{
    CountTrace(APP, "honest", 0);
    const uint64_t claims[] = {(uint64_t)number, 0, INT32_MAX};
    for (int index = 0; index < 3; index++) {
        this_thread.id = claims[index] | UINT64_C(1) << 32;
        CountTrace(APP, "forged", index);
    }
    for (int fd = 3; fd < 16; fd++) {
        char link[64], target[64] = "";
        snprintf(link, sizeof link, "/proc/%ld/fd/%d", number, fd);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, "hiprofiler-markers") != NULL) {
            const int ring = open(link, O_RDWR);
            const bool is_sealed = write(ring, "x", 1) < 0 && ftruncate(ring, 0) < 0 &&
                                   mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, ring, 0) == MAP_FAILED;
            puts(is_sealed ? "sealed" : "writable");
        }
    }
}

static void await_off(void)
{
    puts(IsTagEnabled(APP) ? "on" : "off");
    fflush(stdout);
    while (IsTagEnabled(APP)) {
        usleep(50000);
    }
    puts(hitrace_may_be_on(APP) ? "still asks" : "off");
}

static void beat(void)
{
    for (int beats = 0; beats < 2400; beats++) {
        CountTrace(APP, "beat", beats);
        usleep(50000);
    }
}

static void without_resources(void)
{
    const struct rlimit none = {0, 0};
    setrlimit((int)number, &none);
    errno = EDOM;
    each_kind();
    assert(errno == EDOM && !hitrace_may_be_on(APP));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        bool waits;
        void (*before)(void), (*play)(void);
    } scenes[] = {
        {"kinds", true, each_kind, each_kind},
        {"count", true, NULL, count_up},
        {"fork", true, NULL, fork_child},
        {"sandbox", true, NULL, fork_in_sandbox},
        {"descriptors", true, reuse_descriptors, check_descriptors},
        {"forge", true, NULL, forge},
        {"off", true, NULL, await_off},
        {"beat", true, NULL, beat},
        {"late", false, NULL, brief_threads},
        {"brief", false, NULL, brief_processes},
        {"rename", false, NULL, rename_after_set_up},
        {"leave", false, NULL, leave_first_thread},
        {"mute", false, NULL, fail_to_hand_over},
        {"limit", false, NULL, without_resources},
    };
    assert(argc >= 3);
    prctl(PR_SET_NAME, argv[1]);
    number = argc > 3 ? atol(argv[3]) : 0;
    size_t index = 0;
    while (strcmp(scenes[index].name, argv[2]) != 0) {
        index++;
        assert(index < sizeof scenes / sizeof *scenes);
    }
    if (scenes[index].waits) {
        UpdateTraceLabel();
        if (scenes[index].before != NULL) {
            scenes[index].before();
        }
        puts("ready");
        fflush(stdout);
        getchar();
    }
    scenes[index].play();
    return 0;
}
