//! Tells a mapped file from another that took its place.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use crate::Inode;

/// One version of one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    pub size: u64,
    modified: (i64, u64),
}

pub(super) const OVERLAYFS: u32 = 0x794c_7630;
const BTRFS: u32 = 0x9123_683e;

impl Stamp {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Self> {
        let status = rustix::fs::fstat(file)?;
        let modified = (status.st_mtime, status.st_mtime_nsec as _);
        Ok(Self { device: status.st_dev, inode: status.st_ino, size: status.st_size as u64, modified })
    }
}

/// Whether `file` has the inode that was mapped at `mapped_at`, and the same contents as then.
///
/// The number alone is not enough: a new file often gets that of one just deleted, and `cp` writes in place.
pub(super) fn is_as_mapped(file: &File, inode: Inode, mapped_at: SystemTime, is_still_mapped: bool) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let is_same = metadata.ino() == inode.number && metadata.dev() == rustix::fs::makedev(inode.major, inode.minor);
    // These two report another device to `stat` than for a mapping, and overlayfs may put a layer in the high bits.
    let is_same_underneath = || {
        let kind = rustix::fs::fstatfs(file).map(|system| system.f_type as u32);
        metadata.ino() as u32 == inode.number as u32 && matches!(kind, Ok(OVERLAYFS | BTRFS))
    };
    let is_later = |time: io::Result<SystemTime>| time.is_ok_and(|time| time > mapped_at);
    let changed_at =
        SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    // A time in the future comes from another clock, as on a device that boots in 1970, and says nothing.
    let has_changed = changed_at > mapped_at && changed_at <= SystemTime::now();
    // Deleting a file counts as a change too, but leaves the other two times alone.
    let is_only_renamed = is_still_mapped && !is_later(metadata.modified()) && !is_later(metadata.created());
    (is_same || is_same_underneath()) && (!has_changed || is_only_renamed)
}
