//! In V8 13.6, Maglev's code has no positions. But each of its calls and checks has a *translation*, which says how to
//! turn its frame into the interpreter's frames: one for each function that is inlined there.

use hiprofiler_sdk::unwinder::number;

use crate::heap::{Heap, small};

const VERSION: u64 = 1306;
const KIND: u64 = 11;
/// In a `Code`.
const FLAGS: u64 = 52;
const INSTRUCTION_BYTES: u64 = 56;
/// In a `DeoptimizationData`. An entry has three elements, and the second is where its translation starts.
const TRANSLATIONS: u64 = 0;
const BYTECODES: u64 = 2;
const FIRST_EXIT: u64 = 9;
const CHECK_COUNT: u64 = 10;
const FIRST_ENTRY: u64 = 12;
const EXIT_BYTES: u64 = 4;
/// How many operands each opcode of a translation has. The first two are the interpreter's frames, and the last repeats
/// operations of an earlier translation, as do all higher ones.
const OPERANDS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0,
    1, 1, 1, 1, 1, 2, 1,
];
const BEGIN: [u64; 2] = [14, 15];
const REPEAT: u64 = OPERANDS.len() as u64 - 1;
const MOST_OPERATIONS: usize = 4096;
/// How far from an instruction checks are looked for.
const REACH: u64 = 1024;

/// A function's shared part, and where it is in its bytecode.
pub struct Place {
    pub shared: u64,
    pub bytecode: u64,
    pub offset: u64,
}

pub struct Maglev<'a> {
    heap: Heap<'a>,
    data: u64,
    start: u64,
    size: u64,
}

impl<'a> Maglev<'a> {
    pub fn of(heap: Heap<'a>, code: u64, data: u64, start: u64) -> Option<Self> {
        let field = |offset: u64| heap.memory.number(code - 1, offset, 4);
        (heap.layout.version == VERSION && field(FLAGS)? & 15 == KIND).then_some(Self {
            heap,
            data,
            start,
            size: field(INSTRUCTION_BYTES)?,
        })
    }

    /// The functions at an offset in the code, outermost first, and whether that is all of them. Between two points that
    /// are in different functions, only those that they share are certain.
    pub fn places(&self, offset: u64) -> Option<(Vec<Place>, bool)> {
        let mut points = self.calls()?;
        if points.iter().all(|it| it.0 != offset) {
            points.extend(self.checks(offset)?);
        }
        let near = points.iter().filter(|it| it.0.abs_diff(offset) < REACH);
        let before = self.translated(near.clone().filter(|it| it.0 <= offset).max()?.1)?;
        let mut after = self.translated(near.filter(|it| it.0 >= offset).min()?.1)?;
        let shared = before.iter().zip(&after).take_while(|(before, after)| before.shared == after.shared).count();
        let is_all = shared == before.len().max(after.len());
        after.truncate(shared);
        Some((after, is_all))
    }

    /// The last byte of each call, with its entry. They are in the table of safepoints, which follows the instructions.
    fn calls(&self) -> Option<Vec<(u64, u64)>> {
        let table = self.start.checked_add(self.size)?;
        let [count, sizes] = [4, 8].map(|offset| self.heap.memory.number(table, offset, 4));
        let sizes = sizes.filter(|has_entries| has_entries & 1 == 1)?;
        let [registers, pc, entry] = [1, 4, 7].map(|shift| (sizes >> shift & 7) as usize);
        let row = 2 * pc + entry + 1 + registers;
        let rows = self.heap.memory.bytes(table + 16, count? * row as u64)?;
        // Code that has been given up returns to a trampoline instead. Entries and trampolines are stored plus one.
        let ends = rows.chunks(row).filter_map(|row| {
            let index = number(row, pc as u64, entry)?.checked_sub(1)?;
            let trampoline = number(row, (pc + entry) as u64, pc)?.checked_sub(1)?;
            Some([number(row, 0, pc)?, trampoline].map(|end| (end.saturating_sub(1), index)))
        });
        Some(ends.flatten().collect())
    }

