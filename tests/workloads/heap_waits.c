/* Threads that are blocked in calls which a stop would disturb. Usage: heap_waits SCENE STOP_FILE. It prints "ready" once
 * they sleep. When STOP_FILE exists it lets them finish, checks that each call did all of its work, leaks 4242 bytes from
 * last_leak and prints "done".
 * all     One thread for each call, and one that waits for a timeout. The first thread polls.
 * alone   The only thread is blocked in sendfile.
 * stream  The only thread writes large blocks to a pipe that is being read.
 * strict  The only thread reads, in seccomp's strict mode. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), abort()))

enum { SIZE = 1 << 20 };
enum call { SENDFILE, WRITE, WRITEV, PWRITEV2, SEND, SENDMMSG, WAITALL, LOWAT, RECVMMSG, EPOLL, CALLS };

static void *volatile sink;
static const char *stop_file;
static char block[SIZE];
static int ends[CALLS][2];
static volatile pid_t tids[CALLS];

__attribute__((noinline, noipa)) void last_leak(void) { sink = malloc(4242); }

static void *make_call(void *which) {
    int call = (long)which, end = ends[call][0], file = memfd_create("block", 0), poller = epoll_create1(0);
    struct iovec whole = {block, SIZE}, byte = {block, 1};
    struct mmsghdr large = {.msg_hdr = {.msg_iov = &whole, .msg_iovlen = 1}}, small = {.msg_hdr = {.msg_iov = &byte, .msg_iovlen = 1}};
    struct epoll_event event = {EPOLLIN, {0}};
    CHECK(!ftruncate(file, SIZE) && !epoll_ctl(poller, EPOLL_CTL_ADD, end, &event));
    if (call == LOWAT) CHECK(!setsockopt(end, SOL_SOCKET, SO_RCVLOWAT, &(int){2}, sizeof(int)));
    if (call >= WAITALL && call < EPOLL) CHECK(write(ends[call][1], "x", 1) == 1);
    tids[call] = gettid();
    if (call == SENDFILE) CHECK(sendfile(end, file, NULL, SIZE) == SIZE);
    if (call == WRITE) CHECK(write(end, block, SIZE) == SIZE);
    if (call == WRITEV) CHECK(writev(end, &whole, 1) == SIZE);
    if (call == PWRITEV2) CHECK(syscall(SYS_pwritev2, end, &whole, 1, -1L, -1L, 0) == SIZE);
    if (call == SEND) CHECK(send(end, block, SIZE, 0) == SIZE);
    if (call == SENDMMSG) CHECK(sendmmsg(end, &large, 1, 0) == 1 && large.msg_len == SIZE);
    if (call == WAITALL) CHECK(recv(end, block, 2, MSG_WAITALL) == 2);
    if (call == LOWAT) CHECK(read(end, block, 2) == 2);
    if (call == RECVMMSG) CHECK(recvmmsg(end, (struct mmsghdr[]){small, small}, 2, 0, NULL) == 2);
    if (call == EPOLL) CHECK(epoll_wait(poller, &event, 1, 1000000) == 1);
    return NULL;
}

/* How often a thread has gone to sleep, or -1 if it is awake. */
static long sleeps_of(pid_t tid) {
    char text[8192] = "";
    snprintf(text, sizeof text, "/proc/%d/status", tid);
    int file = open(text, O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && !close(file));
    return strstr(text, "State:\tS") ? atol(strchr(strstr(text, "\nvoluntary"), '\t')) : -1;
}

static void say_ready_and_wait(void) {
    puts("ready"), fflush(stdout);
    while (access(stop_file, F_OK)) usleep(5000);
}

static void unblock(int call) {
    if (call >= WAITALL) CHECK(write(ends[call][1], "x", 1) == 1);
    else CHECK(recv(ends[call][1], block, SIZE, MSG_WAITALL) == SIZE);
}

static void all(void) {
    pthread_t threads[CALLS];
    long sleeps[CALLS];
    for (long call = 0; call < CALLS; call++) {
        CHECK(!pthread_create(&threads[call], NULL, make_call, (void *)call));
        while (!tids[call] || (sleeps[call] = sleeps_of(tids[call])) < 0) usleep(1000);
    }
    say_ready_and_wait();
    /* Had it been woken, its timeout would have begun again. */
    CHECK(sleeps_of(tids[EPOLL]) == sleeps[EPOLL]);
    for (int call = 0; call < CALLS; call++) unblock(call), pthread_join(threads[call], NULL);
}

/* Returns in the parent. The child serves it once it sleeps. */
static void fork_peer(int call) {
    pid_t parent = getpid();
    if (fork()) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (sleeps_of(parent) < 0) usleep(1000);
    say_ready_and_wait(), unblock(call), _exit(0);
}

static void stream(void) {
    int pipe_ends[2];
    CHECK(!pipe(pipe_ends));
    if (!fork()) {
        for (close(pipe_ends[1]); read(pipe_ends[0], block, SIZE) > 0;) usleep(100);
        _exit(0);
    }
    puts("ready"), fflush(stdout);
    while (access(stop_file, F_OK)) CHECK(write(pipe_ends[1], block, SIZE) == SIZE);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    stop_file = argv[2];
    for (int call = 0; call < CALLS; call++) CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends[call]));
    if (!strcmp(argv[1], "all")) all();
    if (!strcmp(argv[1], "alone")) fork_peer(SENDFILE), make_call((void *)SENDFILE), wait(NULL);
    if (!strcmp(argv[1], "stream")) stream();
    if (!strcmp(argv[1], "strict")) {
        fork_peer(EPOLL), CHECK(!prctl(PR_SET_SECCOMP, 1));
        syscall(SYS_exit, read(ends[EPOLL][0], block, 1) != 1 || write(1, "done\n", 5) != 5);
    }
    last_leak(), puts("done");
}
