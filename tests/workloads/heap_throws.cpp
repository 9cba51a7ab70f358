// Throws through allocating code, and out of operator new itself. Leaks 4000 bytes from leak_new.
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

static void *volatile sink;

__attribute__((noinline, noipa)) void leak_new() { sink = new int[1000]; }

int main() {
    int caught = 0;
    volatile std::size_t too_much = std::size_t(-1) / 2 + 4096;
    for (int round = 0; round < 100; round++) {
        try { throw std::runtime_error(std::string(100, 'x')); } catch (const std::exception &) { caught++; }
        try { sink = operator new(too_much); } catch (const std::bad_alloc &) { caught++; }
        sink = operator new(64, std::align_val_t(256));
        operator delete(sink, std::align_val_t(256));
    }
    leak_new();
    std::printf("caught %d\n", caught);
}
