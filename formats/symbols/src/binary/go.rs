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
const TEXT_WORD: usize = 22;
const MODULE_WORDS: usize = 41;
const MOST_INLINED: usize = 64;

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
    is_since_1_20: bool,
    /// From where the functions' other data begins, such as their inlined calls.
    extras: Bytes,
}

struct Function {
    code: Range<u64>,
    record: usize,
}

/// What a function has done to the stack at some address.
pub(crate) enum GoFrame {
    /// It has taken this many bytes.
    Sized(u64),
    /// It has set the stack pointer to another stack's, and its caller is on a goroutine's or else on the thread's.
    ChangesStacks { left_goroutine: bool },
    /// It is the first of a goroutine or a thread.
    Outermost,
}

impl GoTable {
    pub fn read(bytes: &Bytes, file: &object::File) -> Option<Self> {
        let (whole, (address, bytes)) = (bytes, SECTIONS.iter().find_map(|name| data::section(bytes, file, name))?);
        let (magic, header) = (u32::from_le_bytes(*bytes.first_chunk()?), bytes.as_chunks().0.first_chunk::<9>()?);
        let [_, count, _, text, names, units, files, steps, functions] = header.map(u64::from_le_bytes);
        let is_known = [SINCE_1_18, SINCE_1_20].contains(&magic) && header[0][7] == 8;
        let parts = [count, names, units, files, steps, functions];
        (is_known && parts.iter().all(|&it| it < bytes.len() as u64)).then_some(())?;
        let (module, is_since_1_20) = (module(file, address, names).unwrap_or_default(), magic == SINCE_1_20);
        let text = Some(text).filter(|&text| text != 0).or(module.get(TEXT_WORD).copied())?;
        let extras = module.get(if is_since_1_20 { 40 } else { 38 }).and_then(|&start| {
            let section = file.sections().find(|it| start.wrapping_sub(it.address()) < it.size())?;
            Some(whole.slice_ref(section.data().ok()?.get((start - section.address()) as usize..)?))
        });
        let [count, names, units, files, steps, functions] = parts.map(|it| it as usize);
        let extras = extras.unwrap_or_default();
        Some(Self { bytes, text, count, names, units, files, steps, functions, is_since_1_20, extras })
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        let Function { code, record } = self.function_at(address)?;
        let name = self.text_at(self.names + self.number(record + 4)?)?;
        Some(Symbol { name, address: code.start, size: code.end - code.start })
    }

    /// Innermost first. The last has no name, and each of the others was inlined into the next.
    pub fn lines(&self, address: u64) -> Vec<Line> {
        let Some(function) = self.function_at(address) else { return Vec::new() };
        let mut next = Some(address);
        let line = || {
            let address = next.take()?;
            let [file, line] = [20, 24].map(|field| self.value_at(&function, field, address));
            let file = self.number(self.units + 4 * (self.number(function.record + 32)? + file? as usize))?;
            let (name, call) = self.inlined_at(&function, address).unzip();
            next = call;
            Some(Line { function: name.unwrap_or_default(), file: self.text_at(self.files + file)?, line: line? })
        };
        std::iter::from_fn(line).take(MOST_INLINED).collect()
    }

    /// Its name, and an address that has the line of its call. A function's record ends in two lists: the third of its
    /// tables gives an index into the fourth of its extras.
    fn inlined_at(&self, function: &Function, address: u64) -> Option<(String, u64)> {
        let (lists, entry_bytes, name_at) = if self.is_since_1_20 { (44, 16, 4) } else { (40, 20, 12) };
        let tables = self.number(function.record + 28).filter(|&count| count > 2)?;
        self.bytes.get(function.record + lists - 1).filter(|&&extras| extras > 3)?;
        let index = self.value_at(function, lists + 8, address)? as usize;
        let entry = self
            .extras
            .get(self.number(function.record + lists + 4 * (tables + 3))? + index * entry_bytes + name_at..)?;
        let [name, call] = entry.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
        let call = Some(function.code.start.saturating_add(call.into())).filter(|call| function.code.contains(call))?;
        Some((self.text_at(self.names + name as usize)?, call))
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        const IS_OUTERMOST: u8 = 1;
        const WRITES_STACK_POINTER: u8 = 2;
        let function = self.function_at(address)?;
        match self.bytes.get(function.record + if self.is_since_1_20 { 41 } else { 37 })? {
            flags if flags & IS_OUTERMOST != 0 => Some(GoFrame::Outermost),
            flags if flags & WRITES_STACK_POINTER != 0 => Some(GoFrame::ChangesStacks {
                left_goroutine: !self.symbol(address)?.name.starts_with("runtime.cgocallback"),
            }),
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

/// The first words of the module's record, which begins with pointers to the table and to its names.
fn module(file: &object::File, table: u64, names: u64) -> Option<Vec<u64>> {
    let section = file.section_by_name(".go.module").or_else(|| file.section_by_name(".noptrdata"))?;
    let mut words = Vec::from_iter(section.data().ok()?.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
        if let Some(word) = words.get_mut((address.wrapping_sub(section.address()) / 8) as usize) {
            *word = relocation.addend().cast_unsigned();
        }
    }
    words.windows(MODULE_WORDS).find(|it| it[..2] == [table, table.wrapping_add(names)]).map(<[u64]>::to_vec)
}
