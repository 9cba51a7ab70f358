//! The table that Go's runtime keeps of its own functions, which stripping leaves in. For Go 1.18 and later.

use std::ops::Range;

use bytes::Bytes;
use hiprofiler_text::truncated;
use object::{Object, ObjectSection};

use super::data;
use crate::table::MAX_NAME_BYTES;
use crate::{Line, Symbol};

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const SINCE_1_18: u32 = 0xffff_fff0;
const SINCE_1_20: u32 = 0xffff_fff1;

#[derive(Clone)]
pub(crate) struct GoTable {
    bytes: Bytes,
    text: u64,
    count: usize,
    /// Where each part begins.
    names: usize,
    units: usize,
    files: usize,
    steps: usize,
    functions: usize,
    /// Where in a function's record its flags are.
    flags_at: usize,
}

struct Function {
    code: Range<u64>,
    record: usize,
}

/// What a function has done to the stack at some address.
pub(crate) enum GoFrame {
    /// It has taken this many bytes.
    Sized(u64),
    /// It is the first of a goroutine or a thread.
    Outermost,
}

impl GoTable {
    pub fn read(bytes: &Bytes, file: &object::File) -> Option<Self> {
        let (address, bytes) = SECTIONS.iter().find_map(|name| data::section(bytes, file, name))?;
        let (magic, header) = (u32::from_le_bytes(*bytes.first_chunk()?), bytes.as_chunks().0.first_chunk::<9>()?);
        let [_, count, _, text, names, units, files, steps, functions] = header.map(u64::from_le_bytes);
        let is_known = [SINCE_1_18, SINCE_1_20].contains(&magic) && header[0][7] == 8;
        let parts = [count, names, units, files, steps, functions];
        (is_known && parts.iter().all(|&it| it < bytes.len() as u64)).then_some(())?;
        let text = Some(text).filter(|&text| text != 0).or_else(|| text_of_module(file, address, names))?;
        let [count, names, units, files, steps, functions] = parts.map(|it| it as usize);
        let flags_at = if magic == SINCE_1_20 { 41 } else { 37 };
        Some(Self { bytes, text, count, names, units, files, steps, functions, flags_at })
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        let Function { code, record } = self.function_at(address)?;
        let name = self.text_at(self.names + self.number(record + 4)?)?;
        Some(Symbol { name, address: code.start, size: code.end - code.start })
    }

    /// Of the innermost function that was inlined there.
    pub fn line(&self, address: u64) -> Option<Line> {
        let function = self.function_at(address)?;
        let [file, line] = [20, 24].map(|field| self.value_at(&function, field, address));
        let file = self.number(self.units + 4 * (self.number(function.record + 32)? + file? as usize))?;
        Some(Line { function: String::new(), file: self.text_at(self.files + file)?, line: line? })
    }

    /// `None` also where the function changes stacks.
    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        const IS_OUTERMOST: u8 = 1;
        const WRITES_STACK_POINTER: u8 = 2;
        let function = self.function_at(address)?;
        match self.bytes.get(function.record + self.flags_at)? {
            flags if flags & IS_OUTERMOST != 0 => Some(GoFrame::Outermost),
            flags if flags & WRITES_STACK_POINTER != 0 => None,
            _ => self.value_at(&function, 16, address).map(|bytes| GoFrame::Sized(bytes.into())),
        }
    }

    fn function_at(&self, address: u64) -> Option<Function> {
        let offset = usize::try_from(address.checked_sub(self.text)?).ok()?;
        // Each has its start and its record, and a last start ends the list.
        let entries = self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..=self.count)?;
        let start_of = |entry: &[u8; 8]| u64::from_le_bytes(*entry) as u32 as usize;
        let index = entries.partition_point(|entry| start_of(entry) <= offset).checked_sub(1)?;
        let [start, end] =
            [entries.get(index)?, entries.get(index + 1)?].map(|it| self.text.saturating_add(start_of(it) as u64));
        let record = self.functions + self.number(self.functions + 8 * index + 4)?;
        (start..end).contains(&address).then_some(Function { code: start..end, record })
    }

    /// A field of the record leads to pairs of steps, of the value and of the address, each a varint.
    fn value_at(&self, function: &Function, field: usize, address: u64) -> Option<u32> {
        let offset = self.number(function.record + field).filter(|&offset| offset != 0)?;
        let mut steps = gimli::EndianSlice::new(self.bytes.get(self.steps + offset..)?, gimli::LittleEndian);
        let (mut value, mut end, least_instruction) = (-1_i64, function.code.start, u64::from(self.bytes[6]));
        while end <= address {
            let zigzag =
                gimli::Reader::read_uleb128(&mut steps).ok().filter(|&it| it != 0 || end == function.code.start)?;
            value = value.wrapping_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            end = end.checked_add(gimli::Reader::read_uleb128(&mut steps).ok()?.checked_mul(least_instruction)?)?;
        }
        value.try_into().ok()
    }

    fn number(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?) as usize)
    }

    fn text_at(&self, at: usize) -> Option<String> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.bytes.get(at..)?).ok()?;
        Some(truncated(&text.to_string_lossy(), MAX_NAME_BYTES).into())
    }
}

/// Where the header lacks the start of the code, the module's record has it. That begins with pointers to the table
/// and to its names.
fn text_of_module(file: &object::File, table: u64, names: u64) -> Option<u64> {
    const TEXT_WORD: usize = 22;
    let section = file.section_by_name(".go.module").or_else(|| file.section_by_name(".noptrdata"))?;
    let mut words = Vec::from_iter(section.data().ok()?.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if let Some(word) = words.get_mut((address.wrapping_sub(section.address()) / 8) as usize) {
            *word = relocation.addend().cast_unsigned();
        }
    }
    words.windows(TEXT_WORD + 1).find(|it| it[..2] == [table, table.wrapping_add(names)]).map(|it| it[TEXT_WORD])
}
