//! Lines and inlined functions, from DWARF.

use bytes::Bytes;
use hiprofiler_text::truncated;

use super::data::{self, Reader};
use crate::Line;
use crate::table::{MAX_NAME_BYTES, readable};

const MAX_INLINED: usize = 64;

pub(super) type Lines = addr2line::Context<Reader>;

pub(super) fn read((bytes, file): (&Bytes, object::File)) -> Option<Lines> {
    object::Object::section_by_name(&file, ".debug_info")?;
    let dwarf = gimli::Dwarf::load(|id| {
        use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
        // These describe variables and macros, and are slow to decompress.
        let is_needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro);
        let section = is_needed.then(|| data::section(bytes, &file, id.name())).flatten();
        Ok::<_, gimli::Error>(data::reader(section.unwrap_or_default().1))
    });
    Lines::from_dwarf(dwarf.ok()?).ok()
}

pub(super) fn find(lines: &Lines, address: u64) -> Vec<Line> {
    let Ok(mut frames) = lines.find_frames(address).skip_all_loads() else { return Vec::new() };
    let frames = std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED);
    let line = |frame: addr2line::Frame<Reader>| {
        let (file, line) = frame.location.map(|location| (location.file, location.line)).unwrap_or_default();
        let function = frame.function.and_then(|function| Some(readable(&function.raw_name().ok()?)));
        let file = truncated(file.unwrap_or_default(), MAX_NAME_BYTES).into();
        Line { function: function.unwrap_or_default(), file, line: line.unwrap_or(0) }
    };
    frames.map(line).collect()
}
