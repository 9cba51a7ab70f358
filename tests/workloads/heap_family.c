/* Makes a child in each way, and each leaks a size of its own from leak_in_child. Usage: heap_family [MODE].
 * `crowd` makes 300 children that live at once. `rights` prints its effective user and capabilities. `each PROGRAM...`
 * runs a program in each way, the last time in its own place. `misses` fails an exec, and then must not stay traced.
 * `large LIBRARY...` has 10,000 mappings, loads and calls each library, and then forks 20 children.
 * It runs itself as `heap_family SIZE...`, which leaks the sum of its arguments. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))

static void *volatile sink;
static char *self;

KEEP void leak_in_child(long size) { sink = malloc(size); }

static void reap(pid_t child) {
    int status;
    if (waitpid(child, &status, 0) != child || status != 0) abort();
}

KEEP void *fork_from_thread(void *unused) {
    pid_t child = fork();
    if (!child) leak_in_child(1002), _exit(0);
    return reap(child), unused;
}

static void *exec_from_thread(void *unused) { return execl(self, self, "1010", NULL), unused; }
KEEP int open_in_child(void *reserved) {
    volatile int error = mprotect(reserved, 1 << 16, PROT_READ);
    return error;
}
KEEP static int in_clone(void *size) { return leak_in_child((long)size), 0; }

static long status_of(const char *key) {
    char text[8192] = "";
    int file = open("/proc/self/status", O_RDONLY);
    if (read(file, text, sizeof text - 1) < 0 || close(file)) abort();
    return strtol(strstr(text, key) + strlen(key), NULL, 16);
}

#if defined(__arm__) && !defined(__GLIBC__)
/* That of Debian's 32-bit musl fails with ENOENT, even when nothing is hooked. */
#define fexecve(file, words, environment) syscall(SYS_execveat, AT_FDCWD, words[0], words, environment, 0)
#endif

static int each(char **words) {
    pid_t child;
    if (!(child = fork())) execvp(words[0], words), _exit(1);
    reap(child);
    if (!(child = vfork())) execv(words[0], words), _exit(1);
    reap(child);
    if (!(child = fork())) fexecve(open(words[0], O_PATH), words, environ), _exit(1);
    reap(child);
    if (posix_spawn(&child, words[0], NULL, NULL, words, environ)) abort();
    reap(child);
    return execv(words[0], words);
}

/* Less than the three seconds after which a tracer gives up anyway. */
static int misses(char **words) {
    execvp("no-such-program", words);
    for (int tries = 0; tries < 200 && status_of("TracerPid:"); tries++) usleep(10000);
    return puts(status_of("TracerPid:") ? "traced" : "done"), 0;
}

static int crowd(void) {
    int ends[2];
    char nothing;
    if (pipe(ends)) abort();
    for (int child = 0; child < 300; child++)
        if (!fork()) leak_in_child(999), close(ends[1]), _exit(read(ends[0], &nothing, 1));
    close(ends[1]);
    for (int status; wait(&status) > 0;)
        if (status) abort();
    return puts("done"), 0;
}

static int large(char **libraries) {
    char *reserved = mmap(NULL, 10000l << 16, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long at = 1; at < 10000; at += 2) mprotect(reserved + (at << 16), 1 << 16, PROT_READ);
    void (*work)(void) = NULL;
    for (; *libraries; libraries++) (work = dlsym(dlopen(*libraries, RTLD_NOW), "library_work"))();
    for (int round = 0; round < 20; round++) {
        pid_t child = fork();
        if (!child) leak_in_child(998), work(), _exit(!round && open_in_child(reserved));
        reap(child);
    }
    return puts("done"), 0;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "crowd")) return crowd();
    if (argc > 1 && !strcmp(argv[1], "rights")) return printf("%d %lx\n", geteuid(), status_of("CapEff:")), 0;
    if (argc > 1 && !strcmp(argv[1], "each")) return each(argv + 2);
    if (argc > 1 && !strcmp(argv[1], "misses")) return misses(argv);
    if (argc > 1 && !strcmp(argv[1], "large")) return large(argv + 2);
    long sum = 0;
    for (int at = 1; at < argc; at++) sum += atol(argv[at]);
    if (argc > 1) return sum ? leak_in_child(sum), 0 : 0;

    char command[4200];
    pid_t child;
    pthread_t thread;
    self = argv[0];
    if (!(child = fork())) leak_in_child(1001), _exit(0);
    reap(child);
    pthread_create(&thread, NULL, fork_from_thread, NULL), pthread_join(thread, NULL);
    /* More arguments than any machine passes in registers. */
    if (!(child = fork())) execl(self, self, "1", "2", "3", "4", "5", "6", "7", "8", "9", "958", NULL), _exit(1);
    reap(child);
    if (!(child = vfork())) execv("/no/such/file", argv), execv(self, (char *[]){self, "1004", NULL}), _exit(1);
    reap(child);
    if (posix_spawn(&child, self, NULL, NULL, (char *[]){self, "1005", NULL}, environ)) abort();
    reap(child);
    if (!posix_spawn(&child, "/no/such/file", NULL, NULL, argv, environ)) abort();
    snprintf(command, sizeof command, "%s 1006", self);
    if (system(command)) abort();
    snprintf(command, sizeof command, "%s 1007 | %s 1008", self, self);
    if (pclose(popen(command, "r"))) abort();
    if (!(child = fork())) pthread_create(&thread, NULL, exec_from_thread, NULL), pthread_join(thread, NULL), _exit(1);
    reap(child);
    static char stack[1 << 16] __attribute__((aligned(16)));
    reap(clone(in_clone, stack + sizeof stack, SIGCHLD, (void *)1011));
    if (!(child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))) leak_in_child(1012), _exit(0);
    reap(child);
    /* No hook sees this one until its exec. */
    if (!(child = syscall(SYS_clone, SIGCHLD | CLONE_FILES, 0, 0, 0, 0)))
        syscall(SYS_execve, self, (char *[]){self, "1013", NULL}, environ), _exit(1);
    reap(child);

    /* A grandchild whose parent ends at once. The pipe closes when both have. */
    int ends[2];
    if (pipe(ends)) abort();
    if (!(child = fork())) daemon(1, 1) ? abort() : leak_in_child(1009), _exit(0);
    reap(child), close(ends[1]);
    puts(read(ends[0], command, 1) ? "failed" : "done");
}
