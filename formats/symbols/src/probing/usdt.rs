//! The notes that `sys/sdt.h` leaves in a binary.

use object::{Object, ObjectSection};

use super::{Function, MOST_ARGUMENTS, Operand, Shape};
use crate::Binary;

const NOTE_TYPE: u32 = 3;

pub(super) fn all(binary: &Binary) -> Vec<Function> {
    let Some((_, file)) = binary.files().next() else { return Vec::new() };
    let base = file.section_by_name(".stapsdt.base").map(|section| section.address());
    let mut rest = file.section_by_name(".note.stapsdt").and_then(|section| section.data().ok()).unwrap_or_default();
    let notes = std::iter::from_fn(|| {
        let mut word = || Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?));
        let (name_bytes, value_bytes, kind) = (word()? as usize, word()? as usize, word()?);
        rest.split_off(..name_bytes.next_multiple_of(4))?;
        Some((kind, &rest.split_off(..value_bytes.next_multiple_of(4))?[..value_bytes]))
    });
    let probe = |(_, note): (u32, &[u8])| {
        let (addresses, texts) = note.split_first_chunk::<24>()?;
        let [address, linked_base, semaphore] =
            std::array::from_fn(|at| u64::from_le_bytes(addresses.as_chunks().0[at]));
        // Prelinking moves the sections, and leaves the notes.
        let offset_of = |address: u64| {
            binary.offset_of(address.wrapping_add(base.unwrap_or(linked_base)).wrapping_sub(linked_base))
        };
        let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
        Some(Function {
            name: format!("{}:{}", texts.next()?, texts.next()?),
            offset: offset_of(address)?,
            is_call: false,
            is_go: false,
            semaphore: if semaphore == 0 { 0 } else { offset_of(semaphore)? },
            arguments: texts.next()?.replace(", ", ",").split_whitespace().take(MOST_ARGUMENTS).map(argument).collect(),
            result: Shape::Missing,
        })
    };
    notes.filter(|(kind, _)| *kind == NOTE_TYPE).filter_map(probe).collect()
}

/// From a size, which is negative for a signed number, and an assembler's operand.
fn argument(text: &str) -> (Operand, Shape) {
    let read = || {
        let (size, place) = text.split_once('@')?;
        let size = size.parse::<i8>().ok().filter(|size| (1..=8).contains(&size.unsigned_abs()))?;
        let shape = if size < 0 { Shape::Signed(size.unsigned_abs()) } else { Shape::Unsigned(size.unsigned_abs()) };
        let distance = |text: &str| if text.is_empty() { Some(0) } else { text.trim_start_matches('#').parse().ok() };
        let operand = if let Some((before, inside)) = place.strip_suffix(')').and_then(|it| it.split_once('(')) {
            Operand::Memory(register(inside)?, distance(before)?)
        } else if let Some(inside) = place.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            let (base, after) = inside.split_once(',').unwrap_or((inside, ""));
            Operand::Memory(register(base)?, distance(after)?)
        } else {
            let constant = place.trim_start_matches(['$', '#']).parse().ok().map(Operand::Constant);
            constant.or_else(|| register(place).map(Operand::Register))?
        };
        Some((operand, shape))
    };
    read().unwrap_or((Operand::Constant(0), Shape::Missing))
}

/// The kernel's name for the whole register of which this is the low part.
fn register(name: &str) -> Option<String> {
    let numbered =
        |digits: &str, range: std::ops::Range<u8>| digits.parse().ok().filter(|number| range.contains(number));
    let Some(name) = name.strip_prefix('%') else {
        let number = name.strip_prefix(['x', 'w']).and_then(|digits| numbered(digits, 0..31));
        return number.map(|number| format!("x{number}")).or((name == "sp").then(|| name.into()));
    };
    if let Some(number) = name.strip_prefix('r').and_then(|it| numbered(it.trim_end_matches(['d', 'w', 'b']), 8..16)) {
        return Some(format!("r{number}"));
    }
    let is_part_of = |whole: &&str| {
        let low_byte = format!("{}l", whole.trim_end_matches('x'));
        name == *whole || name == low_byte || name.strip_prefix(['r', 'e']) == Some(whole)
    };
    ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp"].into_iter().find(is_part_of).map(String::from)
}

#[test]
fn both_assemblers_operands_are_read_and_others_are_missing() {
    let (register, memory) =
        (|name: &str| Operand::Register(name.into()), |name: &str, at| Operand::Memory(name.into(), at));
    assert_eq!(argument("-4@%edi"), (register("di"), Shape::Signed(4)));
    assert_eq!(argument("1@%r9b"), (register("r9"), Shape::Unsigned(1)));
    assert_eq!(["1@%al", "1@%sil", "8@w3"].map(|text| argument(text).0), ["ax", "si", "x3"].map(register));
    assert_eq!(
        ["8@-8(%rbp)", "8@[sp,16]", "8@(%rax)"].map(|text| argument(text).0),
        [memory("bp", -8), memory("sp", 16), memory("ax", 0)]
    );
    assert_eq!(argument("-4@$-5").0, Operand::Constant(-5));
    for text in ["8@total(%rip)", "8@(%rax,%rbx,8)", "8f@%xmm0", "1@%ah", "@"] {
        assert_eq!(argument(text).1, Shape::Missing, "{text}");
    }
}
