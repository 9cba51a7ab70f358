//! Stack samples on the CPU, from which Perfetto draws its flame graphs.

use std::io;

use hiprofiler_model::{Process, TimeRange, Trace};
use hiprofiler_samples::{Samples, Selection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::machine::names;
use super::packets::Packets;
use super::proto::packet::Data;
use super::proto::{CpuMode, Packet, PacketDefaults, PerfSample, PerfSampleDefaults, Timebase};
use super::stacks::Stacks;

/// Each event is a sequence. Perfetto counts samples and does not weigh them, so time off the CPU is left out.
pub fn write(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let Some(samples) = &Samples::of(trace) else { return Ok(()) };
    let (chains, mut named) = (samples.chains(), FxHashSet::default());
    for selection in Selection::of_each_event(samples, range).filter(|it| !it.event().is_off_cpu) {
        let perf_sample_defaults = PerfSampleDefaults { timebase: Timebase { name: selection.event().name.into() } };
        let trace_packet_defaults = Some(PacketDefaults { perf_sample_defaults });
        out.begin_sequence(Packet { trace_packet_defaults, ..Packet::default() })?;

        let (mut stacks, mut by_chain) = (Stacks::default(), FxHashMap::default());
        for (row, _) in selection.rows() {
            if named.insert((row.pid, row.tid, row.thread_name)) {
                let process = Process { pid: row.pid, name: row.thread_name, parent_pid: None };
                out.at(row.ts, names(row.tid, row.thread_name, process))?;
            }
            let (stack, mode) = *by_chain.entry(row.callchain_id).or_insert_with(|| {
                let calls = chains(row.callchain_id);
                let is_in_kernel = calls.first().is_some_and(|call| call.is_in_kernel());
                let calls = calls.iter().rev().map(|it| (samples.binaries[it.binary].path, it.address, it.function));
                (stacks.id(calls), if is_in_kernel { CpuMode::Kernel } else { CpuMode::User })
            });
            let sample = PerfSample {
                cpu: row.cpu.unwrap_or(0),
                pid: Some(row.pid),
                tid: Some(row.tid),
                callstack_iid: Some(stack),
                cpu_mode: Some(mode.into()),
                kernel_records_lost: None,
            };
            out.packet(stacks.packet(row.ts, Data::PerfSample(sample)))?;
        }
    }
    Ok(())
}
