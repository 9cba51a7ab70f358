//! The ring buffer of a perf event.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use hiprofiler_perf_abi::perf_event_mmap_page;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const HEADER_SIZE: usize = 8;

/// It keeps its event open.
#[derive(Debug)]
pub struct Ring<T> {
    owner: T,
    control: NonNull<perf_event_mmap_page>,
    page_size: usize,
    data_size: usize,
    /// Holds a record that wraps around.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to a thread.
unsafe impl<T: Send> Send for Ring<T> {}

impl<T: AsFd> Ring<T> {
    /// `data_size` is a power of two, and whole pages.
    pub fn map(owner: T, data_size: usize) -> Result<Self, Errno> {
        let page_size = rustix::param::page_size();
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(std::ptr::null_mut(), page_size + data_size, rights, MapFlags::SHARED, &owner, 0) }?;
        let control = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self { owner, control, page_size, data_size, joined: Vec::new() })
    }

    /// Takes every waiting record: its type, its `misc`, and what follows the header.
    pub fn drain(&mut self, mut take: impl FnMut(u32, u16, &[u8])) {
        let mut joined = std::mem::take(&mut self.joined);
        let (head, tail) = self.positions();
        let (end, mut position) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        while end.wrapping_sub(position) >= HEADER_SIZE as u64 {
            // Records are aligned to 8 bytes, so a header never wraps.
            let header = self.unread(position, HEADER_SIZE);
            let kind = u32::from_ne_bytes([header[0], header[1], header[2], header[3]]);
            let [misc, size] = [4, 6].map(|at| u16::from_ne_bytes([header[at], header[at + 1]]));
            let size = usize::from(size);
            if size < HEADER_SIZE || size % 8 != 0 || size as u64 > end.wrapping_sub(position) {
                break;
            }
            let mut record = self.unread(position, size);
            if record.len() < size {
                joined.clear();
                joined.extend_from_slice(record);
                joined.extend_from_slice(self.unread(0, size - record.len()));
                record = &joined;
            }
            take(kind, misc, &record[HEADER_SIZE..]);
            position = position.wrapping_add(size as u64);
            tail.store(position, Ordering::Release);
        }
        tail.store(end, Ordering::Release);
        self.joined = joined;
    }

    fn positions(&self) -> (&AtomicU64, &AtomicU64) {
        let control = self.control.as_ptr();
        // SAFETY: both words are aligned, are mapped for as long as `self` lives, and are only accessed atomically.
        unsafe {
            (AtomicU64::from_ptr(&raw mut (*control).data_head), AtomicU64::from_ptr(&raw mut (*control).data_tail))
        }
    }

    /// Up to `size` bytes, as far as the end of the ring. They must lie between the tail and the head.
    fn unread(&self, position: u64, size: usize) -> &[u8] {
        let offset = position as usize % self.data_size;
        // SAFETY: the range is inside the mapping, and the kernel leaves it alone until the tail has passed it.
        unsafe {
            let start = self.control.as_ptr().cast::<u8>().add(self.page_size + offset);
            std::slice::from_raw_parts(start, size.min(self.data_size - offset))
        }
    }
}

impl<T: AsFd> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` made, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.control.as_ptr().cast(), self.page_size + self.data_size) };
    }
}
