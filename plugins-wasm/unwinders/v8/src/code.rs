//! Which functions are at a place in bytecode, or in the code that V8 has compiled.

use hiprofiler_sdk::unwinder::{Function, Stack, number};

use crate::functions::{Frame, Functions};
use crate::heap::{Heap, Type, small};
use crate::maglev::Maglev;

const SEARCH_BYTES: u64 = 4 << 10;
const MOST_SEARCHES: u64 = 64;
const MOST_INLINED: usize = 64;
/// In a `Code`.
const INSTRUCTION_START: u64 = 40;
/// In a `DeoptimizationData`.
const INLINED_COUNT: u64 = 1;

type Witnesses = [(u64, u64); 1];

pub struct Compiled {
    /// Innermost first. Empty for baseline code, whose frame is as the interpreter's.
    pub frames: Vec<Frame>,
    /// If the function has yet to make its frame or has left it, how far up the stack its return address is.
    pub return_slot: Option<u64>,
}

impl Compiled {
    /// `None` for code that is not JavaScript's. Otherwise with the bytes that tell it from any that takes its place.
    pub fn read(heap: Heap, functions: &mut Functions, pc: u64) -> Option<(Option<Self>, Witnesses)> {
        let Some((instructions, code, start)) = find_code(heap, pc) else { return Some((None, [(pc, 1)])) };
        let (layout, witness) = (heap.layout, [(instructions - 1, 16)]);
        let (data, return_slot) = (heap.field(code, layout.code_data)?, return_slot(heap, start, pc));
        let shared = |object: u64| {
            if heap.type_of(object)? == Type::SharedWrapper { heap.field(object, 8) } else { Some(object) }
        };
        let outermost = match heap.type_of(data) {
            Some(Type::Bytecode) => return Some((Some(Self { frames: Vec::new(), return_slot }), witness)),
            Some(Type::Array) if let Some(outermost) = heap.element(data, layout.data_shared).and_then(shared) => {
                outermost
            }
            _ => {
                return Some((
                    Some(Self { frames: vec![unnamed("(regular expression or stub)")], return_slot: None }),
                    witness,
                ));
            }
        };
        let table = heap.field(code, layout.code_data + 8).and_then(|table| heap.bytes(table)).unwrap_or_default();
        let (mut position, mut frames) =
            (position_at(heap, &table, pc - start).filter(|_| return_slot.is_none()), Vec::new());
        if table.is_empty() && return_slot.is_none() {
            let found = Maglev::of(heap, code, data, start).and_then(|it| it.places(pc - start));
            let found =
                found.filter(|it| it.0.len() <= MOST_INLINED && it.0.first().is_some_and(|it| it.shared == outermost));
            let has_inlined = heap.element(data, INLINED_COUNT).and_then(small).is_some_and(|count| count > 0);
            if has_inlined && found.as_ref().is_none_or(|(_, is_all)| !is_all) {
                frames.push(unnamed("(itself, or functions inlined with no positions)"));
            }
            if let Some((places, _)) = found {
                for place in places.iter().rev() {
                    frames.push(functions.frame(
                        heap,
                        place.shared,
                        bytecode_position(heap, place.bytecode, place.offset),
                    )?);
                }
                return Some((Some(Self { frames, return_slot }), witness));
            }
        }
        // A position may name an inlining, which has the function and the position of its call.
        while let Some(inlining) =
            position.and_then(|it| (it >> 31 & 0xffff).checked_sub(1)).filter(|_| frames.len() < MOST_INLINED)
        {
            let inlinings = heap.bytes(heap.element(data, layout.data_inlinings)?)?;
            let literal =
                heap.element(heap.element(data, layout.data_literals)?, number(&inlinings, 16 * inlining + 8, 4)?);
            frames.push(functions.frame(
                heap,
                literal.map_or(Some(outermost), shared)?,
                position.and_then(script_offset),
            )?);
            position = number(&inlinings, 16 * inlining, 8);
        }
        frames.push(functions.frame(heap, outermost, position.and_then(script_offset))?);
        Some((Some(Self { frames, return_slot }), witness))
    }

