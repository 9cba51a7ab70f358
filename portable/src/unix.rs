//! Linux and macOS.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io;
pub use std::os::fd::AsFd as Open;
use std::os::unix::ffi::OsStrExt;
pub use std::os::unix::fs::FileExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::{Identity, Space};

impl Identity {
    /// Of an open file.
    pub fn of(file: impl Open) -> io::Result<Self> {
        Ok(rustix::fs::fstat(file).map(|file| Self { device: file.st_dev as _, inode: file.st_ino as _ })?)
    }

    /// Of the file that a path leads to.
    pub fn at(path: &Path) -> io::Result<Self> {
        path.metadata().map(|file| Self { device: file.dev(), inode: file.ino() })
    }
}

impl Space {
    /// On the disk of an open file.
    pub fn of(file: impl Open) -> Option<Self> {
        let disk = rustix::fs::fstatvfs(file).ok()?;
        Self::of_blocks(disk.f_blocks, disk.f_bavail, disk.f_frsize)
    }

    /// On the disk of a folder.
    pub fn at(folder: &Path) -> Option<Self> {
        Self::of(File::open(folder).ok()?)
    }
}

/// The times that change when a file is written or replaced.
pub fn change_times(file: &Metadata) -> [i64; 4] {
    [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]
}

/// The path that has these bytes.
pub fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// Opens a file to read, and does not wait if it has become a pipe.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())?.into())
}

/// Makes a folder and those above it, unless they exist.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)
}

/// Says who may use a file.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Marks a file as being written, until it is closed or released. It can still be read. Some file systems cannot.
pub fn claim(file: &File) {
    let _ = file.try_lock();
}

/// Undoes [`claim`].
pub fn release(file: &File) {
    let _ = file.unlock();
}

/// Whether the file has been claimed through another opening. Close this one afterwards.
pub fn is_claimed(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}
