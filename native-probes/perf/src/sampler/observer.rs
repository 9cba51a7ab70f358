//! Turns the kernel's records into what a plugin may see: only its processes, and stacks only as frames.

use hiprofiler_access::{Access, task};
use hiprofiler_contract::perf;
use hiprofiler_stacks::{Address, FileId, Location, Placement, RawSample, Stacks};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashSet;

use super::plan::{Channel, Plan};
use super::record::{self, Body, Record, UserState};
use super::visibility::{Verdict, Visibility};
use super::{CallGraph, Entry, Frame, Happening, Loss, Sample};
use crate::{kernel, target};

const IDLE: u32 = 0;
/// How the name of the heap hook's mapping begins.
const HOOK: &str = "hiprofiler-heap-hook";
const OVERFLOW: &str = "the kernel's buffer overflowed";
const STRETCHES: &str = "stretches of samples";
const UNCHECKED: &str = "their process had exited before it could be checked against the grant";

pub struct Observer {
    pub stacks: Stacks,
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
    pub losses: Vec<Loss>,
    visibility: Visibility,
    said: FxHashSet<&'static str>,
    /// The processes that have begun an `exec`, and have not been seen in their new program.
    loading: FxHashSet<u32>,
    longest_chain: usize,
}

impl Observer {
    pub fn new(access: &Access, plan: &Plan, helper: Placement, warnings: Vec<String>) -> Self {
        let symfs = plan.options.symbol_folders.iter().map(Into::into).collect();
        let injected = Some((HOOK, hiprofiler_heap_hook::IMAGE));
        Self {
            stacks: Stacks::new(hiprofiler_stacks::Options { helper, symfs, guest: access.guest, injected }),
            entries: Vec::new(),
            warnings,
            losses: Vec::new(),
            visibility: Visibility::new(access, plan.options.exclude_profiler),
            said: FxHashSet::default(),
            loading: FxHashSet::default(),
            longest_chain: kernel::setting("perf_event_max_stack").map_or(usize::MAX, |most| most as usize),
        }
    }

    fn verdict(&self, pid: u32) -> Option<Verdict> {
        self.visibility.verdicts.get(&pid).copied()
    }

    pub fn is_showing(&self, pid: u32) -> bool {
        self.verdict(pid).is_some_and(Verdict::is_shown)
    }

    /// Returns whether the plugin sees the process. The first time, it is told its threads and mappings.
    pub fn meet(&mut self, pid: u32, time_ns: u64) -> bool {
        if self.verdict(pid).is_none() && self.visibility.judge(pid, None, None).is_shown() {
            self.describe(pid, time_ns);
        }
        self.is_showing(pid)
    }

    /// For a process that has passed the checks, and whose program is about to be replaced.
    pub fn expect(&mut self, pid: u32) {
        if !self.visibility.judge(pid, None, Some("")).is_shown() {
            self.visibility.verdicts.insert(pid, Verdict::Shown);
        }
    }

    /// Forgets that a process was hidden, since it has come into the grant.
    pub fn reconsider(&mut self, pid: u32) {
        self.visibility.verdicts.remove(&pid);
    }

    /// For a process that lives on in another program, of which the kernel has said nothing.
    pub fn resume(&mut self, pid: u32, name: String) {
        let (time_ns, what) = (hiprofiler_access::clock::boot_ns(), Happening::Executed(name));
        if self.follow_task(pid, pid, time_ns, &what) {
            self.entries.push(Entry { time_ns, pid, tid: pid, cpu: 0, what });
        }
        self.reconsider(pid);
    }

    /// Has each process read from /proc again when it is next met, since changes were missed.
    pub fn distrust_mappings(&mut self) {
        self.visibility.verdicts.clear();
    }

    /// Notes a time without samples. How many it would have had is not known.
    pub fn miss(&mut self, cause: &'static str, warning: String) {
        self.warnings.push(warning);
        self.losses.push(Loss { cause, unit: STRETCHES, count: 1 });
    }

