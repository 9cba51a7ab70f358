//! A file's bytes, shared without copies.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Cursor};
use std::ops::{Deref, Range};

use bytes::Bytes;
use object::{Object, ObjectSection};

/// Bytes that gimli can own.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shared(Bytes);

impl Deref for Shared {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: `Bytes` points into a buffer that stays where it is when the handle moves.
unsafe impl gimli::StableDeref for Shared {}
// SAFETY: a clone of `Bytes` points into the same buffer.
unsafe impl gimli::CloneStableDeref for Shared {}

pub(crate) type Reader = gimli::EndianReader<gimli::LittleEndian, Shared>;

pub(crate) fn reader(bytes: Bytes) -> Reader {
    Reader::new(Shared(bytes), gimli::LittleEndian)
}

pub(super) fn map(file: &File) -> io::Result<Bytes> {
    // The confined helper may not call `statx`, as the standard library would.
    #[cfg(target_os = "linux")]
    let size = rustix::fs::fstat(file)?.st_size as usize;
    #[cfg(not(target_os = "linux"))]
    let size = file.metadata()?.len() as usize;
    // SAFETY: the mapping is read-only and every parser checks its bounds. Another process can still change the file,
    // which gives wrong bytes or SIGBUS: that is why the daemon leaves this to a helper, which checks for changes.
    Ok(Bytes::from_owner(unsafe { memmap2::MmapOptions::new().len(size).map_copy_read_only(file)? }))
}

/// A section's address and bytes, uncompressed. `file` must have been parsed from `bytes`.
pub(super) fn section(bytes: &Bytes, file: &object::File, name: &str) -> Option<(u64, Bytes)> {
    let section = file.section_by_name(name)?;
    match section.uncompressed_data().ok()? {
        Cow::Borrowed([]) => None,
        Cow::Borrowed(data) => Some((section.address(), bytes.slice_ref(data))),
        Cow::Owned(data) => Some((section.address(), data.into())),
    }
}

/// The first member of a zip file that `wanted` accepts. Only one that is not compressed can have been mapped.
pub(super) fn archive_member(
    bytes: &[u8],
    wanted: impl Fn(&str, Range<u64>) -> bool,
) -> Option<(String, Range<usize>)> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).ok()?;
    (0..archive.len()).find_map(|index| {
        let member = archive.by_index_raw(index).ok()?;
        let (start, end) = (member.data_start(), member.data_start().checked_add(member.size())?);
        let is_stored = member.compression() == zip::CompressionMethod::Stored && end <= bytes.len() as u64;
        (is_stored && wanted(member.name(), start..end)).then(|| (member.name().into(), start as usize..end as usize))
    })
}
