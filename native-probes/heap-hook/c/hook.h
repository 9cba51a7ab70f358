/* The heap hook runs inside the profiled program, on its threads.
 *
 * The tempting way in is dlopen, but that takes the loader's and malloc's locks, which the program may hold, and needs
 * a path that the program can see. So the daemon maps this image itself, fills in each `real_NAME`, and points the
 * program's references to NAME at `hook_NAME`. The image is never unmapped, since the program may keep such a pointer.
 *
 * The hook takes no lock, holds no descriptor, leaves errno alone, and has no thread-local storage. It reads memory
 * that might not be there only through `copy_in`. Every wait ends when the reader's heartbeat does.
 *
 * The layouts here are mirrored in native-probes/heap/src/layout.rs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)
/* A hook takes more arguments than its function may have. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include "system.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_add_fetch(&(place), value, __ATOMIC_ACQ_REL)
#define SWAP_IF(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)
#define LINE __attribute__((aligned(64)))
#define SLOW static __attribute__((noinline))
/* On the path of every event. All that it calls is inlined, except what is SLOW or RARE. */
#define FAST static __attribute__((noinline, flatten))
#define RARE __attribute__((noinline))

/* Every hooked function takes and returns integers or pointers, which the calling conventions treat alike. Four are in
 * registers everywhere. Later ones may be words of the caller's frame, which a tail call would write over. */
