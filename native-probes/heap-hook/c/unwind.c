/* Walks the calling thread's stack, with one cached rule for each return address. */
#include "hook.h"

enum { MAX_STACK_BYTES = 256 << 20, MAX_FRAME_BYTES = 64 << 10, QUIET_NS = 100000000 };

uint64_t code_version;

static const struct module *find_module(const struct ring *ring, word pc) {
    uint64_t low = 0, high = LOAD(ring->module_count);
    if (high > MAX_MODULES) return NULL;
    while (low < high) {
        const struct module *module = &ring->modules[(low + high) / 2];
        if (pc < module->start) high = (low + high) / 2;
        else if (pc >= module->end) low = (low + high) / 2 + 1;
        else return module;
    }
    return NULL;
}

/* Asking for one module takes no longer in a large program. Threads that ask at once may get nothing. */
SLOW const struct module *ask_for_module(struct ring *ring, word pc) {
    uint64_t began = now(MONOTONIC_CLOCK);
    struct wait wait = {0, 0, 0};
    STORE(ring->wanted_code, pc), ring_bell(ring);
    while (LOAD(ring->wanted_code) == pc && keep_waiting(ring, &wait) && now(MONOTONIC_CLOCK) - began < PATIENCE_NS) {}
    return find_module(ring, pc);
}

/* The reader lists the program's code. Waiting for it also lets it open a new library while that is still there. */
static bool learn_rule(struct ring *ring, uint64_t pc, bool is_certain, union rule *rule) {
    uint64_t unloads = LOAD(state.unloads);
    if (unloads != LOAD(state.unloads_seen)) ask_reader(ring, &ring->modules_request), STORE(state.unloads_seen, unloads);
    const struct module *module = find_module(ring, pc);
    if (!module && is_certain && LOAD(ring->module_count)) module = ask_for_module(ring, pc);
    rule->bits = 0;
    if (!module) {
        /* A broken chain of frames gives many addresses that are not code, and those must not stall the program. */
        if (!is_certain && now(MONOTONIC_CLOCK) < LOAD(state.no_module_request_before)) return false;
        ask_reader(ring, &ring->modules_request);
        module = find_module(ring, pc);
        if (!module) return STORE(state.no_module_request_before, now(MONOTONIC_CLOCK) + QUIET_NS), true;
    }
    return find_rule(ring, module, pc, rule);
}

/* An entry that two threads write at once fails its check, and is learnt again. */
static inline union rule rule_at(struct ring *ring, uint64_t pc, uint64_t epoch, bool is_certain) {
    __typeof__(&state.rules[0]) entry = &state.rules[spread(pc, RULE_BITS)];
    union rule rule = {.bits = LOAD(entry->rule)};
    if (__builtin_expect((LOAD(entry->check) ^ rule.bits) == (pc ^ epoch), 1)) return rule;
    union rule learnt;
    if (learn_rule(ring, pc, is_certain, &learnt)) STORE(entry->rule, learnt.bits), STORE(entry->check, pc ^ epoch ^ learnt.bits);
    return learnt;
}

/* A rule that was not asked for may be learnt later, and the walk would then go further. */
static bool is_cached(uint64_t pc, uint64_t epoch) {
    return LOAD(state.rules[spread(pc, RULE_BITS)].check) == (pc ^ epoch);
}

/* Whether everything from `sp` to the top of the thread's own stack is mapped. It is not on a coroutine's stack or a
 * signal's. Both glibc and musl keep a thread's control block at the top of its stack. */
static bool is_on_own_stack(struct thread *thread, uint64_t sp) {
    if (!thread->stack_high) {
        uint64_t top = thread_pointer();
        if (thread->tid == (uint64_t)system_call(SYS_getpid, 0, 0, 0, 0, 0)) top = state.settings.main_stack_top ?: top;
        thread->stack_low = thread->stack_high = top, thread->stack_gap = 0;
    }
    if (sp >= thread->stack_low) return sp < thread->stack_high;
    if (thread->stack_low - sp > MAX_STACK_BYTES || sp < thread->stack_gap) return false;
    uint8_t byte;
    for (uint64_t page = sp & -(uint64_t)PAGE; page < thread->stack_low; page += PAGE)
        if (!copy_in(thread->tid, &byte, page, 1)) return thread->stack_gap = page, false;
    thread->stack_low = sp & -(uint64_t)PAGE;
    return true;
}

static __attribute__((noinline)) uint64_t peek_word(struct window *window, uint64_t address) { return peek(window, address, sizeof(word)); }

static inline void extend_trail(struct trail *trail, uint64_t offset, uint64_t span) {
    if (trail->length < MAX_TRAIL && offset < span) trail->offsets[trail->length++] = offset;
    else trail->length = MAX_TRAIL + 1;
}

#define READ(address) ((address) - low < span ? *AT(word, address) : peek_word(&window, address))
#define WORD(address) (extend_trail(trail, (address) - low, span), READ(address))
/* A frame pointer's register often holds data. So where it was read from joins the trail only once it is used. */
#define READ_POINTER(name, address) (name##_place = (address), name = READ(name##_place))
#define POINTER(name) (name##_place ? extend_trail(trail, name##_place - low, span) : (void)(trail->needs_fp = true), name)
#define READ_FP(address) READ_POINTER(fp, address)
#define FP POINTER(fp)

