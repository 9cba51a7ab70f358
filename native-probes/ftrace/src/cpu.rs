//! One CPU's buffer in an instance.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_format::tables::CpuStatistics;
use hiprofiler_ftrace_format::{Page, PageLayout};
use rustix::fs::OFlags;

use crate::{Instance, PageSpan, Result};

/// `read` gives one page, and `readv` one for each of its parts. More would let a CPU run far ahead of the others.
const BYTES_PER_CALL: usize = 64 << 10;
const MOST_PAGES_PER_CALL: usize = 16;
/// A page that is nearly full keeps its unused end, since cutting that would move all the pages after it.
const LEAST_BYTES_TO_CUT: usize = 256;

#[derive(Debug)]
pub struct Cpu {
    pub number: u32,
    pipe: File,
    /// Every event before this time has been read.
    pub read_until_ns: u64,
    pub reported_lost: u64,
}

/// What [`Cpu::append_pages`] found.
#[derive(Debug, Clone, Copy)]
pub struct Appended {
    /// The timestamp of the last page. `None` when no more pages wait.
    pub reached_ns: Option<u64>,
    pub follows_loss: bool,
}

impl Cpu {
    pub fn open(instance: &Instance, number: u32) -> Result<Self> {
        let pipe =
            instance.open_file(&format!("per_cpu/cpu{number}/trace_pipe_raw"), OFlags::RDONLY | OFlags::NONBLOCK)?;
        Ok(Self { number, pipe, read_until_ns: 0, reported_lost: 0 })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    pub fn statistics(&self, instance: &Instance) -> Result<CpuStatistics> {
        statistics(instance, self.number)
    }

    /// Reads a few pages onto the end of `bytes`.
    pub fn append_pages(&self, layout: PageLayout, bytes: &mut Vec<u8>, spans: &mut Vec<PageSpan>) -> Result<Appended> {
        let start = bytes.len();
        self.read_pages(layout.page_size, bytes)
            .map_err(|error| ProbeError::from_io(format_args!("read the events of CPU {}", self.number), error))?;
        let (mut appended, mut kept) = (Appended { reached_ns: None, follows_loss: false }, start);
        for at in (start..bytes.len()).step_by(layout.page_size) {
            let whole = &bytes[at..bytes.len().min(at + layout.page_size)];
            let page =
                Page::parse(layout, whole).map_err(|error| ProbeError::new(ErrorKind::Failed, error.to_string()))?;
            let length = if whole.len() - page.used_size < LEAST_BYTES_TO_CUT { whole.len() } else { page.used_size };
            appended = Appended {
                reached_ns: Some(page.timestamp_ns),
                follows_loss: appended.follows_loss || page.follows_loss,
            };
            spans.push(PageSpan { cpu: self.number, length: length as u32 });
            if kept != at {
                bytes.copy_within(at..at + length, kept);
            }
            kept += length;
        }
        bytes.truncate(kept);
        Ok(appended)
    }

    fn read_pages(&self, page_size: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
        let count = (BYTES_PER_CALL / page_size).clamp(1, MOST_PAGES_PER_CALL);
        bytes.reserve(count * page_size);
        let mut parts = [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; MOST_PAGES_PER_CALL];
        for (part, room) in parts.iter_mut().zip(bytes.spare_capacity_mut().chunks_exact_mut(page_size)) {
            *part = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: page_size };
        }
        // SAFETY: the first `count` parts lie end to end in the spare capacity, which nothing else uses meanwhile.
        let size = unsafe { libc::readv(self.pipe.as_raw_fd(), parts.as_ptr(), count as libc::c_int) };
        if let Ok(size) = usize::try_from(size) {
            // SAFETY: the kernel fills each part before it begins the next, so it wrote the first `size` bytes.
            unsafe { bytes.set_len(bytes.len() + size) };
            return Ok(());
        }
        let error = io::Error::last_os_error();
        // ENODEV is from a CPU that has never been online.
        if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENODEV)) { Ok(()) } else { Err(error) }
    }
}

pub fn statistics(instance: &Instance, cpu: u32) -> Result<CpuStatistics> {
    Ok(CpuStatistics::parse(&instance.read(&format!("per_cpu/cpu{cpu}/stats"))?))
}

/// tracefs lists every CPU that could ever be plugged in, which on a virtual machine may be hundreds.
pub fn possible_cpus(instance: &Instance) -> Result<Vec<u32>> {
    Ok(instance.list("per_cpu")?.iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok()).collect())
}

/// `state` is `online` or `present`.
pub fn cpus_that_are(state: &str) -> Option<Vec<u32>> {
    parse_cpu_list(&std::fs::read_to_string(format!("/sys/devices/system/cpu/{state}")).ok()?)
}

fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[test]
fn a_cpu_list_leaves_out_those_that_are_offline() {
    assert_eq!(parse_cpu_list("0-2,5,7-8\n"), Some(vec![0, 1, 2, 5, 7, 8]));
    assert_eq!(parse_cpu_list("\n"), None);
}
