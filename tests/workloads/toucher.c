/* Prints "ready", and at a line of input takes a fault on each of PAGES new pages. Then it prints "done", and waits.
 * Usage: toucher PAGES */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const size_t page = (size_t)getpagesize(), size = page * (size_t)(argc > 1 ? atoi(argv[1]) : 1);
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    puts("ready"), fflush(stdout), getchar();
    for (size_t at = 0; at < size; at += page) memory[at] = 1;
    puts("done"), fflush(stdout), getchar();
}
