//! Hands large batches of records to a command on the same machine through shared memory, which saves the four copies
//! that gRPC makes. The stream still says where each batch is, so it keeps their order.
//!
//! The daemon never waits for this memory, and never opens anything of the command's. A command that cannot open it, or
//! that has not let go of enough of it, gets its records in the stream.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use hiprofiler_protos::v1::capture_event::{SharedMemory, Span};
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags};

/// Only what a command falls behind by is ever touched.
const SIZE: usize = 4 << 20;
/// A page for the count, so that the records start on a page too.
const RECORDS_START: usize = 4096;
/// Smaller batches cost little in the stream.
const LEAST_BYTES: usize = 32 << 10;

#[derive(Debug)]
struct Memory(MmapRaw);

impl Memory {
    /// Zero until the command has accepted the offer, and then one more than the batches that it has let go of.
    fn released(&self) -> &AtomicU64 {
        // SAFETY: the mapping has `SIZE` bytes, begins on a page, and lives as long as `self`. Both sides use its
        // first word only through this.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().cast()) }
    }
}

/// The daemon's side.
#[derive(Debug)]
pub(crate) struct Giver {
    file: File,
    name: String,
    memory: Memory,
    given: u64,
    used_until: usize,
}

impl Giver {
    pub fn new() -> io::Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let name = format!("hiprofiler-reader-{}", hex::encode(random));
        let file = File::from(rustix::fs::memfd_create(&name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        // Growing a memfd past this limit raises a signal, like any file.
        if rustix::process::getrlimit(rustix::process::Resource::Fsize).current.is_some_and(|most| most < SIZE as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.set_len(SIZE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { memory: Memory(MmapRaw::map_raw(&file)?), file, name, given: 0, used_until: RECORDS_START })
    }

    pub fn offer(&self) -> SharedMemory {
        SharedMemory { pid: std::process::id(), descriptor: self.file.as_raw_fd() as u32, name: self.name.clone() }
    }

    /// `None` when these records have to go in the stream.
    pub fn give(&mut self, records: &[u8]) -> Option<Span> {
        let released = self.memory.released().load(Ordering::Acquire).checked_sub(1)?;
        if released == self.given {
            self.used_until = RECORDS_START;
        }
        let mut span = Span { offset: self.used_until as u32, length: 0 };
        let is_given = records.len() >= LEAST_BYTES && self.extend(&mut span, records);
        self.given += u64::from(is_given);
        is_given.then_some(span)
    }

    /// Adds to the latest span, which has not been sent yet. Returns whether there was room.
    pub fn extend(&mut self, span: &mut Span, records: &[u8]) -> bool {
        let offset = self.used_until;
        if records.len() > SIZE - offset {
            return false;
        }
        // SAFETY: the range was checked against the mapping, whose file cannot shrink. The daemon never reads it, so
        // nothing that a command does there can harm the daemon.
        unsafe { self.memory.0.as_mut_ptr().add(offset).copy_from_nonoverlapping(records.as_ptr(), records.len()) };
        self.used_until += records.len();
        span.length += records.len() as u32;
        true
    }
}

/// The command's side.
#[derive(Debug)]
pub struct Taker(Arc<Memory>);

impl Taker {
    /// `None` when the daemon is on another machine, or the kernel does not let this user open its files.
    pub fn accept(offer: &SharedMemory) -> Option<Self> {
        let is_offered = |link: &str| {
            let expected = format!("/memfd:{} (deleted)", offer.name);
            offer.name.starts_with("hiprofiler-reader-")
                && std::fs::read_link(link).is_ok_and(|target| target.as_os_str() == expected.as_str())
        };
        let link = format!("/proc/{}/fd/{}", offer.pid, offer.descriptor);
        let file = is_offered(&link).then(|| File::options().read(true).write(true).open(&link))?.ok()?;
        let is_sealed = rustix::fs::fcntl_get_seals(&file).ok()?.contains(SealFlags::SHRINK);
        let mapping = MmapRaw::map_raw(&file).ok().filter(|mapping| is_sealed && mapping.len() == SIZE)?;
        let memory = Memory(mapping);
        memory.released().compare_exchange(0, 1, Ordering::Release, Ordering::Relaxed).ok()?;
        Some(Self(Arc::new(memory)))
    }

    /// The daemon may use their place again once they are dropped. `None` for a span that it cannot have given.
    pub fn take(&self, Span { offset, length }: Span) -> Option<Bytes> {
        let range = offset as usize..offset as usize + length as usize;
        (range.start >= RECORDS_START && range.end <= SIZE).then(|| Bytes::from_owner(Loan(self.0.clone(), range)))
    }
}

struct Loan(Arc<Memory>, Range<usize>);

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `take` checked the range against the mapping, which this keeps alive. The daemon writes there again
        // only after every loan has been dropped.
        unsafe { std::slice::from_raw_parts(self.0.0.as_ptr().add(self.1.start), self.1.len()) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.released().fetch_add(1, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: usize = 1 << 20;

    #[test]
    fn nothing_is_given_until_the_offer_is_accepted() {
        let mut giver = Giver::new().unwrap();
        assert_eq!(giver.give(&vec![1; BATCH]), None);
        let stranger = SharedMemory { name: "hiprofiler-reader-0".into(), ..giver.offer() };
        assert!(Taker::accept(&stranger).is_none());
        assert_eq!(giver.give(&vec![1; BATCH]), None);
        let _taker = Taker::accept(&giver.offer()).unwrap();
        assert!(giver.give(&vec![1; BATCH]).is_some());
    }

    #[test]
    fn records_are_not_overwritten_while_any_are_held() {
        let mut giver = Giver::new().unwrap();
        let taker = Taker::accept(&giver.offer()).unwrap();
        let spans: Vec<_> = (1..).map_while(|byte| giver.give(&vec![byte; BATCH])).collect();
        assert_eq!(spans.len(), 3);
        assert_eq!(taker.take(spans[0]).unwrap(), vec![1; BATCH]);
        let held = taker.take(spans[1]).unwrap();
        assert_eq!(taker.take(spans[2]).unwrap(), vec![3; BATCH]);
        assert_eq!(giver.give(&vec![9; BATCH]), None);
        assert_eq!(held, vec![2; BATCH]);
        drop(held);
        assert_eq!(giver.give(&vec![9; BATCH]), Some(spans[0]));
    }

    #[test]
    fn an_extended_span_is_let_go_of_as_one() {
        let mut giver = Giver::new().unwrap();
        let taker = Taker::accept(&giver.offer()).unwrap();
        let mut span = giver.give(&vec![1; BATCH]).unwrap();
        assert!(giver.extend(&mut span, &[2]) && !giver.extend(&mut span, &vec![3; 3 * BATCH]));
        assert_eq!(taker.take(span).unwrap(), [vec![1; BATCH], vec![2]].concat());
        assert_eq!(giver.give(&vec![4; BATCH]).unwrap().offset, span.offset);
    }

    #[test]
    fn a_span_outside_the_records_is_refused() {
        let giver = Giver::new().unwrap();
        let taker = Taker::accept(&giver.offer()).unwrap();
        for (offset, length) in [(0, 8), (4096, SIZE as u32), (u32::MAX, u32::MAX)] {
            assert!(taker.take(Span { offset, length }).is_none());
        }
    }
}
