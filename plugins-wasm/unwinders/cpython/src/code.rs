//! A code object: its names, and the line of each instruction.

use std::rc::Rc;

use hiprofiler_sdk::unwinder::{Function, Memory};

use crate::layout::Layout;

const MOST_CHARACTERS: u64 = 1024;

pub struct Code {
    pub function: Rc<Function>,
    /// The offset at which each stretch of instructions ends, and its line or zero.
    lines: Vec<(u64, u32)>,
    first_line: u32,
}

impl Code {
    /// With the bytes that tell it from any that takes its place.
    pub fn read(memory: &Memory, layout: &Layout, address: u64, hash: u64) -> Option<(Self, [(u64, u64); 1])> {
        let now = memory.word(memory.word(address, layout.code_plain_name)?, layout.mark().second.into())?;
        // A name may have had no hash yet.
        [0, u64::MAX, now].contains(&hash).then_some(())?;
        let type_name = memory.word(memory.word(address, layout.object_type)?, layout.type_name)?;
        memory.text(type_name).filter(|name| name == "code")?;
        let [name, file] =
            [layout.code_name, layout.code_file].map(|at| text(memory, layout, memory.word(address, at)?));
        let (table, first_line) =
            (memory.word(address, layout.code_lines)?, memory.number(address, layout.code_first_line, 4)? as u32);
        let table = memory
            .bytes(table.wrapping_add(layout.bytes_data), memory.word(table, layout.bytes_size)?)
            .unwrap_or_default();
        let lines = if layout.minor == 10 {
            lines_in_pairs(&table, first_line)
        } else {
            lines_in_locations(&table, first_line)
        };
        let code = Self { function: Rc::new(Function { name: name?, file: file? }), lines, first_line };
        let pointers = layout.code_lines.wrapping_sub(layout.code_file).wrapping_add(8);
        Some((code, [(address.wrapping_add(layout.code_file), pointers)]))
    }

    /// A frame that has yet to begin points before its instructions, and one with no table has only its first line.
    pub fn line_at(&self, offset: u64) -> u32 {
        let stretch = self.lines.get(self.lines.partition_point(|&(end, _)| end <= offset));
        stretch.map_or(self.first_line, |&(_, line)| line)
    }
}

fn text(memory: &Memory, layout: &Layout, address: u64) -> Option<String> {
    let state = memory.number(address, layout.text_state, 4)? >> layout.text_kind_bit;
    let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
    let length = memory.word(address, layout.text_length).filter(|_| is_compact && [1, 2, 4].contains(&width))?;
    let bytes = memory
        .bytes(address.wrapping_add(layout.text_data[usize::from(!is_ascii)]), length.min(MOST_CHARACTERS) * width)?;
    let character = |unit: &[u8]| char::from_u32(unit.iter().rev().fold(0, |all, &byte| all << 8 | u32::from(byte)));
    Some(bytes.chunks(width as usize).map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

/// 3.10 has pairs: a count of bytes, and a step of the line, where -128 means that they have none.
fn lines_in_pairs(table: &[u8], mut line: u32) -> Vec<(u64, u32)> {
    let mut end = 0;
    let stretch = |&[bytes, step]: &[u8; 2]| {
        end += u64::from(bytes);
        line = if step == 128 { line } else { line.wrapping_add_signed(step.cast_signed().into()) };
        (end, if step == 128 { 0 } else { line })
    };
    table.as_chunks().0.iter().map(stretch).collect()
}

/// Later versions begin each entry with a byte that has its top bit set, four bits of form and three of length.
fn lines_in_locations(table: &[u8], mut line: u32) -> Vec<(u64, u32)> {
    let mut end = 0;
    let stretch = |entry: &[u8]| {
        let (form, rest) = (entry[0] >> 3 & 15, &entry[1..]);
        let digits = &rest[..rest.iter().position(|byte| byte & 64 == 0).map_or(0, |last| last + 1)];
        let signed = digits.iter().rev().fold(0_u32, |all, byte| all << 6 | u32::from(byte & 63));
        line = match form {
            10..=12 => line.wrapping_add(u32::from(form) - 10),
            13 | 14 if signed & 1 == 0 => line.wrapping_add(signed >> 1),
            13 | 14 => line.wrapping_sub(signed >> 1),
            _ => line,
        };
        end += 2 * u64::from((entry[0] & 7) + 1);
        (end, if form == 15 { 0 } else { line })
    };
    table.chunk_by(|_, next| next & 128 == 0).map(stretch).collect()
}