    pub fn add_to(&self, stack: &mut Stack) {
        self.frames.iter().for_each(|(function, line)| stack.add(function, *line));
    }
}

pub fn unnamed(name: &str) -> Frame {
    (Function { name: name.into(), file: String::new() }.into(), 0)
}

/// Instructions follow a header, which points to their `Code`. Returns both, and their start.
fn find_code(heap: Heap, pc: u64) -> Option<(u64, u64, u64)> {
    let chunks = (0..MOST_SEARCHES).map_while(|back| (pc & !(SEARCH_BYTES - 1)).checked_sub(back * SEARCH_BYTES));
    chunks.map_while(|from| Some((from, heap.memory.bytes(from, SEARCH_BYTES)?))).find_map(|(from, bytes)| {
        (0..SEARCH_BYTES / 8).rev().map(|word| 8 * word).filter(|offset| from + offset < pc).find_map(|offset| {
            let is_pointer = |word: &u64| word & 7 == 1 && (1 << 24..1 << 48).contains(word);
            let [map, code] = [offset, offset + 8].map(|at| number(&bytes, at, 8).filter(is_pointer));
            heap.type_by_map(map.filter(|_| code.is_some())?).filter(|&it| it == Type::Instructions)?;
            let start = heap.memory.word(heap.of_type(code?, Type::Code)? - 1, INSTRUCTION_START)?;
            (from + offset..=pc).contains(&start).then_some((from + offset + 1, code?, start))
        })
    })
}

fn return_slot(heap: Heap, start: u64, pc: u64) -> Option<u64> {
    const ENTER: &[u8] = b"\x55\x48\x89\xe5";
    const LEAVE: &[u8] = b"\x48\x8b\xe5\x5d";
    let find = |code: &[u8], wanted: &[u8]| code.windows(wanted.len()).position(|it| it == wanted);
    let entering = find(&heap.memory.bytes(start, 96)?, ENTER).map(|offset| start + offset as u64);
    let before = heap.memory.bytes(pc.checked_sub(20)?, 20)?;
    // Nothing but a test of the count of arguments lies between leaving the frame and `ret`.
    let has_left = find(&before, LEAVE)
        .is_some_and(|at| !before[at + LEAVE.len()..].iter().any(|byte| [0xc2, 0xc3].contains(byte)));
    match entering {
        Some(push) if pc == push + 1 => Some(8),
        _ => (has_left || entering.is_some_and(|push| pc <= push)).then_some(0),
    }
}

/// The offset in its script of an offset in bytecode. V8 makes the table only when it needs one itself.
pub fn bytecode_position(heap: Heap, bytecode: u64, offset: u64) -> Option<u64> {
    let table = heap.bytes(heap.field(bytecode, heap.layout.bytecode_positions)?)?;
    position_at(heap, &table, offset).and_then(script_offset)
}

/// The last position at or before an offset in the code. Each entry is two varints: a step of the offset, above some
/// flags, and a step of the position.
fn position_at(heap: Heap, table: &[u8], wanted: u64) -> Option<u64> {
    let mut numbers = table
        .split_inclusive(|byte| byte & 0x80 == 0)
        .map(|it| it.iter().rev().fold(0, |all, byte| all << 7 | u64::from(byte & 0x7f)));
    let flag_bits = if heap.layout.version < 1400 { 1 } else { 2 };
    // Offsets count from -1, which stands for a function's entry.
    let (mut offset, mut position, mut found) = (0, 0_u64, None);
    while let Some((step, zigzag)) = numbers.next().zip(numbers.next()) {
        offset = (step >> flag_bits).saturating_add(offset);
        position = position.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        if offset > wanted.saturating_add(1) {
            break;
        }
        found = Some(position).filter(|it| it & 1 == 0).or(found);
    }
    found
}

fn script_offset(position: u64) -> Option<u64> {
    (position >> 1 & 0x3fff_ffff).checked_sub(1)
}
