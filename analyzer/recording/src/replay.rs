//! Goes through the records in time order, following each process's mappings and each thread's name.

use std::path::PathBuf;
use std::rc::Rc;

use hiprofiler_perf_data::{CONTEXT_KERNEL, TRUNCATED_FRAME, feature};
use hiprofiler_profile::Thread;
use hiprofiler_stacks::{Address, Arch, Region, Registers, Space, unwind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::Attributes;
use crate::features::HIPERF_SHARED_STACKS;
use crate::file::PerfFile;
use crate::record::{self, Record};
use crate::resolve::Resolver;
use crate::{Event, Gap, Recording, Sample};

/// In a call chain, values from here up say whose frames follow.
const FIRST_CONTEXT: u64 = -4095_i64 as u64;

pub fn replay(file: &PerfFile, symfs: &[PathBuf], recording: &mut Recording) {
    let has_off_cpu = file.has_off_cpu();
    let event = |(attributes, name): (&Attributes, String)| {
        let is_off_cpu = has_off_cpu && name.starts_with("sched:sched_switch");
        let &Attributes { kind, config, clock_id, .. } = attributes;
        recording.events.number(Event { name, kind, config, is_off_cpu, clock_id })
    };
    let events: Vec<u32> = file.events.iter().zip(file.event_names()).map(event).collect();
    file.details().for_each(|detail| _ = recording.details.number(detail));

    // Each CPU has its own buffer, so the file is in order only piecewise. A record with no time follows the last.
    let mut latest_ns = 0;
    let timed = file.records.iter().filter_map(|record| {
        let event = file.event_of(record)?;
        latest_ns = record::time_ns(record, &file.events[event]).unwrap_or(latest_ns);
        Some((latest_ns, event, record))
    });
    let mut timed: Vec<_> = timed.collect();
    timed.sort_by_key(|&(time_ns, ..)| time_ns);

    let mut replay = Replay {
        arch: match file.text(feature::ARCHITECTURE).as_deref() {
            Some("x86_64") => Some(Arch::X86_64),
            Some("aarch64" | "arm64") => Some(Arch::Aarch64),
            other => other.is_none().then_some(Arch::HOST),
        },
        resolver: Resolver::new(file, symfs),
        recording,
        kernel: Space::default(),
        spaces: FxHashMap::default(),
        names: FxHashMap::default(),
        away: FxHashMap::default(),
        exited: FxHashSet::default(),
    };
    let mut malformed = file.records.len() - timed.len();
    // By CPU, and under `None` for any.
    let mut sampled_ns = FxHashMap::default();
    for &(time_ns, event, raw) in &timed {
        match record::parse(raw, &file.events[event]) {
            Some(Record::Sample(sample)) => {
                sampled_ns.extend([(sample.cpu, time_ns), (None, time_ns)]);
                replay.sample(time_ns, events[event], &file.events[event], &sample);
            }
            Some(Record::Lost { samples, cpu }) => {
                let from_ns = sampled_ns.get(&cpu).or(sampled_ns.get(&None)).copied().unwrap_or(time_ns);
                replay.recording.gaps.push(Gap { from_ns, to_ns: time_ns, event: events[event], cpu, samples });
                replay.recording.lost = replay.recording.lost.saturating_add(samples);
            }
            Some(record) => replay.follow(time_ns, record),
            None => malformed += 1,
        }
    }
    let sampled_until_ns = file.feature(feature::SAMPLED_UNTIL).u64();
    let end_ns = timed.last().map_or(0, |&(time_ns, ..)| time_ns).max(sampled_until_ns.unwrap_or(0));
    replay.recording.knows_its_end = sampled_until_ns.is_some();
    replay.recording.open_waits.extend(replay.away.values());
    replay.away.keys().copied().collect::<Vec<_>>().into_iter().for_each(|tid| replay.come_back(tid, end_ns));

    let warnings = [
        (malformed > 0, format!("{malformed} records of the perf.data are malformed, and were left out")),
        (file.is_cut_short, "the perf.data is cut short, so its last samples or its symbols are missing".into()),
        (file.features.contains_key(&HIPERF_SHARED_STACKS), "stacks are not read from hiperf's --dedup_stack".into()),
    ];
    recording.warnings.extend(warnings.into_iter().filter_map(|(applies, text)| applies.then_some(text)));
}

struct Replay<'a> {
    arch: Option<Arch>,
    resolver: Resolver<'a>,
    recording: &'a mut Recording,
    kernel: Space,
    spaces: FxHashMap<u32, Rc<Space>>,
    /// By tid, as are the next two.
    names: FxHashMap<u32, String>,
    /// The sample with which each thread that is off the CPU left it.
    away: FxHashMap<u32, usize>,
    exited: FxHashSet<u32>,
}