#define ARGUMENTS word a, word b, word c, word d
#define LONG_ARGUMENTS ARGUMENTS, word e, word f, word g, word h
#define ALL a, b, c, d, e, f, g, h
typedef word function(ARGUMENTS);
typedef word long_function(LONG_ARGUMENTS);
#define HOOK(name) function *real_##name; word hook_##name(ARGUMENTS)
#define REAL(name) real_##name(a, b, c, d)
/* A hook that jumps, with all its arguments as they are, to the function that its body returns. */
#define ROUTED_HOOK(name) \
    long_function *real_##name; \
    __attribute__((used)) long_function *route_##name(ARGUMENTS); \
    __asm__(".pushsection .text\n.balign 16\n.type hook_" #name ",%function\nhook_" #name ":\n" \
            CALL_AND_JUMP("route_" #name) "\n.size hook_" #name ",.-hook_" #name "\n.popsection"); \
    long_function *route_##name(ARGUMENTS)

enum { MAX_FRAMES = 256, MAX_MODULES = 4096, MAX_STACK_ID = (1 << 24) - 1, STATISTICS_BYTES = 896 << 10 };
enum kind {
    NOTHING, ALLOCATE, RELEASE, MAP, UNMAP, STACK, FRAMES, THREAD,
    /* The reader knows what each range is used for, and turns these into mappings and unmappings. */
    RESERVE, MAP_UNBACKED, OPEN, CLOSE, MOVE_FROM, COPY_FROM, MOVE_TO
};
/* Why a stack lacks its outer frames. */
enum cut { WHOLE, TOO_DEEP, UNREADABLE, RULELESS };
enum option {
    BLOCKED = 1, FRAME_POINTERS = 2, HEAP = 4, MAPPINGS = 8, RELEASE_STACKS = 16, UNMAP_STACKS = 32, CHILDREN = 64,
    COUNTER = 128
};

/* `tag` is written last: kind (4 bits), lap (12), stack id (24), thread id (24), from the lowest bit. */
struct cell { uint64_t tag, words[3]; };
struct module { uint64_t start, end, eh_frame_header; };
/* The hook raises `asked`, and the reader copies it to `answered` when it is done. */
struct request { uint64_t asked, answered; };
/* An announcement has a process or thread id, and one of these in its high half. The reader sets TAKEN, then clears it. */
enum news { FORKED = 1, EXECUTES, SPAWNS };
enum { ANNOUNCEMENTS = 64, QUESTION_BITS = 6 };
#define TAKEN (1ull << 63)
/* About a place in the code. The reader writes its rule, and as `check` the two combined, and then clears `asked`. */
struct question { uint64_t asked, rule, check; };

/* The memory that is shared with the reader. One ring for all threads keeps the order in which addresses are reused. */
struct ring {
    LINE uint64_t head;
    LINE uint64_t tail;
    LINE uint64_t heartbeat;
    uint64_t closed, dead_heartbeat;
    LINE uint64_t lost_to_full_ring;
    uint64_t lost_in_hook, bell, left_for_seccomp;
    LINE struct request modules_request;
    uint64_t module_count, statistics_state, statistics_size, forks_under_way;
    /* An address that is in no module. The reader clears it, having added that module if it could. */
    uint64_t wanted_code;
    LINE uint64_t announcements[ANNOUNCEMENTS];
    struct question questions[1 << QUESTION_BITS];
    __attribute__((aligned(4096))) struct module modules[MAX_MODULES];
    __attribute__((aligned(128 << 10))) char statistics[STATISTICS_BYTES];
    struct cell cells[];
};

/* Which words decided a walk: their offsets from the caller's sp. A greater length means that it cannot be retraced. */
enum { MAX_TRAIL = 166 };
struct trail { uint32_t length; bool needs_fp, lacks_rule; uint32_t offsets[MAX_TRAIL]; };
/* A trail, with the words that were found on it. The version is odd while it is written. */
struct memo {
    LINE uint64_t version;
    uint64_t key, sp, fp;
    uint32_t id, length, needs_fp, offsets[MAX_TRAIL];
    word words[MAX_TRAIL];
};

/* What the hook knows of one thread. Only the thread that has set the lowest bit of `key` touches a ring. */
struct thread {
    LINE uint64_t key;
    int64_t bytes_until_sample;
    struct ring *ring;
    uint32_t cell_bits, in_allocator;
    /* The key, while the thread is in the allocator for a block that is not sampled. */
    uint64_t passing;
    uint64_t session, tid, random, named_at;
    /* The part of the thread's own stack that is known to be mapped, and a page below it that was not. */
    uint64_t stack_low, stack_high, stack_gap;
    uint64_t frames[MAX_FRAMES];
    struct trail trail;
};

enum { THREAD_BITS = 11, THREAD_PROBES = 8, RULE_BITS = 16, STACK_BITS = 18, MEMO_BITS = 10 };
enum { BUCKET_BITS = 15, BUCKET_SIZE = 8 };

/* The daemon writes these while every thread is stopped. */
struct settings {
    /* The ring's address, plus the logarithm of its number of cells. Zero turns the hook off. */
    uint64_t ring;
    uint64_t session, options, max_frames, min_size, sample_interval, main_stack_top, allocator_start, allocator_end;
};

/* A child of fork finds all this zeroed, until the daemon gives it a ring. Caches are keyed by session, and never cleared. */
struct state {
    __attribute__((aligned(65536))) struct settings settings;
    LINE uint64_t unloads;
    uint64_t unloads_seen, no_module_request_before;
    LINE uint64_t last_stack_id;
    __attribute__((aligned(4096))) struct thread threads[1 << THREAD_BITS];
    struct { uint64_t check, rule; } rules[1 << RULE_BITS];
    uint64_t stacks[1 << STACK_BITS];
    struct memo memos[1 << MEMO_BITS];
    /* The recorded blocks, when not all are: how many each bucket has, and their addresses. */
    uint32_t bucket_use[1 << BUCKET_BITS];
    LINE uint64_t buckets[1 << BUCKET_BITS][BUCKET_SIZE];
};
extern struct state state;

/* The registers of the code that called a hook. */
struct caller { uint64_t pc, sp, fp; };
#if !defined(__arm__)
#define frame_pointers() (*(word *)__builtin_frame_address(0))
#endif
#define CALLER ((struct caller){(word)__builtin_return_address(0), (word)__builtin_dwarf_cfa(), frame_pointers()})

static inline uint64_t spread(uint64_t value, int bits) { return value * 0x9e3779b97f4a7c15 >> (64 - bits); }
static inline bool has(enum option option) { return state.settings.options & option; }
static inline bool is_off(enum option option) { return !LOAD(state.settings.ring) || !has(option); }
static inline bool is_selective(void) { return state.settings.sample_interval | state.settings.min_size; }
/* Changes when cached rules and stacks stop being true. */
static inline uint64_t epoch(const struct thread *thread) { return (thread->session + LOAD(state.unloads)) * 0xd6e8feb86659fd93; }

#define IN_ALLOCATOR(thread, call) \
    ({ (thread)->in_allocator = true; word result_ = (call); (thread)->in_allocator = false; result_; })

/* record.c. `enter` gives nothing when the call is not to be recorded. */
struct thread *enter(void);
struct thread *claim(uint64_t key, uint64_t tid);
void wait_for_other_threads(void);
void leave(struct thread *thread);
void record(struct thread *thread, enum kind kind, uint64_t address, uint64_t size, const struct caller *caller);
/* A release takes its place in the ring before the memory can be reused, and is filled in once it has happened. */
struct pending { uint64_t position, stack, time; };
struct pending begin_release(struct thread *thread, const struct caller *caller);
void end_release(struct thread *thread, struct pending pending, enum kind kind, uint64_t address, uint64_t size);

/* ring.c */
#define NO_ROOM UINT64_MAX
/* How long a heartbeat may stand still. */
#define PATIENCE_NS 2000000000
struct wait { uint64_t heartbeat, since, pause_ns; };
uint64_t now(int clock);
uint64_t event_time(void);
void ring_bell(struct ring *ring);
bool keep_waiting(struct ring *ring, struct wait *wait);
uint64_t reserve(struct thread *thread, uint64_t cells);
void commit(struct thread *thread, uint64_t position, enum kind kind, uint64_t stack, uint64_t a, uint64_t b, uint64_t c);
void ask_reader(struct ring *ring, struct request *request);

/* rules.c: how to get from a frame to its caller's. */
enum base { UNKNOWN_CODE, OUTERMOST, FROM_SP, FROM_FP, FRAME_RECORD, SIGNAL_FRAME, LEAF, FROM_R11, NO_RULE };
/* The saved registers are at these offsets from the canonical frame address. Zero means not saved. */
union rule {
#if defined(__arm__)
    struct { int64_t base : 5, frame_offset : 23, return_offset : 12, fp_offset : 12, r11_offset : 12; };
#else
    struct { int64_t base : 4, frame_offset : 24, return_offset : 18, fp_offset : 18; };
#endif
    uint64_t bits;
};
/* False if it may be known later. */
bool find_rule(struct ring *ring, const struct module *module, uint64_t pc, union rule *rule);

/* unwind.c: set by the daemon with each list of modules, and cleared by `dlclose`. A child of fork keeps it. */
extern uint64_t code_version;
/* Fills `thread->frames`, innermost first, and `thread->trail`. */
uint64_t unwind(struct thread *thread, struct caller caller);

/* memo.c: a stack's id, or zero. */
uint64_t recall_stack(const struct thread *thread, const struct caller *caller, uint64_t epoch);
void memorise_stack(struct thread *thread, const struct caller *caller, uint64_t epoch, uint64_t id);

/* mappings.c: each calls `real`, which takes the arguments of the system call. */
typedef word mapping_call(long_function *real, LONG_ARGUMENTS, struct caller caller);
RARE mapping_call map, unmap, remap, protect;

/* other_allocators.c */
extern uint64_t loads_to_watch;
RARE void watch_loader(uint64_t pc);

/* sample.c */
bool select_block(struct thread *thread, uint64_t size);
void remember_block(uint64_t address);
bool forget_block(uint64_t address);

/* processes.c: where `syscall` goes on, for a call that is not about memory. */
extern long_function *real_syscall;
long_function *route_process_call(ARGUMENTS);

/* statistics.c */
enum { STATISTICS_WANTED = 1, STATISTICS_BUSY, STATISTICS_TEXT, STATISTICS_MALLINFO, STATISTICS_NONE };
RARE void write_statistics(struct thread *thread);
