//! Samples threads that are asleep, which make no event. /proc has two of a sleeper's registers, which unwind most stacks.

use std::time::{Duration, Instant};

use hiprofiler_access::clock::boot_ns;
use hiprofiler_access::task;
use hiprofiler_stacks::{Arch, RawSample, Registers};

use super::record::{self, Body, Record, UserState};
use super::{CallGraph, Loss, Sampler};
use crate::target::{self, Found};
use crate::{Result, Target};

/// The `event` of their samples.
pub const ASLEEP: usize = (1 << 16) - 1;
const PATIENCE: Duration = Duration::from_millis(500);
const STACK_BYTES: usize = 64 << 10;

impl Sampler {
    /// Adds a sample for each of these threads that is asleep. With none, for each of the target's.
    pub fn find_sleepers(&mut self, tids: &[u32]) -> Result<()> {
        super::check_count(tids, "threads")?;
        if self.plan.options.call_graph == CallGraph::None
            || self.is_stopped
            || matches!(self.plan.options.target, Target::Launch(_)) && tids.is_empty()
        {
            return Ok(());
        }
        let found = match tids {
            [] => target::find(&self.plan.options.target, &self.access)?,
            _ => tids.iter().filter_map(|&tid| Found::open(tid, true, &self.access).ok()).collect(),
        };
        let (began, mut missed) = (Instant::now(), 0);
        for process in found {
            if !self.observer.is_showing(process.pid) {
                continue;
            }
            for tid in process.threads() {
                if began.elapsed() > PATIENCE {
                    missed += 1;
                } else if let Some(record) = self.sample_of(process.pid, tid).filter(|_| process.still_has(tid)) {
                    self.queue.lock().bytes += record.size();
                    self.pending.push_back(record);
                }
            }
        }
        self.pending.make_contiguous().sort_by_key(|record| record.time_ns);
        let cause = "there was no time to see whether they were asleep at the start";
        self.observer.losses.extend((missed > 0 && tids.is_empty()).then_some(Loss {
            cause,
            unit: "threads",
            count: missed,
        }));
        self.flush();
        Ok(())
    }

    fn sample_of(&mut self, pid: u32, tid: u32) -> Option<Record> {
        let look = || task::read_text(format_args!("{pid}/task/{tid}"), "syscall");
        let (seen, time_ns) = (look()?, boot_ns());
        let mut words =
            seen.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (pc, sp) = (words.next()??, words.next()?.filter(|&sp| sp != 0)?);
        let (mut registers, stack) = (Registers::from_pointers(Arch::HOST, pc, sp), read_stack(tid, sp));
        if look()? != seen || stack.is_empty() {
            return None;
        }
        if self.access.granted.pauses && self.plan.options.target != Target::All {
            let unwound = self.observer.stacks.unwind(&[RawSample { pid, time_ns, registers, stack: &stack }]);
            let all = unwound
                .iter()
                .all(|stack| !stack.is_whole)
                .then(|| hiprofiler_heap_probe::registers_of_sleeper(pid, tid));
            registers = all.flatten().filter(|all| all.sp() == sp).unwrap_or(registers);
        }
        let (user, call_chain, raw) = (UserState::Copied(registers.into(), stack), Vec::new(), Vec::new());
        let sample = record::Sample { event: ASLEEP, address: pc, in_kernel: false, period: 1, call_chain, raw, user };
        Some(Record { time_ns, pid, tid, cpu: 0, attachment: 0, body: Body::Sample(sample.into()) })
    }
}

/// As far as it is mapped.
fn read_stack(tid: u32, sp: u64) -> Vec<u8> {
    let mut bytes = vec![0; STACK_BYTES];
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: sp as *mut _, iov_len: bytes.len() };
    // SAFETY: the kernel writes only into `bytes`, and checks the other address itself.
    let count = unsafe { libc::process_vm_readv(tid.cast_signed(), &local, 1, &remote, 1, 0) };
    bytes[..count.max(0).cast_unsigned()].to_vec()
}
