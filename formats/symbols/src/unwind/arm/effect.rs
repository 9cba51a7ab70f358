//! What an Arm or Thumb instruction does to a frame. The encodings are those of Arm's manual for ARMv7-A.

pub(super) const SP: u8 = 13;
pub(super) const LR: u8 = 14;
pub(super) const PC: u8 = 15;
pub(super) const ALWAYS: u8 = 14;

/// Registers are sets of bits, and the lowest lies lowest on the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    Push {
        registers: u16,
        bytes: u16,
    },
    Pop {
        registers: u16,
        bytes: u16,
    },
    /// Of the link register, from this far above the stack pointer.
    Reload(u16),
    /// The first register becomes the second and a number.
    Set(u8, u8, i32),
    LoseStack,
    /// It reads a word that lies among the code, this far past its own word.
    Constant(u32),
    Call,
    /// By this many bytes from the instruction, if the condition holds.
    Branch(i32, u8),
    JumpTo(u8),
    /// A table of branches follows, with entries of this size.
    Switch(u8),
    /// The conditions of the next instructions.
    IfThen(u8),
    /// A jump that cannot be followed, or a trap.
    Stop,
}

/// No flags decide it, so both ways are open.
const MAYBE: u8 = 15;

fn signed(value: u32, bits: u32) -> i32 {
    (value << (32 - bits)).cast_signed() >> (32 - bits)
}

fn push(registers: u32) -> Effect {
    Effect::Push { registers: registers as u16, bytes: 4 * (registers as u16).count_ones() as u16 }
}

pub(super) fn pop(registers: u32) -> Effect {
    Effect::Pop { registers: registers as u16, bytes: 4 * (registers as u16).count_ones() as u16 }
}

pub(super) fn grow(bytes: i32) -> Effect {
    Effect::Set(SP, SP, -bytes)
}

fn copy(to: u32, from: u32, offset: i32) -> Effect {
    match to as u8 {
        PC if offset == 0 => Effect::JumpTo(from as u8),
        PC => Effect::Stop,
        to => Effect::Set(to, from as u8, offset),
    }
}

fn overwrite(register: u32) -> Effect {
    match register as u8 {
        SP => Effect::LoseStack,
        PC => Effect::Stop,
        _ => Effect::None,
    }
}

/// Its effect, its size and its condition.
pub(super) fn decode(code: &[u8], is_thumb: bool) -> Option<(Effect, u64, u8)> {
    let half = |at: usize| Some(u32::from(u16::from_le_bytes(*code.get(at..)?.first_chunk()?)));
    Some(match half(0)? {
        first if is_thumb && first < 0xe800 => (narrow(first), 2, ALWAYS),
        first if is_thumb => (wide(first, half(2)?), 4, ALWAYS),
        low => (arm(half(2)? << 16 | low), 4, ((half(2)? >> 12) as u8).min(ALWAYS)),
    })
}

fn narrow(it: u32) -> Effect {
    let (byte, to, from) = (it & 0xff, it >> 4 & 8 | it & 7, it >> 3 & 15);
    match it >> 8 {
        0x30..=0x37 => copy(it >> 8 & 7, it >> 8 & 7, byte as i32),
        0x44 => overwrite(to),
        0x46 => copy(to, from, 0),
        0x47 if it & 0x80 != 0 => Effect::Call,
        0x47 => Effect::JumpTo(from as u8),
        0x48..=0x4f => Effect::Constant(4 + 4 * byte),
        0xa8..=0xaf => copy(it >> 8 & 7, SP.into(), 4 * byte as i32),
        0xb0 => grow(4 * (it as i32 & 0x7f) * if it & 0x80 != 0 { 1 } else { -1 }),
        0xb1 | 0xb3 | 0xb9 | 0xbb => Effect::Branch(4 + (it >> 3 & 0x40 | it >> 2 & 0x3e) as i32, MAYBE),
        0xb4 | 0xb5 => push(byte | (it & 0x100) << 6),
        0xbc | 0xbd => pop(byte | (it & 0x100) << 7),
        0xbf if it & 15 != 0 => Effect::IfThen(byte as u8),
        0xd0..=0xdd => Effect::Branch(4 + signed(byte << 1, 9), MAYBE),
        0xde => Effect::Stop,
        0xe0..=0xe7 => Effect::Branch(4 + signed(it << 1, 12), ALWAYS),
        _ => Effect::None,
    }
}

