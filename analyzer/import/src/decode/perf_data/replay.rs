//! Goes through the records in time order, following each process's mappings and each thread's name.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use hiprofiler_columns::Word;
use hiprofiler_htrace::Stamp;
use hiprofiler_perf_data::{CONTEXT_KERNEL, TRUNCATED_FRAME, feature};
use hiprofiler_symbols::{Address, Arch, Inode, Mapping, Region, Registers, Space, unwind};
use linux_perf_data::linux_perf_event_reader::constants::{PERF_RECORD_MISC_FORK_EXEC, PERF_RECORD_MISC_MMAP_BUILD_ID};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, BranchSampleFormat, ContextSwitchRecord, CpuMode, EventRecord, Mmap2FileId, RawData, RawEventRecord,
    RecordType, SampleRecord, TaskWasPreempted,
};
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;

use super::bytes::Fields;
use super::features::{Event, HIPERF_SHARED_STACKS};
use super::framing::Framed;
use super::resolve::Resolver;
use super::{SOURCE, samples};
use crate::decode::Output;
use crate::decode::stacks::{Sample, Sampling};
use crate::ledger::Skip;

/// In a call chain, values from here up say whose frames follow.
const FIRST_CONTEXT: u64 = -4095_i64 as u64;
const PROT_EXEC: u32 = 4;

pub struct Replay<'a> {
    out: &'a mut Output,
    plugin: &'a str,
    events: Vec<Event>,
    /// Each event's number in the tables, once it has one.
    measures: Vec<Option<u32>>,
    event_by_id: FxHashMap<u64, usize>,
    /// The last running total of a group's member, by its id, and by thread where each has its own.
    totals: FxHashMap<(u64, i32), u64>,
    arch: Option<Arch>,
    resolver: Resolver<'a>,
    sampling: Sampling,
    kernel: Space,
    spaces: FxHashMap<i32, Rc<Space>>,
    names: FxHashMap<i32, Word>,
    /// The time of the latest record that had one.
    time_ns: u64,
    /// As the kernel told of them on the way, and as perf sums them up at the end.
    lost: [u64; 2],
}

impl<'a> Replay<'a> {
    /// Returns how many samples the recorder says were lost.
    pub(super) fn run(
        file: &Framed,
        plugin: &'a str,
        symfs: &'a [PathBuf],
        capture_end_ts: i64,
        out: &'a mut Output,
    ) -> Result<u64> {
        let (pipe, owners) = file.pipe()?;
        let PerfFileReader { mut perf_file, mut record_iter } =
            PerfFileReader::parse_pipe(pipe).context("its events make no sense")?;
        let parsed = perf_file.event_attributes();
        let events =
            file.describe((0..file.events.len()).map(|event| parsed[owners.partition_point(|&it| it < event)].attr));
        file.details().for_each(|(name, value)| out.stacks.detail(name, &value));
        if file.has_launched(&events) {
            out.stacks.detail("launched", "true");
        }
        if file.features.contains_key(&HIPERF_SHARED_STACKS) {
            out.facts.ledger.lose(SOURCE, None, "stacks", "they are not read from hiperf's --dedup_stack");
        }
        let number = |event: &Event| (!event.is_dummy()).then(|| out.stacks.measure(plugin, event.measure.clone()));
        let ids = file.events.iter().enumerate().flat_map(|(event, (_, ids))| ids.iter().map(move |&id| (id, event)));
        let (totals, sampling, kernel, spaces, names, time_ns, lost) = Default::default();
        let mut replay = Self {
            measures: events.iter().map(number).collect(),
            event_by_id: ids.collect(),
            arch: match file.text(feature::ARCHITECTURE).as_deref() {
                Some("x86_64") => Some(Arch::X86_64),
                Some("aarch64" | "arm64") => Some(Arch::Aarch64),
                Some(name) if name.starts_with("arm") => Some(Arch::Arm),
                other => other.is_none().then_some(Arch::HOST),
            },
            resolver: Resolver::new(file, symfs),
            out,
            plugin,
            events,
            totals,
            sampling,
            kernel,
            spaces,
            names,
            time_ns,
            lost,
        };
        while let Some(record) = record_iter.next_record(&mut perf_file)? {
            if let PerfFileRecord::EventRecord { attr_index, record } = record
                && replay.follow(owners[attr_index], &record).is_none()
            {
                replay.out.skip(SOURCE, Skip::Invalid, "records", "they are malformed");
            }
            replay.out.check()?;
        }
        replay.resolver.warnings.take().into_iter().for_each(|warning| replay.out.facts.ledger.warn(warning));
        let sampled_until_ns = file.feature(feature::SAMPLED_UNTIL).u64();
        let end_ts = replay.ts_of(0, replay.time_ns.max(sampled_until_ns.unwrap_or(0)));
        let lasts_as_capture = sampled_until_ns.is_none() && replay.events[0].clock_id.is_some();
        replay.sampling.finish(if lasts_as_capture { end_ts.max(capture_end_ts) } else { end_ts }, replay.out);
        Ok(replay.lost[0].max(replay.lost[1]))
    }

