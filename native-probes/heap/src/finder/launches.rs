//! Hears of each new name of a process from the kernel, through perf's records. For an `exec`, that is before the new
//! program is even mapped. Nothing waits for us, so this cannot hold up the machine, as asking to approve each would.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hiprofiler_perf_abi as perf;
use memmap2::MmapRaw;
use rustix::event::{PollFd, PollFlags, poll};

const DATA_PAGES: usize = 8;
const HEAD: usize = std::mem::offset_of!(perf::perf_event_mmap_page, data_head) / 8;
const TAIL: usize = std::mem::offset_of!(perf::perf_event_mmap_page, data_tail) / 8;

/// One ring for each CPU.
pub struct Launches(Vec<(File, MmapRaw)>);

impl Launches {
    /// `None` without the right to watch the whole system.
    pub fn watch() -> Option<Self> {
        // SAFETY: `sysconf` takes no pointer.
        let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
        let rings: Vec<_> = (0..cpus as i32).filter_map(open_ring).collect();
        (!rings.is_empty()).then_some(Self(rings))
    }

    /// The processes that have got a name, with that name. It may return early, with none.
    pub fn wait(&self, at_most: Duration) -> Vec<(u32, Vec<u8>)> {
        let mut polled: Vec<_> = self.0.iter().map(|(file, _)| PollFd::new(file, PollFlags::IN)).collect();
        let _ = poll(&mut polled, at_most.try_into().ok().as_ref());
        self.0.iter().flat_map(|(_, memory)| read_names(memory)).collect()
    }
}

fn open_ring(cpu: i32) -> Option<(File, MmapRaw)> {
    let mut attributes = perf::perf_event_attr::default();
    (attributes.type_, attributes.config) = (perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_DUMMY.into());
    attributes.set_comm(1);
    attributes.set_exclude_kernel(1);
    attributes.set_watermark(1);
    attributes.wakeup_watermark = 1;
    let file = File::from(perf::open(attributes, -1, cpu, None).ok()?);
    let memory = memmap2::MmapOptions::new().len((1 + DATA_PAGES) * rustix::param::page_size()).map_raw(&file).ok()?;
    Some((file, memory))
}

fn read_names(memory: &MmapRaw) -> Vec<(u32, Vec<u8>)> {
    // SAFETY: the mapping is page-aligned, outlives this function, and is only used as atomics.
    let words: &[AtomicU64] = unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), memory.len() / 8) };
    let data = &words[words.len() / (1 + DATA_PAGES)..];
    let word = |at: u64| data[(at / 8) as usize % data.len()].load(Ordering::Relaxed);
    let (mut at, head, mut names) = (words[TAIL].load(Ordering::Relaxed), words[HEAD].load(Ordering::Acquire), vec![]);
    while at < head {
        let (kind, size) = (word(at) as u32, (word(at) >> 48).max(8));
        let (pid, tid) = (word(at + 8) as u32, (word(at + 8) >> 32) as u32);
        if kind == perf::PERF_RECORD_COMM && pid == tid {
            let name = (at + 16..at + size).step_by(8).flat_map(|at| word(at).to_ne_bytes());
            names.push((pid, name.take_while(|&byte| byte != 0).collect()));
        }
        at += size;
    }
    words[TAIL].store(at, Ordering::Release);
    names
}
