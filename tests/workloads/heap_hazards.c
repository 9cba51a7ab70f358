/* Does what is dangerous to a heap hook. Usage: heap_hazards HAZARD [STOP_FILE [LIBRARY]].
 * Four threads repeat the hazard 20 times, or until STOP_FILE exists. It prints "ready" and "done", checks its own
 * results, and at the end leaks 4242 bytes from last_leak. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), abort()))

static void *volatile sink;
static const char *stop_file, *library;
static pthread_key_t key;
static int poller;
static __thread volatile char selector;

KEEP void last_leak(void) { sink = malloc(4242); }
KEEP __attribute__((constructor)) void in_constructor(void) { sink = malloc(1111); }
KEEP void in_handler(int signal) { (void)signal; sink = malloc(2222); }
KEEP void in_destructor(void *block) { free(block), sink = malloc(3333); }

KEEP static void busy(void) {
    for (int size = 1; size < 400; size += 7) {
        errno = 1234;
        unsigned char *volatile block = malloc(size);
        memset(block, size, size);
        block = realloc(block, 3 * size);
        CHECK(block[size - 1] == (unsigned char)size);
        free(block);
        CHECK(errno == 1234);
    }
}

static void reap(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void) {
    char *arguments[] = {"true", NULL};
    pid_t child = fork();
    if (!child) busy(), sink = malloc(9999), _exit(0);
    reap(child);
    if (!(child = vfork())) execv("/bin/true", arguments), _exit(1);
    reap(child);
    CHECK(!posix_spawn(&child, "/bin/true", NULL, NULL, arguments, environ));
    reap(child);
}

static void loads(void) {
    void *loaded = dlopen(library, RTLD_LAZY);
    CHECK(loaded);
    ((void (*)(void))dlsym(loaded, "library_work"))();
    CHECK(!dlclose(loaded));
}

static void closes(void) {
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    busy();
}

static void grows(void) { busy(), sink = malloc(5000), usleep(5000); }
static void signals(void) { raise(SIGUSR1); }
static void *short_life(void *unused) { return pthread_setspecific(key, malloc(8)), unused; }
static void threads(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, short_life, NULL) && !pthread_join(thread, NULL));
}

/* None of these may see an interruption. */
static void sleeps(void) {
    struct epoll_event event;
    CHECK(epoll_wait(poller, &event, 1, 15) == 0 && !usleep(5000) && !poll(NULL, 0, 5));
}

/* Each form once, with a size of its own. */
KEEP void forms(void) {
    void *block;
    sink = realloc(malloc(5), 101), sink = calloc(2, 51), sink = aligned_alloc(64, 128), sink = memalign(32, 104);
    CHECK(!posix_memalign(&block, 16, 105));
    sink = reallocarray(NULL, 2, 53);
    volatile size_t too_much = PTRDIFF_MAX;
    CHECK(!realloc(malloc(107), too_much));
    char *pages = mmap(NULL, 4 << 12, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages = mremap(pages, 4 << 12, 8 << 12, MREMAP_MAYMOVE);
    CHECK(!munmap(pages + 4096, 4096));
}

static void scribbles(void) {
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    for (unsigned long start, end; fgets(line, sizeof line, maps);) {
        if (!strstr(line, "hiprofiler-heap-ring") || sscanf(line, "%lx-%lx", &start, &end) != 2) continue;
        /* The head, and cells that look finished. */
        *(volatile uint64_t *)start += 2000;
        for (uint64_t *word = (uint64_t *)(start + (1 << 20)), at = 0; at < 200000; at++)
            word[at] = at % 4 ? (uint64_t)random() << random() % 40 : ((uint64_t)random() << 33 | (random() & 0xff000f)) | 16;
    }
    fclose(maps);
}

/* Makes the file "locked", and returns when the program is told to end. */
static void wait_for_the_end(void) {
    close(open("locked", O_CREAT | O_WRONLY, 0644));
    while (access(stop_file, F_OK)) usleep(5000);
}

#if defined(__GLIBC__)
static ssize_t write_slowly(void *unused, const char *text, size_t size) { return (void)unused, (void)text, wait_for_the_end(), size; }

/* glibc's malloc_stats writes to stderr while it holds an arena's lock. */
static void locks(void) {
    static int threads;
    if (__sync_fetch_and_add(&threads, 1)) return busy();
    FILE *real = stderr;
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly});
    setbuf(stderr, NULL), malloc_stats(), stderr = real;
}
#else
#define locks abort
#endif

