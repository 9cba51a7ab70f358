//! Stack samples on the CPU, from which Perfetto draws its flame graphs.

use std::io;

use hiprofiler_analysis::{Selection, Weight};
use hiprofiler_import::{Process, TimeRange, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::machine::names;
use super::packets::Packets;
use super::proto::packet::Data;
use super::proto::{CpuMode, Packet, PacketDefaults, PerfSample, PerfSampleDefaults, Timebase};
use super::stacks::Stacks;

/// Each event is a sequence. Perfetto counts samples and does not weigh them, so time off the CPU is left out.
pub fn write(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let all = hiprofiler_analysis::Stacks::of(trace);
    let (selection, mut named) = (Selection::new(&all, range), FxHashSet::default());
    for (number, measure) in all.measures.iter().enumerate().filter(|(_, measure)| !measure.is_off_cpu()) {
        let perf_sample_defaults = PerfSampleDefaults { timebase: Timebase { name: measure.name.into() } };
        let trace_packet_defaults = Some(PacketDefaults { perf_sample_defaults });
        out.begin_sequence(Packet { trace_packet_defaults, ..Packet::default() })?;

        let (mut stacks, mut by_chain) = (Stacks::default(), FxHashMap::default());
        let mut sum_by_cpu = FxHashMap::<_, u64>::default();
        for row in selection.samples(Weight::Of(number)) {
            let sum = sum_by_cpu.entry(row.cpu).or_default();
            *sum = sum.saturating_add(row.weight);
            if named.insert((row.pid, row.tid, row.thread)) {
                let process = Process { pid: row.pid, name: row.thread, parent_pid: None };
                out.at(row.ts, names(row.tid, row.thread, process))?;
            }
            let (stack, mode) = *by_chain.entry(row.stack).or_insert_with(|| {
                let is_in_kernel = all.frames_of(row.stack).next().is_some_and(|frame| frame.is_in_kernel());
                let calls = all.frames_of(row.stack).rev().map(|it| (it.path, it.address, it.function));
                (stacks.id(calls), if is_in_kernel { CpuMode::Kernel } else { CpuMode::User })
            });
            let sample = PerfSample {
                cpu: row.cpu.unwrap_or(0),
                pid: Some(row.pid),
                tid: Some(row.tid),
                callstack_iid: Some(stack),
                cpu_mode: Some(mode.into()),
                timebase_count: Some(*sum),
                kernel_records_lost: None,
            };
            out.packet(stacks.packet(row.ts, Data::PerfSample(sample)))?;
        }
    }
    Ok(())
}
