/* Reads the rule for one address from .eh_frame, as the LSB and DWARF 5 (section 6.4) describe it. Only the frame
 * address, the return address and the frame pointer are followed. Whatever needs more gets the frame-pointer rule. */
#include "hook.h"

enum { MAX_ENTRY_BYTES = 1 << 20, MAX_REMEMBERED = 4, EXPRESSION = -1 };

struct cursor { struct window window; uint64_t at; };
struct row { int32_t base, frame_offset, return_offset, fp_offset; };
struct common { uint64_t code_factor, return_register, start, end; int64_t data_factor; uint8_t encoding; bool has_data, is_signal; };

static __attribute__((noinline)) uint64_t take(struct cursor *cursor, int size) {
    cursor->at += size;
    return peek(&cursor->window, cursor->at - size, size);
}

static uint64_t take_leb(struct cursor *cursor, bool is_signed) {
    uint64_t value = 0, byte;
    int shift = 0;
    do byte = take(cursor, 1), value |= (byte & 127) << shift, shift += 7;
    while (byte & 128 && shift < 63);
    return is_signed && byte & 64 ? value | ~0ull << shift : value;
}

static uint64_t take_pointer(struct cursor *cursor, uint8_t encoding) {
    uint64_t base = (encoding & 0x70) == 0x10 ? cursor->at : 0;
    switch (encoding & 15) {
    case 1: case 9: return base + take_leb(cursor, encoding & 8);
    case 2: return base + take(cursor, 2);
    case 3: return base + take(cursor, 4);
    case 10: return base + (int16_t)take(cursor, 2);
    case 11: return base + (int32_t)take(cursor, 4);
    default: return base + take(cursor, 8);
    }
}

/* The last entry that starts at or before `pc`, from the sorted table that every linker writes in one form. */
static uint64_t find_entry(struct cursor *cursor, uint64_t header, uint64_t pc) {
    cursor->at = header;
    if (take(cursor, 4) != 0x3b031b01) return 0;
    take(cursor, 4);
    uint64_t low = 0, high = take(cursor, 4), found = 0, table = cursor->at;
    while (low < high && !cursor->window.failed) {
        uint64_t middle = (low + high) / 2;
        cursor->at = table + 8 * middle;
        if (header + (int32_t)take(cursor, 4) > pc) high = middle;
        else found = header + (int32_t)take(cursor, 4), low = middle + 1;
    }
    return found;
}

static bool read_common(struct cursor *cursor, struct common *common) {
    uint64_t length = take(cursor, 4), letters = 0, letter;
    common->end = cursor->at + length;
    if (length > MAX_ENTRY_BYTES || take(cursor, 4) != 0) return false;
    uint64_t version = take(cursor, 1);
    for (int shift = 0; (letter = take(cursor, 1)); shift += 8) {
        if (shift == 64) return false;
        letters |= letter << shift;
    }
    common->code_factor = take_leb(cursor, false), common->data_factor = take_leb(cursor, true);
    common->return_register = version == 1 ? take(cursor, 1) : take_leb(cursor, false);
    common->has_data = (letters & 255) == 'z', common->is_signal = false, common->encoding = 0;
    uint64_t data_size = common->has_data ? take_leb(cursor, false) : 0;
    common->start = cursor->at + data_size;
    for (; letters; letters >>= 8) {
        letter = letters & 255;
        if (letter == 'R') common->encoding = take(cursor, 1);
        if (letter == 'L') take(cursor, 1);
        if (letter == 'P') take_pointer(cursor, take(cursor, 1));
        if (letter == 'S') common->is_signal = true;
    }
    return true;
}

static void save(const struct common *common, struct row *row, uint64_t number, int64_t offset) {
    if (number == common->return_register) row->return_offset = offset;
    if (number == DWARF_FP) row->fp_offset = offset;
}