/* No signal stops a thread that waits for a child of vfork. */
static void lingers(void) {
    pid_t child = vfork();
    if (!child) prctl(PR_SET_PDEATHSIG, SIGKILL), wait_for_the_end(), _exit(0);
    reap(child);
}

/* Stands in for syscall user dispatch's emulator. The program makes no call while they are blocked, so none may come. */
static void in_emulator(int signal) { (void)signal, selector = 0, abort(); }

static void dispatches(void) {
    static __thread int is_on;
    if (!is_on++) signal(SIGSYS, in_emulator), CHECK(!prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &selector));
    void *volatile first = malloc(64);
    free(first), close(open("locked", O_CREAT | O_WRONLY, 0644));
    selector = 1;
    for (int round = 0; round < 10000; round++) {
        void *volatile block = malloc(64);
        free(block);
    }
    selector = 0;
}

/* As the runtimes that make their own system calls do, which no hook sees. */
static long seccomp_unseen(void *program) {
#if defined(__x86_64__)
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(1), "S"(1), "d"(program) : "rcx", "r11", "memory");
#elif defined(__arm__)
    register long result __asm__("r0") = 1, r1 __asm__("r1") = 1, r2 __asm__("r2") = (long)program;
    __asm__ volatile("push {r7}\nmov r7,%1\nsvc 0\npop {r7}" : "+r"(result) : "r"(SYS_seccomp), "r"(r1), "r"(r2) : "memory");
#else
    register long result __asm__("x0") = 1, x1 __asm__("x1") = 1, x2 __asm__("x2") = (long)program, x8 __asm__("x8") = SYS_seccomp;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(x1), "r"(x2), "r"(x8) : "memory");
#endif
    return result;
}

/* A filter that has this action for one call. */
enum way { THIS_THREAD, ALL_THREADS, UNSEEN };
static void confine(uint32_t call, uint32_t action, enum way way) {
    struct { uint16_t code; uint8_t yes, no; uint32_t constant; } code[] = {
        {0x20, 0, 0, 0}, {0x15, 0, 1, call}, {0x06, 0, 0, action}, {0x06, 0, 0, 0x7fff0000}};
    struct { uint16_t length; void *code; } program = {4, code};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(way == UNSEEN ? !seccomp_unseen(&program) : way == ALL_THREADS ? !syscall(SYS_seccomp, 1, 1, &program) : !prctl(PR_SET_SECCOMP, 2, &program, 0, 0));
}

/* Forbids the whole process what only the hook does, while the other threads are in the hook or on their way there. */
static void confines_all(void) {
    static int rounds;
    busy();
    if (__atomic_add_fetch(&rounds, 1, __ATOMIC_RELAXED) == 30) confine(SYS_process_vm_readv, 0x80000000, ALL_THREADS), confine(SYS_gettid, 0x80000000, ALL_THREADS);
    threads();
}

/* Allocates only once the hook has had time to leave, which it has when the file "left" exists. */
static void confines_unseen(void) {
    if (access("confine", F_OK)) return;
    static int threads;
    if (!__sync_fetch_and_add(&threads, 1)) confine(SYS_process_vm_readv, 0x80000000, UNSEEN);
    if (!access("left", F_OK)) busy();
}

static void *write_for_ever(void *unused) {
    static char block[1 << 20];
    int ends[2];
    sigset_t all;
    CHECK(!pipe(ends) && !sigfillset(&all) && !pthread_sigmask(SIG_BLOCK, &all, NULL));
    CHECK(write(ends[1], block, sizeof block) == sizeof block);
    return unused;
}