    fn ts_of(&self, event: usize, time_ns: u64) -> i64 {
        let as_it_is = time_ns.cast_signed();
        self.events[event].clock_id.map_or(as_it_is, |clock_id| self.out.time_of(Stamp { clock_id, time_ns }))
    }

    /// `None` if it is malformed.
    fn follow(&mut self, event: usize, record: &RawEventRecord<'_>) -> Option<()> {
        // perf puts the sums of `--off-cpu` at the end of all time.
        self.time_ns = record.timestamp().filter(|&time_ns| time_ns < 1 << 61).unwrap_or(self.time_ns);
        let (ts, body) = (self.ts_of(event, self.time_ns), record.data.as_slice());
        match record.record_type {
            RecordType::SAMPLE => return self.sample(event, record),
            RecordType::LOST_SAMPLES => self.lost[1] = self.lost[1].saturating_add(Fields(&body).u64()?),
            // The library panics at a longer build id.
            RecordType::MMAP2 if record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0 && *body.get(32)? > 20 => {
                return None;
            }
            _ => {}
        }
        let mapping = |start: u64, size, offset, path: RawData<'_>| {
            let path = String::from_utf8_lossy(&path.as_slice()).into_owned().into();
            Mapping { start, end: start.saturating_add(size), offset, path, ..Mapping::default() }
        };
        match record.parse().ok()? {
            EventRecord::Mmap(it) => self.map(
                it.pid,
                it.cpu_mode,
                it.is_executable,
                &mapping(it.address, it.length, it.page_offset, it.path),
            ),
            EventRecord::Mmap2(it) => {
                let mut mapping = mapping(it.address, it.length, it.page_offset, it.path);
                match it.file_id {
                    Mmap2FileId::BuildId(id) => mapping.build_id = id,
                    Mmap2FileId::InodeAndVersion(id) => {
                        mapping.inode = Some(Inode { major: id.major, minor: id.minor, number: id.inode });
                    }
                }
                self.map(it.pid, it.cpu_mode, it.protection & PROT_EXEC != 0, &mapping);
            }
            EventRecord::Comm(it) => {
                self.names.insert(it.tid, self.out.writer.text(it.name.as_slice()));
                if it.is_execve {
                    self.spaces.remove(&it.pid);
                }
            }
            // With this flag, perf has made it up for a process that was running.
            EventRecord::Fork(it) if record.misc & PERF_RECORD_MISC_FORK_EXEC == 0 => {
                if let Some(&name) = self.names.get(&it.ptid) {
                    self.names.insert(it.tid, name);
                }
                if it.pid != it.ppid {
                    self.spaces.insert(it.pid, self.spaces.get(&it.ppid).cloned().unwrap_or_default());
                }
            }
            EventRecord::Exit(it) => self.sampling.exit(it.tid.into(), ts, self.out),
            EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }) => {
                if let Some(tid) = record.common_data().ok().and_then(|it| it.tid) {
                    self.sampling.switch_in(tid.into(), ts, self.out);
                }
            }
            EventRecord::ContextSwitch(ContextSwitchRecord::Out { preempted: TaskWasPreempted::Yes, .. }) => {
                record
                    .common_data()
                    .ok()
                    .and_then(|it| it.tid)
                    .into_iter()
                    .for_each(|tid| self.sampling.preempt(tid.into()));
            }
            EventRecord::Lost(it) => {
                self.lost[0] = self.lost[0].saturating_add(it.count);
                let cpu = record.common_data().ok().and_then(|it| it.cpu);
                self.sampling.lose(self.plugin, ts, cpu, it.count, self.out);
            }
            EventRecord::Throttle(_) => {
                let cause = "the kernel throttled the sampling: record at a lower frequency";
                self.out.facts.ledger.lose(SOURCE, None, "samples", cause);
            }
            _ => {}
        }
        Some(())
    }

    fn map(&mut self, pid: i32, mode: CpuMode, is_code: bool, mapping: &Mapping) {
        let location = self.resolver.identify(pid, mapping, is_code);
        let is_kernel = mode == CpuMode::Kernel || pid == -1;
        let space = if is_kernel { &mut self.kernel } else { Rc::make_mut(self.spaces.entry(pid).or_default()) };
        space.insert(Region { start: mapping.start, end: mapping.end, location });
    }

    fn sample(&mut self, event: usize, record: &RawEventRecord<'_>) -> Option<()> {
        let (parsed, counts) = samples::parse(record, self.events[event].read_format)?;
        let (pid, tid) = (parsed.pid.unwrap_or(0), parsed.tid.unwrap_or(0));
        let mut weights = Vec::new();
        // The library gives a sample of no known event to the first.
        parsed.id.filter(|_| self.events.len() > 1).map_or(Some(&0), |id| self.event_by_id.get(&id))?;
        if counts.is_empty() {
            let stated = self.events[event].measure.perf_event.map_or(1, |it| it.period.max(1));
            weights.push((event, parsed.period.unwrap_or(stated)));
        }
        let owner = if self.events[event].attributes.flags.contains(AttrFlags::INHERIT) { tid } else { 0 };
        for (member, (total, id)) in (event..).zip(counts) {
            let member = id.map_or(Some(member), |id| self.event_by_id.get(&id).copied())?;
            let earlier = self.totals.insert((id.unwrap_or(member as u64), owner), total).unwrap_or(0);
            weights.extend(total.checked_sub(earlier).filter(|&grown| grown > 0).map(|grown| (member, grown)));
        }

        let user = self.spaces.get(&pid).cloned().unwrap_or_default();
        let (addresses, cut_because) = self.addresses(&parsed, &self.events[event], &user);
        let frames = addresses.into_iter().map(|(address, is_kernel)| {
            self.resolver.frame(if is_kernel { &self.kernel } else { &user }, address, is_kernel, &mut self.out.stacks)
        });
        let frames: Vec<u32> = frames.collect();
        let stack = self.out.stacks.stack(&frames, cut_because);
        let unnamed = || self.out.writer.text(if tid == 0 { "swapper".into() } else { format!(":{tid}") });
        let (thread_name, pid, tid) = (self.names.get(&tid).copied().unwrap_or_else(unnamed), pid.into(), tid.into());
        let (ts, recorded_ns, cpu) = (self.ts_of(event, self.time_ns), self.time_ns, parsed.cpu);
        for (event, weight) in weights {
            let number = || self.out.stacks.measure(self.plugin, self.events[event].measure.clone());
            let measure = *self.measures.get_mut(event)?.get_or_insert_with(number);
            self.sampling
                .sample(Sample { ts, recorded_ns, measure, weight, stack, cpu, pid, tid, thread_name }, self.out);
        }
        Some(())
    }

    /// Innermost first, each with whether it is the kernel's. And why the stack is cut, if it is.
    fn addresses(
        &self,
        sample: &SampleRecord<'_>,
        event: &Event,
        space: &Space,
    ) -> (Vec<(Address, bool)>, &'static str) {
        let (is_in_kernel, own_address) = (sample.cpu_mode == CpuMode::Kernel, sample.ip.unwrap_or(0));
        let (mut frames, mut is_kernel, mut is_first, mut cut_because) = (Vec::new(), is_in_kernel, true, "");
        let chain = sample.callchain.iter().flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)));
        for word in chain.filter(|&word| word != 0) {
            if word >= FIRST_CONTEXT {
                // hiperf repeats the user's marker before frames that it borrowed from an earlier sample.
                is_first |= is_kernel != (word == CONTEXT_KERNEL);
                is_kernel = word == CONTEXT_KERNEL;
            } else {
                frames.push((if is_first { Address::Instruction(word) } else { Address::Return(word) }, is_kernel));
                is_first = false;
            }
        }
        if frames.pop_if(|(address, _)| address.raw() == TRUNCATED_FRAME).is_some() {
            cut_because = "its recorder could not unwind it to the end";
        }
        // Where code has no frame pointers, the kernel's walk ends in values that are no code at all.
        let is_stray = |&mut (address, is_kernel): &mut (Address, bool)| {
            !is_kernel && matches!(address, Address::Return(_)) && space.locate(address.for_lookup()).is_none()
        };
        if std::iter::from_fn(|| frames.pop_if(is_stray)).count() > 0 {
            cut_because = "some code in it has no frame pointers";
        }
        if let (Some(arch), Some(registers), Some((stack, filled))) = (self.arch, &sample.user_regs, &sample.user_stack)
            && *filled > 0
            && frames.iter().all(|frame| frame.1)
        {
            let (mask, stack) = (event.attributes.sample_regs_user, stack.as_slice());
            let read = |arch| Registers::from_perf(arch, mask, (0..64).filter_map(|number| registers.get(number)));
            let code_at =
                |address| space.locate(address).map(|it| self.resolver.elf(it.file).map(|elf| (elf, it.offset)));
            // The library leaves out the word that says how wide they are.
            let is_narrow = |it: &Registers| code_at(it.pc()).flatten().is_some_and(|(elf, _)| elf.is_32_bit_arm());
            let registers = arch.narrow().map(read).filter(is_narrow).unwrap_or_else(|| read(arch));
            let (user, cut) = unwind(registers, &stack[..stack.len().min(*filled as usize)], &[], code_at);
            cut_because = cut.map_or("", |cut| cut.in_words());
            frames.extend(user.into_iter().map(|call| (call.address, false)));
        }
        if event.attributes.branch_sample_format.contains(BranchSampleFormat::CALL_STACK) {
            cut_because = "its callers are in a branch stack, which is not read";
        }
        if frames.first().is_none_or(|&(_, is_kernel)| is_kernel != is_in_kernel && own_address != 0) {
            frames.insert(0, (Address::Instruction(own_address), is_in_kernel));
        }
        (frames, cut_because)
    }
}
