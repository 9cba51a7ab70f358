//! Windows has no modes. A new file has its folder's access list, which inside a user's profile admits no other user.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
pub use std::os::windows::io::AsHandle as Open;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Wdk::Storage::FileSystem::{FileFsSizeInformation, NtQueryVolumeInformationFile};
use windows_sys::Wdk::System::SystemServices::FILE_FS_SIZE_INFORMATION;
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, GetFileInformationByHandle, LockFile, UnlockFile,
};

use crate::{Identity, Space};

/// A lock keeps readers out too, so it is on a byte that no file reaches. This is the upper half of its offset.
const CLAIMED_BYTE: u32 = 0x4000_0000;

/// As on Unix, the position is the same afterwards. Unlike there, two threads must not share the file.
pub trait FileExt {
    /// Fills `to` from this offset.
    fn read_exact_at(&self, to: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes` at this offset.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_exact_at(&self, to: &mut [u8], offset: u64) -> io::Result<()> {
        visit(self, offset, |mut file| file.read_exact(to))
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        visit(self, offset, |mut file| file.write_all(bytes))
    }
}

fn visit(mut file: &File, offset: u64, act: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let position = file.stream_position()?;
    let done = file.seek(SeekFrom::Start(offset)).and_then(|_| act(file));
    file.seek(SeekFrom::Start(position)).and(done)
}

/// With no right to its contents, which a folder allows too.
fn look_at(path: &Path) -> io::Result<File> {
    File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

impl Identity {
    /// Of an open file.
    pub fn of(file: impl Open) -> io::Result<Self> {
        let mut found = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the handle is open, and `found` is what the call fills in.
        if unsafe { GetFileInformationByHandle(file.as_handle().as_raw_handle(), &mut found) } == 0 {
            return Err(io::Error::last_os_error());
        }
        let inode = u64::from(found.nFileIndexHigh) << 32 | u64::from(found.nFileIndexLow);
        Ok(Self { device: found.dwVolumeSerialNumber.into(), inode })
    }

    /// Of the file that a path leads to.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::of(look_at(path)?)
    }
}

impl Space {
    /// On the disk of an open file.
    pub fn of(file: impl Open) -> Option<Self> {
        let (mut disk, mut status) = (FILE_FS_SIZE_INFORMATION::default(), Default::default());
        let (handle, size) = (file.as_handle().as_raw_handle(), size_of_val(&disk) as u32);
        // SAFETY: the handle is open and synchronous, so at most `size` bytes are written, before the call returns.
        // After a failure they are still zero.
        unsafe {
            NtQueryVolumeInformationFile(handle, &mut status, (&raw mut disk).cast(), size, FileFsSizeInformation)
        };
        let bytes_each = u64::from(disk.SectorsPerAllocationUnit) * u64::from(disk.BytesPerSector);
        Self::of_blocks(disk.TotalAllocationUnits as u64, disk.AvailableAllocationUnits as u64, bytes_each)
    }

    /// On the disk of a folder.
    pub fn at(folder: &Path) -> Option<Self> {
        Self::of(look_at(folder).ok()?)
    }
}

/// The times that change when a file is written or replaced.
pub fn change_times(file: &Metadata) -> [u64; 2] {
    [file.last_write_time(), file.creation_time()]
}

/// The path that has these bytes. Empty unless they are UTF-8.
pub fn path_of(bytes: &[u8]) -> &Path {
    str::from_utf8(bytes).unwrap_or_default().as_ref()
}

/// Opens a file to read. No folder holds a pipe.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Makes a folder and those above it, unless they exist.
pub fn make_folder(path: &Path, _mode: u32) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// Leaves the file with its folder's access list.
pub fn set_mode(_path: &Path, _mode: u32) -> io::Result<()> {
    Ok(())
}

fn try_claim(file: &File) -> io::Result<()> {
    // SAFETY: the handle is open, and no memory is passed.
    let is_locked = unsafe { LockFile(file.as_raw_handle(), 0, CLAIMED_BYTE, 1, 0) } != 0;
    if is_locked { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Marks a file as being written, until it is closed or released. It can still be read. Some file systems cannot.
pub fn claim(file: &File) {
    let _ = try_claim(file);
}

/// Undoes [`claim`].
pub fn release(file: &File) {
    // SAFETY: the handle is open, and no memory is passed.
    unsafe { UnlockFile(file.as_raw_handle(), 0, CLAIMED_BYTE, 1, 0) };
}

/// Whether the file has been claimed through another opening. Close this one afterwards.
pub fn is_claimed(file: &File) -> bool {
    const LOCK_VIOLATION: i32 = windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION as i32;
    try_claim(file).map(|()| release(file)).is_err_and(|error| error.raw_os_error() == Some(LOCK_VIOLATION))
}
