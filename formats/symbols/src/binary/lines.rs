//! Lines and inlined functions, from DWARF, which may go on in other files: a `dwz` supplement, or `.dwo` and `.dwp` files.

use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use bytes::Bytes;
use gimli::{Dwarf, DwarfPackage, SectionId};
use hiprofiler_text::truncated;
use object::Object;

use super::data::{self, Reader};
use super::parts::{Part, Parts, Pending};
use crate::Line;
use crate::table::{MAX_NAME_BYTES, readable};

const MAX_INLINED: usize = 64;

pub(super) type Lines = addr2line::Context<Reader>;

fn sections(bytes: &Bytes, is_split: bool) -> impl Fn(SectionId) -> gimli::Result<Reader> {
    let file = object::File::parse(&bytes[..]).ok();
    move |id| {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
        // These describe variables and macros, and are slow to decompress. A package's index needs them.
        let is_needed = is_split || !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro);
        let name = if is_split { id.dwo_name() } else { Some(id.name()) }.filter(|_| is_needed);
        Ok(data::reader(name.and_then(|name| data::section(bytes, file.as_ref()?, name)).unwrap_or_default().1))
    }
}

pub(super) fn read(bytes: &Bytes, file: &object::File, parts: &Parts) -> Result<Option<Lines>, Pending> {
    let supplement = match file.gnu_debugaltlink().ok().flatten() {
        Some((path, id)) => {
            let has_id = |it: &Bytes| object::File::parse(&it[..]).is_ok_and(|it| it.build_id() == Ok(Some(id)));
            parts
                .get(Part::Supplement { path: String::from_utf8_lossy(path).into(), build_id: id.into() })?
                .filter(has_id)
        }
        None => None,
    };
    let load = || {
        let mut dwarf = Dwarf::load(sections(bytes, false))?;
        supplement.iter().try_for_each(|it| dwarf.load_sup(sections(it, false)))?;
        Lines::from_dwarf(dwarf)
    };
    Ok(load().ok())
}

/// Goes on with a lookup until it has all the files that it needs.
pub(super) fn finish<L: LookupContinuation<Buf = Reader>>(
    mut lookup: LookupResult<L>,
    parts: &Parts,
) -> Result<L::Output, Pending> {
    loop {
        lookup = match lookup {
            LookupResult::Output(output) => return Ok(output),
            LookupResult::Load { load, continuation } => continuation.resume(split_unit(&load, parts)?.map(Arc::new)),
        };
    }
}

fn split_unit(load: &SplitDwarfLoad<Reader>, parts: &Parts) -> Result<Option<Dwarf<Reader>>, Pending> {
    let packed = |bytes: Bytes| {
        let package = DwarfPackage::load(sections(&bytes, true), data::reader(Bytes::new())).ok()?;
        package.find_cu(load.dwo_id, &load.parent).ok()?
    };
    if let Some(unit) = parts.get(Part::Package)?.and_then(packed) {
        return Ok(Some(unit));
    }
    let text = |it: &Option<Reader>| {
        it.as_ref().map(|it| String::from_utf8_lossy(it.bytes()).into_owned()).unwrap_or_default()
    };
    let path = std::path::Path::new(&text(&load.comp_dir)).join(text(&load.path)).to_string_lossy().into();
    let own = |bytes: Bytes| {
        let mut dwarf = Dwarf::load(sections(&bytes, true)).ok()?;
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        dwarf.make_dwo(&load.parent);
        (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
    };
    Ok(parts.get(Part::Unit { path })?.and_then(own))
}

pub(super) fn find(lines: &Lines, address: u64, parts: &Parts) -> Vec<Line> {
    let Ok(Ok(mut frames)) = finish(lines.find_frames(address), parts) else { return Vec::new() };
    let mut is_broken = false;
    let frames = std::iter::from_fn(|| frames.next().inspect_err(|_| is_broken = true).ok()?).take(MAX_INLINED);
    let line = |frame: addr2line::Frame<Reader>| {
        let (file, line) = frame.location.map(|location| (location.file, location.line)).unwrap_or_default();
        let function = frame.function.and_then(|function| Some(readable(&function.raw_name().ok()?)));
        let file = truncated(file.unwrap_or_default(), MAX_NAME_BYTES).into();
        Line { function: function.unwrap_or_default(), file, line: line.unwrap_or(0) }
    };
    let mut found = Vec::from_iter(frames.map(line));
    // With no name, as when a supplement is missing, an inlined function would pass for the one that holds it.
    let outermost = found.pop().filter(|_| !is_broken);
    found.retain(|inlined| !inlined.function.is_empty() && outermost.is_some());
    found.extend(outermost);
    found
}
