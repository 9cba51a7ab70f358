// Makes mappings whose figures are known, prints where each begins, and stops itself.
//
// usage: mappings FILE
//   anonymous: 4096 kB, of which 1024 kB are written and 64 kB more are locked, which makes a mapping of its own
//   FILE:      512 kB, private, all of it written
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KB 1024
// Keeps the kernel from merging a mapping with its neighbours, at any page size.
#define GAP (64 * KB)

static char *map_between_gaps(size_t size, int flags, int file)
{
    char *gaps = mmap(NULL, size + 2 * GAP, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (gaps == MAP_FAILED || mmap(gaps + GAP, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0) == MAP_FAILED)
        err(1, "mmap");
    return gaps + GAP;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: mappings FILE");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);

    char *anonymous = map_between_gaps((4096 + 64) * KB, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    memset(anonymous, 1, 1024 * KB);
    if (mlock(anonymous + 4096 * KB, 64 * KB) != 0)
        err(1, "mlock");

    int file = open(argv[1], O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, 512 * KB) != 0)
        err(1, "%s", argv[1]);
    char *of_file = map_between_gaps(512 * KB, MAP_PRIVATE, file);
    memset(of_file, 1, 512 * KB);

    printf("%lx %lx\n", (unsigned long)anonymous, (unsigned long)of_file);
    fflush(stdout);
    raise(SIGSTOP);
    return 0;
}