    fn describe(&mut self, pid: u32, time_ns: u64) {
        let entry = |tid, what| Entry { time_ns, pid, tid, cpu: 0, what };
        if pid == IDLE {
            let name = if task::proc_has_kernel_ids() { "swapper" } else { "idle or outside" };
            return self.entries.push(entry(IDLE, Happening::Named(name.into())));
        }
        for tid in target::numbers_in(&format!("/proc/{pid}/task")) {
            self.entries.extend(task::comm(tid).map(|name| entry(tid, Happening::Named(name))));
        }
        for (mapping, _) in self.stacks.seed(pid).unwrap_or_default() {
            self.entries.push(entry(pid, Happening::Mapped(perf::Mapping { start: mapping.start, end: mapping.end })));
        }
    }

    /// The records are in order of time.
    pub fn observe(&mut self, plan: &Plan, records: &[Record]) {
        let (mut copies, mut awaiting_frames) = (Vec::new(), Vec::new());
        for record in records {
            let Record { time_ns, mut pid, mut tid, cpu, .. } = *record;
            let what = match &record.body {
                Body::Lost(channel, count) => self.count_overflow(*channel, *count),
                Body::Throttled => {
                    self.say_once("the kernel paused sampling at times, as it took too long: lower the frequency");
                    // The kernel does not say how many samples a pause cost.
                    self.losses.push(Loss { cause: "the kernel throttled sampling", unit: STRETCHES, count: 1 });
                    None
                }
                Body::Task { pid: process, tid: thread, what } => {
                    (pid, tid) = (*process, *thread);
                    self.follow_task(pid, tid, time_ns, what).then(|| what.clone())
                }
                body if !self.meet(pid, time_ns) => {
                    let is_loss = matches!(body, Body::Sample(_)) && self.verdict(pid) == Some(Verdict::Unchecked);
                    self.losses.extend(is_loss.then_some(Loss { cause: UNCHECKED, unit: "samples", count: 1 }));
                    None
                }
                Body::Mapped(mapping) => {
                    self.stacks.map(pid, time_ns, mapping);
                    Some(Happening::Mapped(perf::Mapping { start: mapping.start, end: mapping.end }))
                }
                Body::Switch(what) => (pid != IDLE).then(|| what.clone()),
                Body::Sample(sample) if pid == IDLE && Some(sample.event) == plan.off_cpu_event => None,
                Body::Sample(sample) => {
                    let has_program = self.has_program(pid, time_ns, sample);
                    if let UserState::Copied(registers, stack) = &sample.user
                        && has_program
                    {
                        copies.push(RawSample { pid, time_ns, registers: **registers, stack });
                        awaiting_frames.push(self.entries.len());
                    }
                    Some(Happening::Sampled(self.sample(plan, pid, time_ns, sample, has_program)))
                }
            };
            if matches!(what, Some(Happening::Lost(_))) {
                (pid, tid) = (0, 0);
            }
            self.entries.extend(what.map(|what| Entry { time_ns, pid, tid, cpu, what }));
        }
        for (index, stack) in awaiting_frames.into_iter().zip(self.stacks.unwind(&copies)) {
            if let Happening::Sampled(sample) = &mut self.entries[index].what {
                sample.truncated = !stack.is_whole;
                add_user_frames(sample, stack.frames.iter().map(|frame| (frame.address, frame.location)));
            }
        }
        if let Some(last) = records.last() {
            // A record can arrive a little late.
            for pid in self.stacks.forget_before(last.time_ns.saturating_sub(1_000_000_000)) {
                self.visibility.verdicts.remove(&pid);
                self.loading.remove(&pid);
            }
        }
    }

    /// False in the part of an `exec` or an exit in which the old program's memory has gone. The thread still has that
    /// program's registers, but no user stack that could be missing.
    fn has_program(&mut self, pid: u32, time_ns: u64, sample: &record::Sample) -> bool {
        let mut user_part = sample.call_chain.iter().skip_while(|&&entry| entry != sys::PERF_CONTEXT_USER);
        let address = match &sample.user {
            _ if !sample.in_kernel => None,
            UserState::Copied(registers, stack) if stack.is_empty() && registers.may_be_leaving_its_program() => {
                return false;
            }
            UserState::Copied(registers, _) => Some(registers.pc()),
            &UserState::Is32Bit(address) => Some(address),
            UserState::Absent => user_part.nth(1).copied(),
        };
        let is_unmapped =
            |address| self.stacks.locate(pid, time_ns, Address::Instruction(address)).file == FileId::UNKNOWN;
        let is_loading = self.loading.contains(&pid) && address.is_some_and(is_unmapped);
        if !is_loading {
            self.loading.remove(&pid);
        }
        !is_loading
    }