/* As OpenHarmony starts an app: root sets the filter, and becomes a user. Its name says which call meets what. */
static void become_app(const char *name) {
    uint32_t call = strstr(name, "clone") ? SYS_clone : strstr(name, "read") ? SYS_process_vm_readv : SYS_acct;
    uint32_t action = strstr(name, "kills") ? 0x80000000 : strstr(name, "traps") ? 0x30000 : 0x50000 | EPERM;
    /* Its threads may still be made: this clone has no flags. */
    struct { uint16_t code; uint8_t yes, no; uint32_t constant; } code[] = {
        {0x20, 0, 0, 0}, {0x15, 0, 3, call}, {0x20, 0, 0, 16}, {0x45, call == SYS_clone, 0, ~0u}, {0x06, 0, 0, action}, {0x06, 0, 0, 0x7fff0000}};
    struct { uint16_t length; void *code; } program = {6, code};
    CHECK(!prctl(PR_SET_SECCOMP, 2, &program, 0, 0) && !setgid(4242) && !setuid(4242) && !prctl(PR_SET_DUMPABLE, 1, 0, 0, 0));
    signal(SIGSYS, in_emulator), signal(SIGCHLD, strstr(name, "forks") ? SIG_DFL : in_emulator);
    /* Like a thread that waits for binder, it cannot be stopped. */
    CHECK(!pthread_create(&(pthread_t){0}, NULL, write_for_ever, NULL));
}

static void *repeat(void *hazard) {
    for (int round = 0; *stop_file ? access(stop_file, F_OK) : round < 20; round++) {
        ((void (*)(void))hazard)();
        if (*stop_file) usleep(1000);
    }
    return NULL;
}

static pthread_t ids[4];

static void *finish(void *is_for_main) {
    for (int thread = 0; thread < 4; thread++) pthread_join(ids[thread], NULL);
    if (is_for_main) last_leak(), puts("done"), exit(0);
    return NULL;
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } hazards[] = {
        {"busy", busy}, {"forks", forks}, {"loads", loads}, {"closes", closes}, {"grows", grows}, {"signals", signals}, {"threads", threads},
        {"sleeps", sleeps}, {"forms", forms}, {"scribbles", scribbles}, {"locks", locks}, {"lingers", lingers},
        {"strict-filter", busy}, {"mild-filter", busy}, {"restart-filter", sleeps}, {"confines-all", confines_all},
        {"denied-restart-filter", sleeps}, {"dispatches", dispatches}, {"leaderless", busy}, {"confines-unseen", confines_unseen}};
    stop_file = argc > 2 ? argv[2] : "", library = argc > 3 ? argv[3] : NULL;
    signal(SIGUSR1, in_handler), pthread_key_create(&key, in_destructor);
    uint32_t action = argv[1][0] == 'm' ? 0x7fff0000 : argv[1][0] == 'd' ? 0x50000 | EPERM : 0x80000000;
    if (strstr(argv[1], "-filter")) confine(strstr(argv[1], "restart") ? SYS_restart_syscall : SYS_process_vm_readv, action, THIS_THREAD);
    if (!strncmp(argv[1], "app-", 4)) become_app(argv[1]), argv[1] = strstr(argv[1], "forks") ? "forks" : "sleeps";
    poller = epoll_create1(EPOLL_CLOEXEC);
    puts("ready"), fflush(stdout);
    for (size_t at = 0; at < sizeof hazards / sizeof *hazards; at++) {
        if (strcmp(argv[1], hazards[at].name)) continue;
        for (int thread = 0; thread < 4; thread++) CHECK(!pthread_create(&ids[thread], NULL, repeat, hazards[at].run));
        if (!strcmp(argv[1], "leaderless")) pthread_create(&(pthread_t){0}, NULL, finish, ids), pthread_exit(NULL);
        finish(NULL), last_leak(), puts("done");
        return 0;
    }
    return 2;
}
