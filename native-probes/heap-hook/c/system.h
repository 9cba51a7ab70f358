/* The system calls of the hook. The daemon checks these against the program's seccomp filters before it attaches. */
#pragma once

#include <sys/syscall.h>

typedef uintptr_t word;
#define AT(type, address) ((type *)(word)(address))

enum { REAL_CLOCK = 0, MONOTONIC_CLOCK = 1, PAGE = 4096 };

#if defined(__x86_64__)
static inline long system_call(long number, long a, long b, long c, long d, long e) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
}

static inline uint64_t thread_pointer(void) {
    uint64_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

#define CALL_AND_JUMP(router) \
    "endbr64\npush %rbp\nmov %rsp,%rbp\n.irp r,rax,rax,rdi,rsi,rdx,rcx,r8,r9\npush %\\r\n.endr\ncall " router \
    "\nmov %rax,%r11\n.irp r,r9,r8,rcx,rdx,rsi,rdi,rax,rax,rbp\npop %\\r\n.endr\njmp *%r11"

enum { DWARF_FP = 6, DWARF_SP = 7, HAS_LINK_REGISTER = false };
/* Where the kernel's signal frame has the interrupted registers. */
enum { SAVED_FP = 120, SAVED_SP = 160, SAVED_PC = 168, SAVED_LINK = 0 };
/* libc's .eh_frame marks the code that a signal handler returns to. */
#define SIGNAL_RETURN_CODE 0
static inline uint64_t code_address(uint64_t saved) { return saved; }
#elif defined(__aarch64__)
static inline long system_call(long number, long a, long b, long c, long d, long e) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                     x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}

static inline uint64_t thread_pointer(void) {
    uint64_t pointer;
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
    return pointer;
}

#define CALL_AND_JUMP(router) \
    "stp x29,x30,[sp,-80]!\nmov x29,sp\n.irp r,0,1,2,3,4,5,6,7\nstr x\\r,[sp,16+8*\\r]\n.endr\nbl " router \
    "\nmov x16,x0\n.irp r,0,1,2,3,4,5,6,7\nldr x\\r,[sp,16+8*\\r]\n.endr\nldp x29,x30,[sp],80\nbr x16"

enum { DWARF_FP = 29, DWARF_SP = 31, HAS_LINK_REGISTER = true };
enum { SAVED_FP = 544, SAVED_LINK = 552, SAVED_SP = 560, SAVED_PC = 568 };
/* mov x8, #SYS_rt_sigreturn; svc 0. It has no .eh_frame. */
#define SIGNAL_RETURN_CODE 0xd4000001d2801168

/* Without the signature that pointer authentication adds, whose size only the processor knows. This is xpaclri,
 * which does nothing where there is no such thing. */
static inline uint64_t code_address(uint64_t saved) {
    register uint64_t link __asm__("x30") = saved;
    __asm__("hint 7" : "+r"(link));
    return link;
}
#elif defined(__arm__)
/* The compiler leaves r7 and r11 as the program has them. */
static inline long system_call(long number, long a, long b, long c, long d, long e) {
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d,
                     r4 __asm__("r4") = e, r5 __asm__("r5") = 0;
    __asm__ volatile("mov ip, r7\nmov r7, %1\nsvc 0\nmov r7, ip"
                     : "+r"(r0) : "r"(number), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5) : "ip", "memory");
    return r0;
}

static inline uint64_t thread_pointer(void) {
    word pointer;
    __asm__("mrc p15, 0, %0, c13, c0, 3" : "=r"(pointer));
    return pointer;
}

static inline uint64_t frame_pointers(void) {
    word r7, r11;
    __asm__ volatile("mov %0, r7\nmov %1, r11" : "=r"(r7), "=r"(r11));
    return r7 | (uint64_t)r11 << 32;
}

#define CALL_AND_JUMP(router) "push {r0-r4,lr}\nbl " router "\nmov ip,r0\npop {r0-r4,lr}\nbx ip"

#define SYS_mmap SYS_mmap2
/* These take times as the other architectures do. */
#undef SYS_clock_gettime
#undef SYS_clock_nanosleep
#define SYS_clock_gettime SYS_clock_gettime64
#define SYS_clock_nanosleep SYS_clock_nanosleep_time64
#else
#error "the heap hook is for x86_64, aarch64 and 32-bit Arm"
#endif

static inline long read_process(uint64_t tid, void *to, uint64_t from, uint64_t size) {
    word local[2] = {(word)to, size}, remote[2] = {from, size};
    return system_call(SYS_process_vm_readv, tid, (long)local, 1, (long)remote, 1);
}

/* A seccomp filter may make it fail, in any way, and a kernel may lack it. */
static inline bool can_read_process(uint64_t tid) {
    uint8_t bytes[2] = {0, 0};
    return read_process(tid, bytes, (word)&bytes[1], 1) == 1;
}

/* The kernel reads the new signal mask before it finds that there is no such way to set one. The second call shows that
 * the answer is the kernel's, and no filter's. */
static inline bool is_readable(uint64_t address) {
    enum { NO_SUCH_WAY = -1, BAD_ADDRESS = -14, INVALID = -22 };
    return address >= PAGE && system_call(SYS_rt_sigprocmask, NO_SUCH_WAY, address & -8, 0, 8, 0) == INVALID &&
           system_call(SYS_rt_sigprocmask, NO_SUCH_WAY, -PAGE, 0, 8, 0) == BAD_ADDRESS;
}

static inline bool can_read_memory(uint64_t tid) { return can_read_process(tid) || is_readable((word)&tid); }

/* Reads part of one page through the kernel, which gives an error where a load would give a crash. Where that is not
 * allowed, it asks first and then loads. Returns how many bytes it got. */
static __attribute__((noinline)) uint64_t copy_in(uint64_t tid, void *to, uint64_t from, uint64_t size) {
    if (read_process(tid, to, from, size) == (long)size) return size;
    if (can_read_process(tid) || !is_readable(from)) return 0;
    for (uint64_t at = 0; at < size; at++) ((uint8_t *)to)[at] = AT(volatile uint8_t, from)[at];
    return size;
}

static inline uint64_t ask_tid(void) { return system_call(SYS_gettid, 0, 0, 0, 0, 0); }

/* A few bytes of the program's memory, so that neighbouring reads cost one system call. */
struct window {
    uint64_t tid, start, size;
    bool failed;
    uint8_t bytes[256];
};

static inline void open_window(struct window *window, uint64_t tid) {
    window->tid = tid, window->start = 0, window->size = 0, window->failed = false;
}

/* A little-endian number. Zero, with `failed` set, if it is not mapped. */
static inline uint64_t peek(struct window *window, uint64_t address, int size) {
    uint64_t value = 0;
    for (int index = 0; index < size; index++, address++) {
        if (address - window->start >= window->size) {
            window->start = address & -(uint64_t)sizeof window->bytes;
            window->size = window->failed ? 0 : copy_in(window->tid, window->bytes, window->start, sizeof window->bytes);
            if (window->size != sizeof window->bytes) return window->size = 0, window->failed = true, 0;
        }
        value |= (uint64_t)window->bytes[address - window->start] << 8 * index;
    }
    return value;
}