/* Runs instructions until the row is that of `distance` bytes into the function. */
static bool run(struct cursor *cursor, uint64_t end, const struct common *common, uint64_t distance, struct row *row) {
    struct row initial = *row, remembered[MAX_REMEMBERED];
    int depth = 0;
    for (uint64_t location = 0; cursor->at < end && location <= distance && !cursor->window.failed;) {
        uint64_t code = take(cursor, 1), number = code & 63, size;
        switch (code >> 6 ? code & 0xc0 : code) {
        case 0x40: location += number * common->code_factor; break;
        case 0x02: case 0x03: case 0x04: location += take(cursor, 1 << (code - 2)) * common->code_factor; break;
        case 0x05: case 0x11: number = take_leb(cursor, false); /* fall through */
        case 0x80: save(common, row, number, take_leb(cursor, code == 0x11) * common->data_factor); break;
        case 0x06: number = take_leb(cursor, false); /* fall through */
        case 0xc0: save(common, row, number, number == DWARF_FP ? initial.fp_offset : initial.return_offset); break;
        case 0x07: case 0x08: save(common, row, take_leb(cursor, false), 0); break;
        case 0x09: case 0x14: case 0x15: save(common, row, take_leb(cursor, false), 0), take_leb(cursor, false); break;
        case 0x0a: if (depth == MAX_REMEMBERED) return false; remembered[depth++] = *row; break;
        case 0x0b: if (!depth) return false; *row = remembered[--depth]; break;
        case 0x0c: row->base = take_leb(cursor, false); /* fall through */
        case 0x0e: row->frame_offset = take_leb(cursor, false); break;
        case 0x12: row->base = take_leb(cursor, false); /* fall through */
        case 0x13: row->frame_offset = take_leb(cursor, true) * common->data_factor; break;
        case 0x0d: row->base = take_leb(cursor, false); break;
        case 0x0f: row->base = EXPRESSION, size = take_leb(cursor, false), cursor->at += size % MAX_ENTRY_BYTES; break;
        case 0x10: case 0x16:
            save(common, row, take_leb(cursor, false), 0);
            size = take_leb(cursor, false), cursor->at += size % MAX_ENTRY_BYTES;
            break;
        case 0x2e: take_leb(cursor, false); break;
        case 0x00: case 0x2d: break;
        default: return false;
        }
    }
    return !cursor->window.failed;
}

static union rule read_rule(uint64_t eh_frame_header, uint64_t pc) {
    const union rule fallback = {.base = FRAME_RECORD};
    struct cursor cursor;
    struct common common;
    open_window(&cursor.window, ask_tid());
    if (SIGNAL_RETURN_CODE && peek(&cursor.window, pc + 1, 8) == SIGNAL_RETURN_CODE) return (union rule){.base = SIGNAL_FRAME};
    cursor.window.failed = false;
    uint64_t entry = cursor.at = find_entry(&cursor, eh_frame_header, pc);
    if (!entry) return fallback;
    uint64_t length = take(&cursor, 4), back = take(&cursor, 4);
    cursor.at = entry + 4 - back;
    if (length > MAX_ENTRY_BYTES || !read_common(&cursor, &common)) return fallback;
    struct row row = {EXPRESSION, 0, 0, 0};
    cursor.at = common.start;
    if (!run(&cursor, common.end, &common, 0, &row)) return fallback;

    cursor.at = entry + 8;
    uint64_t start = take_pointer(&cursor, common.encoding), size = take_pointer(&cursor, common.encoding & 15);
    if (pc - start >= size) return fallback;
    if (common.is_signal) return (union rule){.base = SIGNAL_FRAME};
    uint64_t data_size = common.has_data ? take_leb(&cursor, false) : 0;
    cursor.at += data_size % MAX_ENTRY_BYTES;
    if (!run(&cursor, entry + 4 + length, &common, pc - start, &row)) return fallback;
    if (row.base != DWARF_SP && row.base != DWARF_FP) return fallback;
    if (!row.return_offset && HAS_LINK_REGISTER && row.base == DWARF_SP) return (union rule){{LEAF, row.frame_offset, 0, 0}};
    if (!row.return_offset) return (union rule){.base = OUTERMOST};
    union rule rule = {{row.base == DWARF_SP ? FROM_SP : FROM_FP, row.frame_offset, row.return_offset, row.fp_offset}};
    bool fits = rule.frame_offset == row.frame_offset && rule.return_offset == row.return_offset && rule.fp_offset == row.fp_offset;
    return fits ? rule : fallback;
}

bool find_rule(struct ring *ring, const struct module *module, uint64_t pc, union rule *rule) {
    uint64_t header = module->eh_frame_header;
    *rule = header && !has(FRAME_POINTERS) ? read_rule(header, pc) : (union rule){.base = FRAME_RECORD};
    return true;
}
