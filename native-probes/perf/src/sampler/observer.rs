//! Turns the kernel's records into what a plugin may see: only its processes, and stacks only as frames.

use hiprofiler_access::{Access, task};
use hiprofiler_contract::perf;
use hiprofiler_perf_abi as sys;
use hiprofiler_stacks::{Address, FileId, Placement, Stacks};
use rustc_hash::FxHashSet;

use super::dispatchers::Dispatchers;
use super::held::Held;
use super::plan::{Channel, Plan};
use super::record::{self, Body, Record, UserState};
use super::sleepers::ASLEEP;
use super::visibility::{Verdict, Visibility};
use super::{CallGraph, Entry, Happening, Loss, Sample};
use crate::probes::{FIRST_SITE, Hits};
use crate::unwinding::{Frames, Names, Taken, Unwinding, frame};
use crate::{kernel, target};

const IDLE: u32 = 0;
const EVICTION_INTERVAL_NS: u64 = 5_000_000_000;
const OVERFLOW: &str = "the kernel's buffer overflowed";
const STRETCHES: &str = "stretches of samples";
const UNCHECKED: &str = "their process had exited before it could be checked against the grant";

pub struct Observer {
    pub stacks: Stacks,
    pub unwinding: Unwinding,
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
    pub losses: Vec<Loss>,
    visibility: Visibility,
    said: FxHashSet<&'static str>,
    /// The processes that have begun an `exec`, and have not been seen in their new program.
    loading: FxHashSet<u32>,
    is_sparse: bool,
    /// Where samples are sparse, the processes that are new or have gained code since their last sample.
    unread: FxHashSet<u32>,
    longest_chain: usize,
    has_probes: bool,
    hits: Hits,
    dispatchers: Dispatchers,
    held: Held,
    /// The indexes in the last batch of the samples that were told without their frames.
    unhurried: Vec<usize>,
    /// Mappings before this time have been forgotten.
    remembered_ns: u64,
    evicted_ns: u64,
    pub new_processes: Vec<u32>,
}

pub fn stacks_for(access: &Access, options: &perf::Options, helper: Placement) -> Stacks {
    let symfs = options.symbol_folders.iter().map(Into::into).collect();
    let injected = hiprofiler_heap_hook::IMAGES;
    Stacks::new(hiprofiler_stacks::Options { helper, symfs, guest: access.guest, injected })
}

impl Observer {
    pub fn new(access: &Access, plan: &Plan, stacks: Stacks, unwinding: Unwinding, warnings: Vec<String>) -> Self {
        Self {
            stacks,
            unwinding,
            hits: Hits::new(&plan.probes),
            dispatchers: Dispatchers::default(),
            held: Held::default(),
            unhurried: Vec::new(),
            remembered_ns: 0,
            evicted_ns: 0,
            has_probes: !plan.options.probes.is_empty(),
            new_processes: Vec::new(),
            entries: Vec::new(),
            warnings,
            losses: Vec::new(),
            visibility: Visibility::new(access, plan.options.exclude_profiler),
            said: FxHashSet::default(),
            loading: FxHashSet::default(),
            is_sparse: plan.is_sparse,
            unread: FxHashSet::default(),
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
        self.new_processes.push(pid);
        self.unwinding.note_mappings(pid);
        for tid in target::numbers_in(&format!("/proc/{pid}/task")) {
            self.entries.extend(task::comm(tid).map(|name| entry(tid, Happening::Named(name))));
        }
        for (mapping, _) in self.stacks.seed(pid).unwrap_or_default() {
            self.entries.push(entry(pid, Happening::Mapped(perf::Mapping { start: mapping.start, end: mapping.end })));
        }
    }

    /// The records are in order of time.
    pub fn observe(&mut self, plan: &Plan, records: &[Record]) {
        let (mut copies, mut awaiting_frames, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        self.held.trim();
        self.stacks.follow_jit_dumps();
        for (index, record) in records.iter().enumerate() {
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
                    if matches!(what, Happening::Executed(_)) {
                        // Its samples so far are of the program that its unwinder knows.
                        self.add_unwound(plan, &std::mem::take(&mut copies), &std::mem::take(&mut awaiting_frames));
                    }
                    self.follow_task(pid, tid, time_ns, what).then(|| what.clone())
                }
                Body::Sample(sample) if plan.probe_event(sample.event).is_some_and(|it| it.is_everywhere) => {
                    (pid, tid) = (0, 0);
                    self.bare(plan, record, sample).map(Happening::Sampled)
                }
                body if !self.meet(pid, time_ns) => {
                    let is_loss = matches!(body, Body::Sample(_)) && self.verdict(pid) == Some(Verdict::Unchecked);
                    self.losses.extend(is_loss.then_some(Loss { cause: UNCHECKED, unit: "samples", count: 1 }));
                    None
                }
                Body::Mapped(mapping) => {
                    if self.is_sparse && !self.unwinding.processes.is_watched_file(mapping.original_path()) {
                        self.stacks.map_later(pid, time_ns, mapping.clone());
                        self.unread.extend((!mapping.is_anonymous()).then_some(pid));
                    } else {
                        self.stacks.map(pid, time_ns, mapping);
                        self.unwinding.note_mappings(pid);
                        changed.push(pid);
                    }
                    Some(Happening::Mapped(perf::Mapping { start: mapping.start, end: mapping.end }))
                }
                Body::Switch(what) => (pid != IDLE).then(|| what.clone()),
                Body::Sample(sample) if pid == IDLE && Some(sample.event) == plan.off_cpu_event => None,
                Body::Sample(sample) => {
                    let Some(bare) = self.bare(plan, record, sample) else { continue };
                    self.catch_up(pid);
                    let has_stack = plan.probe_event(sample.event).is_none_or(|event| event.has_stack);
                    let has_program = has_stack && self.has_program(pid, time_ns, sample);
                    if !has_stack || (plan.options.lazy_stacks && sample.event != ASLEEP) {
                        self.unhurried.extend(has_program.then_some(index));
                        self.entries.push(Entry { time_ns, pid, tid, cpu, what: Happening::Sampled(bare) });
                        continue;
                    }
                    if let Some(taken) = sample.taken(pid, tid, time_ns).filter(|_| has_program) {
                        copies.push(taken);
                        awaiting_frames.push(self.entries.len());
                    }
                    Some(Happening::Sampled(self.with_frames(bare, plan, (pid, time_ns), sample, has_program)))
                }
            };
            if matches!(what, Some(Happening::Lost(_))) {
                (pid, tid) = (0, 0);
            }
            self.entries.extend(what.map(|what| Entry { time_ns, pid, tid, cpu, what }));
        }
        self.add_unwound(plan, &copies, &awaiting_frames);
        changed.into_iter().for_each(|pid| self.unwinding.attach(&mut self.stacks, pid));
        for record in records {
            if let Body::Task { pid, tid, what: Happening::Exited(_) } = record.body {
                self.unwinding.watches.forget(pid, Some(tid));
            }
        }
    }

