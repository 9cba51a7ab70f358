//! Maps memory that an untrusted app made, in a way that cannot raise SIGBUS or block.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, AtFlags, MemfdFlags, Mode, OFlags, SealFlags, StatxFlags};

const MAX_BYTES: u64 = 65 << 20;

/// The device of every ordinary memfd. Those with huge pages, which may fail to fault in, have another.
static MEMFD_DEVICE: LazyLock<Option<u64>> =
    LazyLock::new(|| Some(fs::fstat(fs::memfd_create("hiprofiler", MemfdFlags::CLOEXEC).ok()?).ok()?.st_dev));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

pub struct Memory {
    map: MmapRaw,
    pub inode: u64,
    pub owner: u32,
}

impl Memory {
    /// `None` for anything but a memfd that cannot shrink.
    pub fn map(file: &OwnedFd, purpose: Use) -> Option<Self> {
        // The seals first: asking for them calls no file system that the app could be serving.
        fs::fcntl_get_seals(file).ok().filter(|seals| seals.contains(SealFlags::SHRINK))?;
        let status = fs::fstat(file).ok().filter(|status| Some(status.st_dev) == *MEMFD_DEVICE)?;
        let size = u64::try_from(status.st_size).ok().filter(|size| (1..=MAX_BYTES).contains(size))?;
        let mut options = MmapOptions::new();
        options.len(size as usize);
        let map = if purpose == Use::Write { options.map_raw(file) } else { options.map_raw_read_only(file) };
        Some(Self { map: map.ok()?, inode: status.st_ino, owner: status.st_uid })
    }

    /// Follows a link in /proc. It opens nothing, such as a device or a pipe, until it knows that it is this memfd.
    pub fn open(link: &str, inode: u64, purpose: Use) -> Option<Self> {
        let place = fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let status = fs::statx(&place, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
        if Some(fs::makedev(status.stx_dev_major, status.stx_dev_minor)) != *MEMFD_DEVICE || status.stx_ino != inode {
            return None;
        }
        let access = if purpose == Use::Write { OFlags::RDWR } else { OFlags::RDONLY };
        // Without NONBLOCK, a lease on the file would hold the open up.
        let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self::map(&fs::open(format!("/proc/self/fd/{}", place.as_raw_fd()), flags, Mode::empty()).ok()?, purpose)
    }

    /// Memory that was mapped for [`Use::Read`] allows only relaxed loads.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and its file is sealed against shrinking.
        // Atomics allow the other process to change it at any time.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn memfd(bytes: usize, seals: SealFlags) -> OwnedFd {
        let file = fs::memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&file, bytes as u64).unwrap();
        fs::fcntl_add_seals(&file, seals).unwrap();
        file
    }

    #[test]
    fn only_a_memfd_that_cannot_shrink_is_mapped() {
        assert!(Memory::map(&memfd(4096, SealFlags::SHRINK), Use::Write).is_some());
        let others = [
            memfd(4096, SealFlags::GROW),
            memfd(0, SealFlags::SHRINK),
            memfd(1 << 30, SealFlags::SHRINK),
            tempfile::tempfile().unwrap().into(),
            rustix::pipe::pipe().unwrap().0,
        ];
        assert!(others.iter().all(|file| Memory::map(file, Use::Read).is_none()));
    }
}