impl Replay<'_> {
    fn follow(&mut self, time_ns: u64, record: Record) {
        match record {
            Record::Mapping { pid, mapping, is_kernel } => {
                let region =
                    Region { start: mapping.start, end: mapping.end, location: self.resolver.identify(pid, &mapping) };
                if is_kernel { &mut self.kernel } else { Rc::make_mut(self.spaces.entry(pid).or_default()) }
                    .insert(region);
            }
            Record::Name { pid, tid, name, is_exec } => {
                self.names.insert(tid, name);
                self.exited.remove(&tid);
                if is_exec {
                    self.spaces.remove(&pid);
                }
            }
            Record::Fork { pid, parent_pid, tid, parent_tid, is_made_up } => {
                self.exited.remove(&tid);
                if let Some(name) = self.names.get(&parent_tid).filter(|_| !is_made_up) {
                    self.names.insert(tid, name.clone());
                }
                if pid != parent_pid && !is_made_up {
                    self.spaces.insert(pid, self.spaces.get(&parent_pid).cloned().unwrap_or_default());
                }
            }
            Record::Exit { tid } => {
                self.come_back(tid, time_ns);
                self.exited.insert(tid);
            }
            Record::SwitchIn { tid } => self.come_back(tid, time_ns),
            Record::Sample(_) | Record::Lost { .. } | Record::Other => {}
        }
    }

    fn come_back(&mut self, tid: u32, time_ns: u64) {
        if let Some(left) = self.away.remove(&tid).map(|index| &mut self.recording.samples[index]) {
            left.duration_ns = Some(time_ns - left.time_ns);
        }
    }

    fn sample(&mut self, time_ns: u64, event: u32, attributes: &Attributes, sample: &record::Sample) {
        let &record::Sample { pid, tid, cpu, period, .. } = sample;
        // For a file with no switch records, or where one was lost.
        self.come_back(tid, time_ns);
        // The idle thread does not wait for anything, and a thread that has exited never comes back.
        if self.recording.events.values()[event as usize].is_off_cpu && tid != 0 && !self.exited.contains(&tid) {
            self.away.insert(tid, self.recording.samples.len());
        }
        let unnamed = || if tid == 0 { "swapper".into() } else { format!(":{}", tid.cast_signed()) };
        let name = self.names.get(&tid).cloned().unwrap_or_else(unnamed);
        let thread = self.recording.threads.number(Thread {
            pid: pid.cast_signed().into(),
            tid: tid.cast_signed().into(),
            name,
        });
        let user = self.spaces.get(&pid).cloned().unwrap_or_default();
        let frames = self.frames(sample, attributes, &user).into_iter().map(|(address, is_kernel)| {
            self.resolver.place(if is_kernel { &self.kernel } else { &user }, address, is_kernel, self.recording)
        });
        let places = frames.collect();
        let stack = self.recording.stacks.number(places);
        let duration_ns = attributes.duration_ns(period);
        self.recording.samples.push(Sample { time_ns, event, thread, stack, cpu, period, duration_ns });
    }

    /// Innermost first, each with whether it is the kernel's.
    fn frames(&self, sample: &record::Sample, attributes: &Attributes, space: &Space) -> Vec<(Address, bool)> {
        let (mut frames, mut is_kernel, mut is_first) = (Vec::new(), sample.is_in_kernel, true);
        for word in sample.chain.iter().copied().map(u64::from_le_bytes).filter(|&word| word != 0) {
            if word >= FIRST_CONTEXT {
                // hiperf repeats the user's marker before frames that it borrowed from an earlier sample.
                is_first |= is_kernel != (word == CONTEXT_KERNEL);
                is_kernel = word == CONTEXT_KERNEL;
            } else {
                frames.push((if is_first { Address::Instruction(word) } else { Address::Return(word) }, is_kernel));
                is_first = false;
            }
        }
        // Where code has no frame pointers, the kernel's walk ends in values that are no code at all.
        let is_stray = |&mut (address, is_kernel): &mut (Address, bool)| {
            !is_kernel && matches!(address, Address::Return(_)) && space.locate(address.for_lookup()).is_none()
        };
        if std::iter::from_fn(|| frames.pop_if(is_stray)).count() > 0 {
            frames.push((Address::Return(TRUNCATED_FRAME), false));
        }
        if let Some(arch) = self.arch.filter(|_| !sample.stack.is_empty() && frames.iter().all(|frame| frame.1)) {
            let values = sample.registers.iter().copied().map(u64::from_le_bytes);
            let code_at =
                |address| space.locate(address).map(|it| self.resolver.elf(it.file).map(|elf| (elf, it.offset)));
            let (user, is_whole) =
                unwind(Registers::from_perf(arch, attributes.register_mask, values), sample.stack, code_at);
            let mark = (!is_whole).then_some(Address::Return(TRUNCATED_FRAME));
            frames.extend(user.into_iter().chain(mark).map(|address| (address, false)));
        }
        if frames.first().is_none_or(|&(_, is_kernel)| is_kernel != sample.is_in_kernel && sample.address != 0) {
            frames.insert(0, (Address::Instruction(sample.address), sample.is_in_kernel));
        }
        frames
    }
}
