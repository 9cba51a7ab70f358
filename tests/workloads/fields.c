/* Causes kernel events with every kind of field. Prints "ready", waits for a byte, causes them, prints "done", and
 * waits for the end of its input. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void say_and_wait(const char *line) {
    char byte;
    if (write(1, line, strlen(line)) < 0 || read(0, &byte, 1) < 0) abort();
}

int main(int argc, char **argv) {
    if (argc > 1) return say_and_wait("done\n"), 0;
    say_and_wait("ready\n");

    if (write(open("/proc/self/oom_score_adj", O_WRONLY), "7", 1) != 1) abort();
    prctl(PR_SET_NAME, "fifteen bytes..");
    prctl(PR_SET_NAME, "gr\303\274n");
    raise(SIGURG);
    if (open("/no/such/file", O_RDONLY) != -1) abort();
    if (fork() == 0) _exit(0);
    wait(NULL);
    usleep(1000);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1)) abort();
    close(listener);

    execl(argv[0], argv[0], "again", NULL);
    abort();
}
