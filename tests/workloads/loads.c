// Makes known loads on demand. It prints "ready", does what each line of standard input says, answers each with
// "done", and ends with its input. Its children end with it.
//
//   name          reads the next 15 bytes, and takes them as its name
//   spin MS       a thread named "spinner" uses MS of CPU time, then sleeps for ever
//   write KB      writes that much to the file "written" in the working folder, and syncs it
//   isolate       moves to a network namespace of its own, and brings its loopback up
//   send N BYTES  sends N datagrams to itself over loopback
//   crowd N       forks N sleeping children. Child i has an oom_score_adj of i % 1000
//   zombie        forks a child that exits and is not waited for
//   churn         a child keeps forking children, nearly all of which exit within 20 ms
//   leave         the first thread exits, and one named "heir" goes on
//   hold MB       fills that much memory, and keeps it
//   user UID      becomes that user, who may then debug it
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) ((call) < 0 ? err(1, "%s", #call) : (void)0)

static sem_t spun;
static char block[1024];

static void *spinner(void *milliseconds)
{
    prctl(PR_SET_NAME, "spinner");
    struct timespec used = {0, 0};
    while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < (long)milliseconds) {
        for (volatile int turn = 0; turn < 100000; turn++) {
        }
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    sem_post(&spun);
    for (;;)
        pause();
    return NULL;
}

static void spin(long milliseconds)
{
    pthread_t thread;
    sem_init(&spun, 0, 0);
    if (pthread_create(&thread, NULL, spinner, (void *)milliseconds) != 0)
        errx(1, "cannot start a thread");
    CHECK(sem_wait(&spun));
}

static void write_file(long kilobytes)
{
    int file = open("written", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    for (long i = 0; i < kilobytes; i++)
        CHECK(write(file, block, sizeof block));
    CHECK(fsync(file));
    close(file);
}

static void isolate(void)
{
    CHECK(unshare(CLONE_NEWNET));
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    CHECK(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &request));
}

static void send_datagrams(long count, size_t size)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int self = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(self, (struct sockaddr *)&address, length));
    CHECK(getsockname(self, (struct sockaddr *)&address, &length));
    for (long i = 0; i < count; i++) {
        CHECK(sendto(self, block, size, 0, (struct sockaddr *)&address, length));
        CHECK(recv(self, block, sizeof block, 0));
    }
    close(self);
}

// True in the child.
static int fork_bound_to_parent(void)
{
    pid_t parent = getpid(), child = fork();
    CHECK(child);
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return child == 0;
}

static void crowd(long count)
{
    // Reading gives its end once every child has closed the other side.
    int settled[2];
    CHECK(pipe(settled));
    for (long i = 0; i < count; i++) {
        if (fork_bound_to_parent()) {
            dprintf(open("/proc/self/oom_score_adj", O_WRONLY), "%ld", i % 1000);
            close(settled[1]);
            pause();
        }
    }
    close(settled[1]);
    CHECK(read(settled[0], block, 1));
}

static void zombie(void)
{
    siginfo_t exited;
    if (fork_bound_to_parent())
        _exit(0);
    CHECK(waitid(P_ALL, 0, &exited, WEXITED | WNOWAIT));
}

static void churn(void)
{
    if (!fork_bound_to_parent())
        return;
    signal(SIGCHLD, SIG_IGN);
    for (long turn = 0;; turn++) {
        if (fork_bound_to_parent()) {
            usleep(turn % 100 == 0 ? 5000000 : turn % 20 * 1000);
            _exit(0);
        }
        usleep(1000);
    }
}

static void become(uid_t user)
{
    CHECK(setgid(user));
    CHECK(setuid(user));
    CHECK(prctl(PR_SET_DUMPABLE, 1));
}

static void serve(void);

static void *succeed(void *first)
{
    prctl(PR_SET_NAME, "heir");
    pthread_join((pthread_t)first, NULL);
    puts("done");
    serve();
    exit(0);
}

static void leave(void)
{
    pthread_t heir;
    if (pthread_create(&heir, NULL, succeed, (void *)pthread_self()) != 0)
        errx(1, "cannot start a thread");
    pthread_exit(NULL);
}

static void serve(void)
{
    static void *volatile held;
    char line[64], name[16] = "";
    long count, size;
    while (fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "name\n") == 0 && fread(name, 15, 1, stdin) == 1)
            CHECK(prctl(PR_SET_NAME, name));
        else if (sscanf(line, "spin %ld", &count) == 1)
            spin(count);
        else if (sscanf(line, "write %ld", &count) == 1)
            write_file(count);
        else if (strcmp(line, "isolate\n") == 0)
            isolate();
        else if (sscanf(line, "send %ld %ld", &count, &size) == 2 && size >= 0 && size <= (long)sizeof block)
            send_datagrams(count, size);
        else if (sscanf(line, "crowd %ld", &count) == 1)
            crowd(count);
        else if (strcmp(line, "zombie\n") == 0)
            zombie();
        else if (strcmp(line, "churn\n") == 0)
            churn();
        else if (strcmp(line, "leave\n") == 0)
            leave();
        else if (sscanf(line, "hold %ld", &count) == 1 && (held = malloc(count << 20)) != NULL)
            memset(held, 1, count << 20);
        else if (sscanf(line, "user %ld", &count) == 1)
            become(count);
        else
            errx(2, "unknown command: %s", line);
        puts("done");
    }
}

int main(void)
{
    setlinebuf(stdout);
    puts("ready");
    serve();
    return 0;
}