    /// The conditional jumps near an offset that lead to an exit, with its entry.
    fn checks(&self, offset: u64) -> Option<Vec<(u64, u64)>> {
        let [first, count] = [FIRST_EXIT, CHECK_COUNT].map(|index| self.heap.element(self.data, index).and_then(small));
        let (first, count, from) = (first?, count?, offset.saturating_sub(REACH));
        let code = self.heap.memory.bytes(self.start + from, first.min(offset + REACH).saturating_sub(from))?;
        let jumps = (from..).zip(code.array_windows()).filter_map(|(at, &[escape, opcode, a, b, c, d])| {
            let distance = (escape == 0x0f && opcode >> 4 == 8).then_some(i32::from_le_bytes([a, b, c, d]))?;
            let exit = (at + 6).checked_add_signed(distance.into())?.checked_sub(first)?;
            (exit % EXIT_BYTES == 0 && exit / EXIT_BYTES < count).then_some((at, exit / EXIT_BYTES))
        });
        Some(jumps.collect())
    }

    fn translated(&self, entry: u64) -> Option<Vec<Place>> {
        let (heap, element) = (self.heap, |index: u64| self.heap.element(self.data, index));
        let translations = heap.byte_addresses(element(TRANSLATIONS)?)?;
        let from = translations.start.checked_add(element(FIRST_ENTRY + 3 * entry + 1).and_then(small)?)?;
        let (back, own) = operations(heap, from..translations.end)?;
        let earlier = if back == 0 { Vec::new() } else { operations(heap, from.checked_sub(back)?..from)?.1 };
        let mut all = Vec::new();
        for operation in &own {
            let repeated = match *operation {
                (REPEAT, [count, ..]) => count,
                (opcode, _) if opcode > REPEAT => opcode - REPEAT - 1,
                _ => {
                    all.push(operation);
                    continue;
                }
            };
            all.extend(earlier.get(all.len()..)?.get(..usize::try_from(repeated).ok()?)?);
        }
        let (literals, bytecodes) = (element(heap.layout.data_literals)?, element(BYTECODES)?);
        // These operands have their sign in the lowest bit, and an offset of -1 is the function's entry.
        let place = |&(_, [offset, shared, bytecode]): &Operation| {
            let [shared, bytecode] =
                [(literals, shared), (bytecodes, bytecode)].map(|(of, at)| heap.element(of, at >> 1));
            Some(Place { shared: shared?, bytecode: bytecode?, offset: if offset & 1 == 0 { offset >> 1 } else { 0 } })
        };
        all.into_iter().filter(|it| it.0 < 2).map(place).collect()
    }
}

/// An opcode, and its first operands.
type Operation = (u64, [u64; 3]);

/// Of the translation that starts at these addresses: how many bytes earlier the one is that it repeats, and its operations.
fn operations(heap: Heap, addresses: std::ops::Range<u64>) -> Option<(u64, Vec<Operation>)> {
    let mut bytes = addresses.map_while(|address| heap.memory.number(address, 0, 1));
    let mut operations = std::iter::from_fn(|| {
        let (opcode, mut operands) = (bytes.next()?, [0; 6]);
        for operand in &mut operands[..OPERANDS.get(opcode as usize).map_or(0, |&count| count.into())] {
            for (shift, byte) in (0..35).step_by(7).zip(&mut bytes) {
                *operand |= (byte & 0x7f) << shift;
                if byte < 0x80 {
                    break;
                }
            }
        }
        Some((opcode, [operands[0], operands[1], operands[2]]))
    });
    let (_, [back, ..]) = operations.next().filter(|it| BEGIN.contains(&it.0))?;
    let own = Vec::from_iter(operations.take_while(|it| !BEGIN.contains(&it.0)).take(MOST_OPERATIONS));
    (own.len() < MOST_OPERATIONS).then_some((back, own))
}