    /// Returns whether the plugin is told.
    fn follow_task(&mut self, pid: u32, tid: u32, time_ns: u64, what: &Happening) -> bool {
        match what {
            &Happening::Forked(perf::Task { pid: parent, .. }) if parent != pid => {
                let is_parent_shown = self.meet(parent, time_ns);
                let is_shown = self.visibility.judge(pid, self.verdict(parent), None).is_shown();
                if is_shown && !is_parent_shown {
                    // The plugin may not hear of the parent, so it meets the child as a stranger.
                    self.reconsider(pid);
                    return false;
                } else if is_shown {
                    // A fork registers the child's JIT map, whose names the plugin can then ask for.
                    self.stacks.fork(parent, pid, time_ns);
                }
            }
            Happening::Executed(name) => {
                self.visibility.judge(pid, self.verdict(pid), Some(name));
                self.stacks.exec(pid, time_ns);
                self.loading.insert(pid);
            }
            Happening::Exited(_) if pid == tid => self.stacks.exit(pid, time_ns),
            _ => {}
        }
        self.meet(pid, time_ns)
    }

    pub fn count_overflow(&mut self, channel: Channel, count: u64) -> Option<Happening> {
        let unit = match channel {
            Channel::Samples => "samples",
            Channel::Switches => "context switches",
            Channel::Tasks => {
                self.distrust_mappings();
                "mappings and thread events"
            }
        };
        self.losses.push(Loss { cause: OVERFLOW, unit, count });
        (channel == Channel::Samples).then_some(Happening::Lost(count))
    }

    /// With all its frames but those that need unwinding.
    fn sample(&mut self, plan: &Plan, pid: u32, time_ns: u64, taken: &record::Sample, has_program: bool) -> Sample {
        let record::Sample { event, address, in_kernel, period, .. } = *taken;
        let raw = taken.raw.clone();
        let mut sample = Sample { event: event as u32, period, in_kernel, frames: Vec::new(), truncated: false, raw };
        let (mut kernel_part, mut user_part) = (Vec::new(), Vec::new());
        let mut context = 0;
        for &entry in &taken.call_chain {
            match context {
                _ if entry >= sys::PERF_CONTEXT_MAX => context = entry,
                sys::PERF_CONTEXT_KERNEL => kernel_part.push(entry),
                sys::PERF_CONTEXT_USER => user_part.push(entry),
                _ => {}
            }
        }
        sample.truncated = kernel_part.len() + user_part.len() >= self.longest_chain;
        match (plan.options.call_graph, &taken.user) {
            (CallGraph::None, _) if in_kernel => kernel_part.push(address),
            (CallGraph::None, _) => user_part.push(address),
            _ if !has_program => user_part.clear(),
            (_, &UserState::Is32Bit(address)) => {
                self.say_once("32-bit programs get no DWARF stacks: build with frame pointers, and sample with those");
                user_part.push(address);
                sample.truncated = true;
            }
            _ => {}
        }
        let locate = |(index, &address): (usize, &u64)| {
            let address = if index == 0 { Address::Instruction(address) } else { Address::Return(address) };
            (address, self.stacks.locate(pid, time_ns, address))
        };
        if plan.sees_kernel {
            let frames = kernel_part.iter().enumerate().map(locate).filter(|(_, place)| place.file == FileId::KERNEL);
            sample.frames.extend(frames.map(|(address, location)| frame(address, location)));
        }
        add_user_frames(&mut sample, user_part.iter().enumerate().map(locate));
        sample
    }

    fn say_once(&mut self, warning: &'static str) {
        if self.said.insert(warning) {
            self.warnings.push(warning.into());
        }
    }
}

/// Stops at a return address that is in no code of the process. It is then some other word of the stack, which the
/// plugin must not see.
fn frame(address: Address, Location { file, offset }: Location) -> Frame {
    Frame { address: address.for_lookup(), location: perf::Location { file: file.0, offset } }
}

fn add_user_frames(sample: &mut Sample, frames: impl Iterator<Item = (Address, Location)>) {
    for (index, (address, location)) in frames.enumerate() {
        if location.file == FileId::KERNEL || (location.file == FileId::UNKNOWN && index > 0) {
            sample.truncated = true;
            return;
        }
        sample.frames.push(frame(address, location));
    }
}
