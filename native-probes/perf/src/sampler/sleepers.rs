//! Samples threads that are asleep, which make no event. /proc has two of a sleeper's registers, which unwind most stacks.

use std::time::{Duration, Instant};

use hiprofiler_access::clock::boot_ns;
use hiprofiler_access::task;
use hiprofiler_stacks::{Arch, RawSample, Registers};

use super::observer::Observer;
use super::record::{self, Body, Record, UserState};
use super::{CallGraph, Loss, Sampler};
use crate::copier::Copied;
use crate::target::{self, Found};
use crate::unwinding::Taken;
use crate::{Result, Target, memory};

/// The `event` of their samples.
pub const ASLEEP: usize = (1 << 16) - 1;
const PATIENCE: Duration = Duration::from_millis(500);
const STACK_BYTES: usize = 512 << 10;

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
        self.follow_watches();
        self.flush();
        Ok(())
    }

    fn sample_of(&mut self, pid: u32, tid: u32) -> Option<Record> {
        // A thread that loops may fall asleep in the same place again, but its count of runs tells.
        let look = || ["schedstat", "syscall"].map(|file| task::read_text(format_args!("{pid}/task/{tid}"), file));
        let (before, time_ns) = (look(), boot_ns());
        let seen = before[1].as_ref()?;
        let mut words =
            seen.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (pc, sp) = (words.next()??, words.next()?.filter(|&sp| sp != 0)?);
        let arch = if (pc | sp) >> 32 == 0 && task::has_32_bits(tid) { Arch::HOST.narrow()? } else { Arch::HOST };
        let (mut registers, stack) = (Registers::from_pointers(arch, pc, sp), memory::read(tid, sp, STACK_BYTES));
        let Observer { stacks, unwinding, .. } = &mut self.observer;
        unwinding.attach(stacks, pid);
        let raw = RawSample { pid, time_ns, registers, stack: &stack, more: &[] };
        let mut chain = unwinding.watches.copy_now(pid, tid);
        if !chain.is_empty() {
            unwinding.introduce(stacks, &Taken { raw: raw.clone(), tid, chain: &chain });
            chain = unwinding.watches.copy_now(pid, tid);
        }
        if look() != before || stack.is_empty() {
            return None;
        }
        if self.access.granted.pauses && self.plan.options.target != Target::All {
            let is_cut = stacks.unwind(&[raw]).iter().all(|stack| stack.cut.is_some());
            let all = is_cut.then(|| hiprofiler_heap_probe::registers_of_sleeper(pid, tid));
            registers = all.flatten().filter(|all| all.sp() == sp).unwrap_or(registers);
        }
        let (user, copied) = (UserState::Copied(registers.into(), stack), Copied { chain, pages: Vec::new() });
        let (call_chain, raw) = Default::default();
        let sample =
            record::Sample { event: ASLEEP, address: pc, in_kernel: false, period: 1, call_chain, raw, user, copied };
        Some(Record { time_ns, pid, tid, cpu: 0, attachment: 0, body: Body::Sample(sample.into()) })
    }
}
