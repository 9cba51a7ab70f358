/* Asks the allocator for its own statistics, on a thread that is known not to be inside it. */
#include "hook.h"

enum { MALLINFO_FIELDS = 10 };
struct mallinfo2 { word fields[MALLINFO_FIELDS]; };
void (*real_malloc_stats_print)(void (*)(void *, const char *), void *, const char *);
struct mallinfo2 (*real_mallinfo2)(void);
int *(*real___errno_location)(void);

static void append(void *context, const char *text) {
    struct ring *ring = context;
    uint64_t size = ring->statistics_size;
    while (*text && size < STATISTICS_BYTES) ring->statistics[size++] = *text++;
    ring->statistics_size = size;
}

static void widen(uint64_t *to, struct mallinfo2 from) {
    for (int at = 0; at < MALLINFO_FIELDS; at++) to[at] = from.fields[at];
}

void write_statistics(struct thread *thread) {
    struct ring *ring = thread->ring;
    if (!SWAP_IF(ring->statistics_state, STATISTICS_WANTED, STATISTICS_BUSY)) return;
    int spare = 0, *error = real___errno_location ? real___errno_location() : &spare, saved = *error;
    uint64_t outcome = STATISTICS_NONE;
    thread->in_allocator = true;
    if (real_malloc_stats_print) real_malloc_stats_print(append, ring, NULL), outcome = STATISTICS_TEXT;
    else if (real_mallinfo2) widen((uint64_t *)ring->statistics, real_mallinfo2()), outcome = STATISTICS_MALLINFO;
    thread->in_allocator = false, *error = saved;
    STORE(ring->statistics_state, outcome);
}

__attribute__((used)) void write_statistics_now(void) {
    struct thread *thread = enter();
    if (thread) write_statistics(thread), leave(thread);
}

/* For a program that is asleep. The daemon makes a thread that is in one of libc's sleeping calls come here, with the
 * address to go on at pushed below any red zone. It needs no more help, so the daemon may die meanwhile. */
#if defined(__x86_64__)
/* A shadow stack forbids a return that no call led to, so this ends in a jump. Every system call gives up rcx. */
__asm__(".text\n.globl statistics_detour\n.hidden statistics_detour\nstatistics_detour:\n"
        "pushfq\n.irp r,rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11,rbp\npush %\\r\n.endr\n"
        "mov %rsp,%rbp\nsub $512,%rsp\nand $-64,%rsp\nfxsave64 (%rsp)\n"
        "call write_statistics_now\n"
        "fxrstor64 (%rsp)\nmov %rbp,%rsp\n"
        ".irp r,rbp,r11,r10,r9,r8,rdi,rsi,rdx,rcx,rax\npop %\\r\n.endr\npopfq\npop %rcx\nlea 128(%rsp),%rsp\nnotrack jmp *%rcx\n");
#elif defined(__arm__)
/* Every processor that runs a 64-bit kernel has all 32 of these vectors. */
__asm__(".text\n.balign 4\n.fpu neon\n.globl statistics_detour\n.hidden statistics_detour\nstatistics_detour:\n"
        "push {r0-r4,ip,lr}\nmrs r0,apsr\nvmrs r1,fpscr\npush {r0,r1}\nvpush {d0-d7}\nvpush {d16-d31}\n"
        "mov r4,sp\nbic sp,r4,#7\nbl write_statistics_now\nmov sp,r4\n"
        "vpop {d16-d31}\nvpop {d0-d7}\npop {r0,r1}\nmsr apsr_nzcvqg,r0\nvmsr fpscr,r1\npop {r0-r4,ip,lr}\nldr pc,[sp],#16\n");
#else
#define VECTORS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
/* No jump is without a register. The one that is given up is x17, which libc's wrappers of these calls do not use. */
__asm__(".text\n.balign 4\n.globl statistics_detour\n.hidden statistics_detour\nstatistics_detour:\n"
        ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,18,30\nstr x\\r,[sp,-16]!\n.endr\n"
        "mrs x0,nzcv\nmrs x1,fpsr\nstp x0,x1,[sp,-16]!\nsub sp,sp,512\n"
        ".irp r," VECTORS "\nstr q\\r,[sp,16*\\r]\n.endr\n"
        "bl write_statistics_now\n"
        ".irp r," VECTORS "\nldr q\\r,[sp,16*\\r]\n.endr\n"
        "add sp,sp,512\nldp x0,x1,[sp],16\nmsr nzcv,x0\nmsr fpsr,x1\n"
        ".irp r,30,18,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0,17\nldr x\\r,[sp],16\n.endr\nret x17\n");
#endif
