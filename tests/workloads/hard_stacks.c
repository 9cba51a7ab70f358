// Spins under callers that a plain copy of the stack, or plain unwind tables, would lose. Usage: hard_stacks [endless] MODE
// Where `left` and `right` take turns, they lead to the same frames at the same addresses, and spin in a function that
// says which of them it was.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#define KEPT __attribute__((noipa))
#define SPIN for (volatile long done = 0; done < 100000; done++) {}
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

typedef void step(void);
static step *volatile leaf, *volatile middle;
static const char *mode;
static int is_endless;

KEPT void for_left(void) { SPIN }
KEPT void for_right(void) { SPIN }
KEPT void left(void) { leaf = for_left, middle(); NO_TAIL_CALL; }
KEPT void right(void) { leaf = for_right, middle(); NO_TAIL_CALL; }

KEPT void with_array(void) {
    volatile char untouched[300000];
    untouched[0] = 0, leaf();
    __asm__ volatile("" ::"r"(untouched) : "memory");
}

KEPT void recurse(int levels) {
    volatile char filler[200];
    filler[0] = 0, levels ? recurse(levels - 1) : leaf();
    __asm__ volatile("" ::"r"(filler) : "memory");
}

KEPT void deep(void) { recurse(800); NO_TAIL_CALL; }
KEPT void plain(void) { leaf(); NO_TAIL_CALL; }
KEPT void handler(int number) { (void)number, leaf(); NO_TAIL_CALL; }
KEPT void signalled(void) { raise(SIGUSR1); NO_TAIL_CALL; }
KEPT int compare(const void *one, const void *other) { return leaf(), one < other; }
KEPT void sorting(void) { qsort((char[2]){0}, 2, 1, compare); NO_TAIL_CALL; }

KEPT void *take_turns(void *unused) {
    while (is_endless || clock() < CLOCKS_PER_SEC) left(), right();
    return unused;
}

KEPT void in_fiber(void) { take_turns(NULL); NO_TAIL_CALL; }

// Puts a copy of the page with `padded` in its place, from code that is in another.
__attribute__((aligned(4096), section(".text.moved"))) KEPT void padded(void) { leaf(); NO_TAIL_CALL; }
__attribute__((aligned(4096), section(".text.moved"))) KEPT static void move_code(void) {
    static char copy[4096];
    void *page = (void *)padded;
    memcpy(copy, page, sizeof copy);
    mmap(page, sizeof copy, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, copy, sizeof copy);
    mprotect(page, sizeof copy, PROT_READ | PROT_EXEC);
}

static int is(const char *name) { return !strcmp(mode, name); }

int main(int count, char **arguments) {
    static char other_stack[1 << 16];
    mode = arguments[count - 1], is_endless = count > 2;
    middle = is("array") ? with_array : is("deep") ? deep : is("sorting") ? sorting : strstr(mode, "signal") ? signalled : plain;
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = is("signal-stack") ? SA_ONSTACK : 0}, NULL);
    if (is("moved")) move_code(), middle = padded;
    puts("ready"), fflush(stdout);
    if (is("thread")) {
        pthread_t thread;
        return pthread_create(&thread, NULL, take_turns, NULL) || pthread_join(thread, NULL);
    }
#ifdef __GLIBC__
    if (is("fiber")) {
        ucontext_t fiber, back;
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, fiber.uc_link = &back;
        makecontext(&fiber, in_fiber, 0);
        return swapcontext(&back, &fiber);
    }
#endif
    return take_turns(NULL) != NULL;
}
