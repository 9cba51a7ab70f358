// A toy interpreter, which keeps its frames on the heap. Build it with `cc -O2 -rdynamic toy.c -o toy`.
#include <stdlib.h>

struct function {
    const char *name;
    long work;
    const struct function *callees[3];
};

struct frame {
    struct frame *caller;
    const struct function *function;
};

struct frame *volatile toy_running;

static const struct function chop = {"chop", 30000, {0}}, stir = {"stir", 10000, {0}}, cook = {"cook", 0, {&chop, &stir}};

static void run(const struct function *function) {
    volatile struct frame *frame = malloc(sizeof *frame);
    frame->caller = toy_running;
    frame->function = function;
    toy_running = (struct frame *)frame;
    for (volatile long done = 0; done < function->work; done++) {}
    for (const struct function *const *callee = function->callees; *callee; callee++) run(*callee);
    toy_running = frame->caller;
    free((void *)frame);
}

int main(int count, char **arguments) {
    for (long left = count > 1 ? atol(arguments[1]) : -1; left; left--) run(&cook);
}
