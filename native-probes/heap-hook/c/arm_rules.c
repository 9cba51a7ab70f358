/* Takes the place of rules.c for 32-bit Arm. Most of its C has no tables in memory, and Thumb code keeps no chain of
 * frame pointers. So the reader, which has the files and can read the code, is asked once for each address. */
#include "hook.h"

/* Threads may take each other's place, and then ask again. */
bool find_rule(struct ring *ring, const struct module *module, uint64_t pc, union rule *rule) {
    uint64_t asked = pc | LOAD(state.unloads) << 33, began = now(MONOTONIC_CLOCK);
    struct question *question = &ring->questions[spread(asked, QUESTION_BITS)];
    struct wait wait = {0, 0, 0};
    do {
        rule->bits = LOAD(question->rule);
        if ((LOAD(question->check) ^ rule->bits) == asked) return true;
        if (SWAP_IF(question->asked, 0, asked)) ring_bell(ring);
    } while (keep_waiting(ring, &wait) && now(MONOTONIC_CLOCK) - began < 5ull * PATIENCE_NS);
    return rule->bits = 0, false;
}