    /// After a batch has been observed. Returns the processes that are gone.
    pub fn forget_the_past(&mut self, records: &[Record]) -> Vec<u32> {
        let Some(last) = records.last() else { return Vec::new() };
        // A record can arrive a little late.
        self.remembered_ns = last.time_ns.saturating_sub(1_000_000_000);
        let gone = self.stacks.forget_before(self.remembered_ns);
        for &pid in &gone {
            self.visibility.verdicts.remove(&pid);
            self.loading.remove(&pid);
            self.unread.remove(&pid);
            self.unwinding.forget(pid);
        }
        if last.time_ns > self.evicted_ns + EVICTION_INTERVAL_NS {
            self.evicted_ns = last.time_ns;
            self.stacks.evict_files();
        }
        gone
    }

    fn note_new(&mut self, pid: u32) {
        if self.is_sparse { _ = self.unread.insert(pid) } else { self.new_processes.push(pid) }
    }

    /// Does what was put off until the process had a sample.
    fn catch_up(&mut self, pid: u32) {
        if self.is_sparse {
            self.stacks.catch_up(pid);
        }
        if self.unread.remove(&pid) {
            self.new_processes.push(pid);
            self.unwinding.note_mappings(pid);
        }
    }

    fn add_unwound(&mut self, plan: &Plan, copies: &[Taken], entries: &[usize]) {
        for (&index, frames) in entries.iter().zip(self.unwinding.unwind(&mut self.stacks, copies)) {
            if let Happening::Sampled(sample) = &mut self.entries[index].what {
                add_unwound(sample, frames, plan);
            }
        }
    }

    /// Keeps what is needed to unwind later, of the batch that has just been observed.
    pub fn hold(&mut self, records: Vec<Record>) {
        let mut wanted = self.unhurried.drain(..).peekable();
        let is_wanted = |(index, record)| wanted.next_if_eq(&index).map(|_| record);
        records.into_iter().enumerate().filter_map(is_wanted).for_each(|record| self.held.add(record));
    }

