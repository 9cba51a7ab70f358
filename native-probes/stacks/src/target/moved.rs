//! Code that a program has copied to other pages at the same addresses, as to get huge ones.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::proc_path;
use super::viewpoint::Viewpoint;
use crate::Mapping;

const COMPARED_BYTES: usize = 512;

/// The part of a file that anonymous memory stands in for: that of the file just before it, if the bytes are the same.
pub(crate) fn original_of(viewpoint: &Viewpoint, time_ns: u64, mapping: &Mapping, maps: &[u8]) -> Option<Mapping> {
    let before = Mapping::file_before(maps, mapping.start)?;
    let offset = before.offset.checked_add(mapping.start - before.start)?;
    let (file, memory) =
        (viewpoint.open_mapped(time_ns, &before).ok()?, File::open(proc_path(viewpoint.pid, "mem")).ok()?);
    let read = |file: &File, at: u64| {
        let mut bytes = [0; COMPARED_BYTES];
        file.read_exact_at(&mut bytes, at).ok().map(|()| bytes).filter(|bytes| bytes.iter().any(|&byte| byte != 0))
    };
    (read(&file, offset)? == read(&memory, mapping.start)?).then_some(Mapping {
        start: mapping.start,
        end: mapping.end,
        offset,
        ..before
    })
}