uint64_t unwind(struct thread *thread, struct caller caller) {
    struct window window;
    open_window(&window, thread->tid);
    struct ring *ring = LOAD(thread->ring);
    if (!ring) return 0;
    word pc = caller.pc, sp = caller.sp, fp = caller.fp, fp_place = 0, link = 0, count = 0;
    word low = sp, span = is_on_own_stack(thread, sp) && thread->stack_high - sp > 8 ? thread->stack_high - sp - 7 : 0;
    uint64_t key = epoch(thread), most = state.settings.max_frames < MAX_FRAMES ? state.settings.max_frames : MAX_FRAMES;
    struct trail *trail = &thread->trail;
    trail->length = trail->needs_fp = trail->lacks_rule = 0;
#if defined(__arm__)
    word r11 = caller.fp >> 32, r11_place = 0;
    /* The lowest bit of `pc` marks Thumb code. */
    for (bool was_interrupted = false; count < most && pc > PAGE;) {
        uint64_t place = pc | (uint64_t)was_interrupted << 32;
        union rule rule = rule_at(ring, place, key, !count);
        if (rule.base == UNKNOWN_CODE && !is_cached(place, key)) trail->length = MAX_TRAIL + 1;
        if (rule.base != UNKNOWN_CODE || !count) thread->frames[count++] = (pc & ~1) + was_interrupted;
        if (rule.base == OUTERMOST) break;
        if (rule.base == SIGNAL_FRAME) {
            /* Where the kernel has saved r0 to r15, and then the status. */
            word saved = sp + rule.frame_offset;
            READ_FP(saved + 4 * 7), READ_POINTER(r11, saved + 4 * 11), sp = WORD(saved + 4 * 13), link = WORD(saved + 4 * 14);
            pc = WORD(saved + 4 * 15) | (WORD(saved + 4 * 16) >> 5 & 1), was_interrupted = true;
            continue;
        }
        bool has_rule = rule.base == FROM_SP || rule.base == FROM_FP || rule.base == FROM_R11;
        word frame = (rule.base == FROM_FP ? FP : rule.base == FROM_R11 ? POINTER(r11) : sp) + rule.frame_offset;
        if ((trail->lacks_rule = !has_rule || frame < sp + !was_interrupted)) break;
        /* What lies below the stack pointer has been popped already. */
#define IS_SAVED(offset) ((offset) && frame + (offset) >= sp)
        pc = IS_SAVED(rule.return_offset) ? WORD(frame + rule.return_offset) : link;
        if (IS_SAVED(rule.fp_offset)) READ_FP(frame + rule.fp_offset);
        if (IS_SAVED(rule.r11_offset)) READ_POINTER(r11, frame + rule.r11_offset);
        sp = frame, link = 0, was_interrupted = false;
    }
#else
    bool is_certain = true, is_sp_known = true;
    for (pc = code_address(pc); count < most && pc > PAGE;) {
        /* A return address may be the first byte of the next function. */
        union rule rule = rule_at(ring, pc - 1, key, is_certain);
        if (rule.base == UNKNOWN_CODE && !is_certain && !is_cached(pc - 1, key)) trail->length = MAX_TRAIL + 1;
        if (rule.base == UNKNOWN_CODE && count) break;
        thread->frames[count++] = pc;
        uint64_t frame;
        if (__builtin_expect(rule.base == FROM_SP || rule.base == FROM_FP, 1)) {
            frame = (rule.base == FROM_SP ? sp : FP) + rule.frame_offset;
            if (!is_sp_known && rule.base == FROM_SP) frame = FP - rule.fp_offset;
            if (frame <= sp || (!is_sp_known && !rule.fp_offset)) break;
            is_sp_known = true, link = 0;
            pc = WORD(frame + rule.return_offset);
            if (rule.fp_offset) READ_FP(frame + rule.fp_offset);
        } else if (rule.base == FRAME_RECORD || (rule.base == SIGNAL_FRAME && !is_sp_known)) {
            if (FP % 8 || fp < PAGE) break;
            /* Go calls C on another stack than its own. A record there must lead on to one just above it. */
            if (fp - sp > MAX_STACK_BYTES && (!is_certain || WORD(fp) - fp - 1 >= MAX_FRAME_BYTES)) break;
            frame = fp + 16, pc = WORD(fp + 8), READ_FP(fp), is_certain = false;
            /* On aarch64 the record may be anywhere in its frame, so the next frame too is found by its record. */
            is_sp_known = !HAS_LINK_REGISTER, link = 0;
        } else if (rule.base == SIGNAL_FRAME) {
            /* The kernel's ucontext. The interrupted instruction is not a return address, hence the 1. */
            frame = WORD(sp + SAVED_SP), pc = WORD(sp + SAVED_PC) + 1, READ_FP(sp + SAVED_FP);
            if (HAS_LINK_REGISTER) link = WORD(sp + SAVED_LINK);
        } else if (HAS_LINK_REGISTER && rule.base == LEAF) {
            /* Only a function that a signal has interrupted can still have its return address in a register. */
            frame = sp + rule.frame_offset, pc = link, link = 0;
        } else {
            break;
        }
        sp = frame, pc = code_address(pc);
    }
#endif
    return count;
}