    pub fn unwind_held(&mut self, plan: &Plan, moments: &[perf::Moment]) -> Vec<Option<Sample>> {
        let held = std::mem::take(&mut self.held);
        let (mut samples, mut copies, mut awaiting_frames) = (Vec::new(), Vec::new(), Vec::new());
        for &moment in moments {
            let Some(&Record { pid, tid, time_ns, body: Body::Sample(ref taken), .. }) = held.get(moment) else {
                samples.push(None);
                continue;
            };
            // What a thread has on its stack stays mapped while it sleeps.
            let time_ns = time_ns.max(self.remembered_ns);
            if let Some(taken) = taken.taken(pid, tid, time_ns) {
                copies.push(taken);
                awaiting_frames.push(samples.len());
            }
            let bare = Sample { in_kernel: taken.in_kernel, ..Sample::default() };
            samples.push(Some(self.with_frames(bare, plan, (pid, time_ns), taken, true)));
        }
        for (index, stack) in awaiting_frames.into_iter().zip(self.unwinding.unwind(&mut self.stacks, &copies)) {
            samples[index]
                .as_mut()
                .into_iter()
                .zip([stack])
                .for_each(|(sample, stack)| add_unwound(sample, stack, plan));
        }
        self.held = held;
        samples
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
                    self.unwinding.fork(parent, pid);
                    self.note_new(pid);
                }
            }
            Happening::Executed(name) => {
                if self.visibility.judge(pid, self.verdict(pid), Some(name)).is_shown() {
                    self.note_new(pid);
                }
                self.stacks.exec(pid, time_ns);
                self.unwinding.forget(pid);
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
            Channel::Hits => "hits of probes",
            Channel::Switches => "context switches",
            Channel::Tasks => {
                self.distrust_mappings();
                "mappings and thread events"
            }
        };
        self.losses.push(Loss { cause: OVERFLOW, unit, count });
        (channel == if self.has_probes { Channel::Hits } else { Channel::Samples }).then_some(Happening::Lost(count))
    }

    /// With no frames. `None` for a hit that is not told.
    fn bare(&mut self, plan: &Plan, &Record { pid, tid, cpu, .. }: &Record, taken: &record::Sample) -> Option<Sample> {
        let (event, raw) = match taken.event.checked_sub(FIRST_SITE) {
            Some(event) => {
                let (site, raw) =
                    self.hits.read(&plan.probes, &plan.options.probes, event, [pid, tid, cpu], &taken.raw)?;
                (FIRST_SITE + site, raw)
            }
            None => (taken.event, taken.raw.clone()),
        };
        Some(Sample { event: event as u32, period: taken.period, in_kernel: taken.in_kernel, raw, ..Sample::default() })
    }

    /// With all its frames but those that need unwinding.
    fn with_frames(
        &mut self,
        mut sample: Sample,
        plan: &Plan,
        (pid, time_ns): (u32, u64),
        taken: &record::Sample,
        has_program: bool,
    ) -> Sample {
        let record::Sample { address, in_kernel, .. } = *taken;
        let (mut kernel_part, mut user_part) = (Vec::new(), Vec::new());
        let mut context = 0;
        for &entry in &taken.call_chain {
            match context {
                _ if entry >= sys::PERF_CONTEXT_MAX => context = entry,
                sys::PERF_CONTEXT_KERNEL => kernel_part.push(entry),
                // On Arm, the lowest bit marks a return to Thumb code.
                sys::PERF_CONTEXT_USER => user_part.push(entry & !u64::from(!cfg!(target_arch = "x86_64"))),
                _ => {}
            }
        }
        // Before Linux 5.16, the stack at a return begins in the probe's trampoline, and not in the caller.
        let caller = plan.probe_event(taken.event).and_then(|event| event.return_address(&taken.raw));
        if let Some((first, caller)) = kernel_part.first_mut().zip(caller) {
            *first = caller;
        }
        sample.truncated = kernel_part.len() + user_part.len() >= self.longest_chain;
        let is_traced = plan.sees_kernel && plan.is_tracepoint(taken.event);
        let origin = is_traced.then(|| self.dispatchers.leave_out(&mut kernel_part, &mut self.stacks)).flatten();
        match (plan.options.call_graph, &taken.user) {
            (CallGraph::None, _) if in_kernel => kernel_part = vec![origin.unwrap_or(address)],
            (CallGraph::None, _) => user_part.push(address),
            _ if !has_program => user_part.clear(),
            (_, &UserState::Is32Bit(address)) => {
                self.say_once(
                    "32-bit x86 programs get no DWARF stacks: build with frame pointers, and sample with those",
                );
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
        add_user_frames(
            &mut sample,
            user_part.iter().enumerate().map(locate).map(|(address, place)| frame(address, place)),
        );
        sample
    }

    fn say_once(&mut self, warning: &'static str) {
        if self.said.insert(warning) {
            self.warnings.push(warning.into());
        }
    }
}

fn add_unwound(sample: &mut Sample, Frames { frames, cut }: Frames, plan: &Plan) {
    sample.truncated = cut.is_some();
    add_user_frames(sample, frames.into_iter());
    sample.frames.extend(cut.filter(|_| plan.options.runtimes).map(|reason| Names::frame(Names::REASONS, reason)));
}

/// Stops at a return address that is in no code of the process. It is then some other word of the stack, which the
/// plugin must not see.
fn add_user_frames(sample: &mut Sample, frames: impl Iterator<Item = perf::Frame>) {
    for (index, frame) in frames.enumerate() {
        let file = FileId(frame.location.file);
        if file == FileId::KERNEL || (file == FileId::UNKNOWN && index > 0) {
            sample.truncated = true;
            return;
        }
        sample.frames.push(frame);
    }
}