fn wide(first: u32, second: u32) -> Effect {
    let (from, to, moved, byte) = (first & 15, second >> 8 & 15, 1_u16 << (second >> 12), second as u16 & 0xff);
    let number = (first & 0x400) << 1 | second >> 4 & 0x700 | second & 0xff;
    let rotated = if number < 0x400 { number & 0xff } else { (number & 0x7f | 0x80).rotate_right(number >> 7) };
    let (sign, j1, j2, low) = (first >> 10 & 1, second >> 13 & 1, second >> 11 & 1, (second & 0x7ff) << 1);
    match (first, second) {
        (0xe92d, _) => push(second),
        (0xe8bd, _) => pop(second),
        (0xf84d, _) if to == 0xd => Effect::Push { registers: moved, bytes: byte },
        (0xf85d, _) if to == 0xb => Effect::Pop { registers: moved, bytes: byte },
        (0xe96d, _) => Effect::Push { registers: moved | 1 << to, bytes: 4 * byte },
        (0xe8fd, _) => Effect::Pop { registers: moved | 1 << to, bytes: 4 * byte },
        (0xf8dd, 0xe000..=0xefff) => Effect::Reload(second as u16 & 0xfff),
        (0xf8df, ..0xd000) => Effect::Constant(4 + (second & 0xfff)),
        (0xed9f | 0xeddf, _) => Effect::Constant(4 + 4 * u32::from(byte)),
        (0xed2d | 0xed6d, _) => grow(4 * i32::from(byte)),
        (0xecbd | 0xecfd, _) => grow(-4 * i32::from(byte)),
        (0xe8df, 0xf000..=0xf01f) => Effect::Switch(1 + (second >> 4 & 1) as u8),
        (0xf850..=0xf85f | 0xf8d0..=0xf8df, _) => overwrite(second >> 12),
        (0xf000..=0xf7ff, 0xc000..) => Effect::Call,
        (0xf7f0..=0xf7ff, 0xa000..=0xafff) => Effect::Stop,
        (0xf000..=0xf7ff, 0x8000..) if second & 0x1000 != 0 => {
            let high = sign << 24 | (j1 ^ sign ^ 1) << 23 | (j2 ^ sign ^ 1) << 22 | (first & 0x3ff) << 12;
            Effect::Branch(4 + signed(high | low, 25), ALWAYS)
        }
        (0xf000..=0xf7ff, 0x8000..) if first >> 6 & 15 < 14 => {
            Effect::Branch(4 + signed(sign << 20 | j2 << 19 | j1 << 18 | (first & 0x3f) << 12 | low, 21), MAYBE)
        }
        // With the counter as their destination, these are comparisons.
        (0xf000..=0xf7ff, ..0x8000) | (0xea00..=0xebff, _) if to != 15 => match first & 0xfbf0 {
            0xf100 | 0xf110 => copy(to, from, rotated.cast_signed()),
            0xf1a0 | 0xf1b0 => copy(to, from, rotated.cast_signed().wrapping_neg()),
            0xf200 => copy(to, from, number.cast_signed()),
            0xf2a0 => copy(to, from, -number.cast_signed()),
            _ => overwrite(to),
        },
        _ => Effect::None,
    }
}

fn arm(it: u32) -> Effect {
    let (from, to, byte, split) = (it >> 16 & 15, it >> 12 & 15, it & 0xff, (it >> 4 & 0xf0 | it & 15) as u16);
    let rotated = byte.rotate_right(it >> 7 & 30).cast_signed();
    let (is_register_form, is_extra) = (it & 1 << 25 == 0, it & 0x90 == 0x90);
    match it >> 16 & 0xfff {
        0xa00..=0xbff if it >> 28 == 15 => Effect::Call,
        _ if it >> 28 == 15 => Effect::None,
        0x92d => push(it),
        0x8bd => pop(it),
        0x52d => Effect::Push { registers: 1 << to, bytes: it as u16 & 0xfff },
        0x49d => Effect::Pop { registers: 1 << to, bytes: it as u16 & 0xfff },
        0x16d if it & 0xf0 == 0xf0 => Effect::Push { registers: 3 << to, bytes: split },
        0x0cd if it & 0xf0 == 0xd0 => Effect::Pop { registers: 3 << to, bytes: split },
        0x59d if to == 14 => Effect::Reload(it as u16 & 0xfff),
        0x59f if to < 13 => Effect::Constant(8 + (it & 0xfff)),
        0xd9f | 0xddf => Effect::Constant(8 + 4 * byte),
        0xd2d | 0xd6d => grow(4 * byte as i32),
        0xcbd | 0xcfd => grow(-4 * byte as i32),
        0x280..=0x29f => copy(to, from, rotated),
        0x240..=0x25f => copy(to, from, rotated.wrapping_neg()),
        0x08f if it & 0xfff0 == 0xf100 => Effect::Switch(4),
        0x1a0 | 0x1b0 if it & 0xff0 == 0 => copy(to, it & 15, 0),
        0x12f if it & 0xfff0 == 0xff10 => Effect::JumpTo(it as u8 & 15),
        0x12f if it & 0xfff0 == 0xff30 => Effect::Call,
        0xa00..=0xaff => Effect::Branch(8 + signed(it << 2, 26), ALWAYS),
        0xb00..=0xbff => Effect::Call,
        0x7f0..=0x7ff if it & 0xf0 == 0xf0 => Effect::Stop,
        0x800..=0x9ff if it & 0x10_8000 == 0x10_8000 => Effect::Stop,
        // Comparisons, hints and products have no destination there.
        0x000..=0x3ff if it >> 23 & 3 != 2 && !(is_register_form && is_extra) => overwrite(to),
        0x400..=0x7ff if it & 1 << 20 != 0 && (is_register_form || it & 0x10 == 0) => overwrite(to),
        _ => Effect::None,
    }
}
