//! Each process's heap: its size as counters, and its stacks as one of Perfetto's heap profiles.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use hiprofiler_analysis::heap::{Growth, Heap, for_each_growth};
use hiprofiler_analysis::profile::Profile;
use hiprofiler_analysis::{Selection, Weight};
use hiprofiler_import::{TimeRange, Trace};

use super::packets::Packets;
use super::proto::packet::Data;
use super::proto::{HeapDump, HeapSample, Packet, ProfilePacket};
use super::stacks::Stacks;
use super::tracks::{Key, Tracks};

/// Of each such stretch, a counter has the highest value and the last.
const STEP_NS: i64 = 1_000_000;

pub fn write(trace: &Trace, range: TimeRange, tracks: &mut Tracks<'_>, out: &mut Packets<'_>) -> Result<()> {
    if !Heap::is_in(trace) {
        return Ok(());
    }
    let (processes, mut last_change_by_pid) = (trace.processes(), BTreeMap::<i64, i64>::new());
    for ((ipid, is_mapping), steps) in sizes(trace, range) {
        for (ts, bytes) in steps.iter().flat_map(Step::points) {
            tracks.count(ts, Key::Heap { ipid, is_mapping }, bytes.round() as i64, out)?;
            let last = last_change_by_pid.entry(processes[ipid].pid).or_insert(ts);
            *last = ts.max(*last);
        }
    }
    // Later, the process may be gone.
    let time_of = |pid| last_change_by_pid.get(&pid).copied().unwrap_or(range.to);
    let stacks = hiprofiler_analysis::Stacks::of(trace);
    Ok(write_dumps(&Selection::new(&stacks, range).profiles(&[Weight::Allocated, Weight::Leaked])?, time_of, out)?)
}

/// Times, each with a size.
#[derive(Clone, Copy)]
struct Step {
    highest: (i64, f64),
    last: (i64, f64),
}

impl Step {
    fn points(&self) -> impl Iterator<Item = (i64, f64)> {
        (self.highest.0 < self.last.0).then_some(self.highest).into_iter().chain([self.last])
    }
}

/// By process, and by whether they are of mappings.
fn sizes(trace: &Trace, range: TimeRange) -> BTreeMap<(usize, bool), Vec<Step>> {
    let mut sizes = BTreeMap::<_, Vec<Step>>::new();
    for_each_growth(trace, |Growth { ts, ipid, is_mapping, bytes }| {
        if ts > range.to {
            return;
        }
        let steps = sizes.entry((ipid, is_mapping)).or_default();
        let now = (ts.max(range.from), bytes + steps.last().map_or(0.0, |step| step.last.1));
        match steps.last_mut().filter(|step| step.last.0 / STEP_NS == now.0 / STEP_NS) {
            Some(step) if ts > range.from && step.highest.1 >= now.1 => step.last = now,
            Some(step) => *step = Step { highest: now, last: now },
            None => steps.push(Step { highest: now, last: now }),
        }
    });
    sizes
}

/// From the bytes that were allocated, and those that leaked.
fn write_dumps(profiles: &[Profile<'_>], time_of: impl Fn(i64) -> i64, out: &mut Packets<'_>) -> io::Result<()> {
    let (mut stacks, mut by_pid) = (Stacks::default(), BTreeMap::<i64, BTreeMap<i64, HeapSample>>::new());
    for (profile, is_leaked) in profiles.iter().zip([false, true]) {
        for sample in profile.sums() {
            let calls = profile.frames_of(sample.stack).rev().map(|it| (it.library, it.address, it.function));
            let (callstack_id, pid) = (stacks.id(calls), profile.thread_of(sample.thread).pid);
            let sum = by_pid.entry(pid).or_default().entry(callstack_id).or_default();
            sum.callstack_id = callstack_id;
            if is_leaked {
                sum.self_freed = sum.self_freed.saturating_sub(sample.weight);
                sum.free_count = sum.free_count.saturating_sub(sample.count);
            } else {
                sum.self_allocated += sample.weight;
                sum.alloc_count = sum.alloc_count.saturating_add(sample.count);
                (sum.self_freed, sum.free_count) = (sum.self_allocated, sum.alloc_count);
            }
        }
    }

    // Perfetto sorts the packets by time, and then wants their indexes in order.
    let mut dumps: Vec<_> = by_pid.into_iter().map(|(pid, samples)| (time_of(pid), pid, samples)).collect();
    dumps.sort_by_key(|dump| dump.0);
    out.begin_sequence(Packet::default())?;
    (0..).zip(dumps).try_for_each(|(index, (timestamp, pid, samples))| {
        let (samples, heap_name) = (samples.into_values().collect(), "malloc and mmap".into());
        let process_dumps = HeapDump { pid, samples, timestamp, heap_name };
        out.packet(stacks.packet(timestamp, Data::ProfilePacket(ProfilePacket { process_dumps, index })))
    })
}
