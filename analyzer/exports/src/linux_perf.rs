//! perf.data in Linux's dialect. Mappings and thread names are made up from the samples, just before they are needed.

use std::io::Write;

use anyhow::Result;
use hiprofiler_analysis::{Frame, Selection, Stacks, Weight};
use hiprofiler_model::tables;
use hiprofiler_perf_data::{Assembler, PerfDataPiece, PerfEvent, PerfFeature, feature};
use hiprofiler_perf_data::{CONTEXT_KERNEL, CONTEXT_USER, EventAttributes, Mapping, Origin, Rate, Record, Sample};
use hiprofiler_symbols::{FileId, Location, Region, Space};
use prost::Message;
use rustc_hash::FxHashMap;

const EVENT_ID: u64 = 1;
const BUILD_IDS: u32 = 2;
const PAGE: u64 = 4096;
const KERNEL: &str = "[kernel.kallsyms]";
/// perf finds how far the kernel has moved since the recording from one symbol, whose name must be unique.
const KERNEL_ANCHORS: [&str; 6] = ["do_syscall_64", "el0_svc", "schedule", "do_idle", "kthread", "handle_mm_fault"];

/// Writes the samples as one event. perf finds their names in the binaries, by path and build id.
pub fn linux_perf(selection: &Selection, weight: Weight, out: &mut dyn Write) -> Result<()> {
    let (events, features) = (vec![event(selection.stacks, weight)], features(selection.stacks));
    let mut assembler = Assembler::default();
    assembler.add(&PerfDataPiece { events, features, ..PerfDataPiece::default() }.encode_to_vec())?;
    // The header has the size of the records, and the output may be a pipe. So they are made twice.
    for_each_batch(selection, weight, |records| {
        Ok(assembler.add(&PerfDataPiece { records, ..PerfDataPiece::default() }.encode_to_vec()).map(drop)?)
    })?;
    out.write_all(&assembler.head())?;
    for_each_batch(selection, weight, |records| Ok(out.write_all(&records)?))?;
    Ok(out.write_all(&assembler.tail())?)
}

fn for_each_batch(selection: &Selection, weight: Weight, mut take: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
    const BATCH_BYTES: usize = 256 << 10;
    let Stacks { trace, frames, binaries, .. } = selection.stacks;
    // Each place at which a binary was loaded becomes one mapping, which covers all that was sampled in it.
    let load_of = |frame: &Frame| (frame.binary, frame.process_address.wrapping_sub(frame.file_offset));
    let mut loads = FxHashMap::<_, (u64, u64)>::default();
    for frame in frames {
        let ((start, end), at) = (loads.entry(load_of(frame)).or_insert((u64::MAX, 0)), frame.process_address);
        (*start, *end) = ((*start).min(at - frame.file_offset.min(at) % PAGE), (*end).max(at.saturating_add(2)));
    }
    let mut records = Vec::new();
    map_kernel(frames, &mut records);
    let tables::PerfGap { ts, cpu, samples, .. } = trace.table();
    for row in trace.rows_in::<tables::PerfGap>(selection.range) {
        let (time_ns, cpu) = (ts.word(row).cast_unsigned(), cpu.int(row).unwrap_or(0) as u32);
        let origin = Origin { time_ns, cpu, id: EVENT_ID, ..Origin::default() };
        Record::Lost { samples: samples.word(row).cast_unsigned() }.write(&origin, &mut records);
    }
    let (mut names, mut spaces) = (FxHashMap::default(), FxHashMap::<i64, Space>::default());
    for sample in selection.samples(weight) {
        let (pid, tid, cpu) = (sample.pid as u32, sample.tid as u32, sample.cpu.unwrap_or(0) as u32);
        let origin = Origin { pid, tid, time_ns: sample.ts.cast_unsigned(), cpu, id: EVENT_ID };
        if names.insert((pid, tid), sample.thread) != Some(sample.thread) {
            Record::Name { name: sample.thread, is_exec: false }.write(&origin, &mut records);
        }
        let calls = || selection.frames_of(sample.stack).filter(|frame| !frame.is_inlined);
        let (space, mut call_chain, mut context) = (spaces.entry(sample.pid).or_default(), Vec::new(), 0);
        for call in calls() {
            let own_context = if call.is_in_kernel() { CONTEXT_KERNEL } else { CONTEXT_USER };
            call_chain.extend((std::mem::replace(&mut context, own_context) != own_context).then_some(own_context));
            call_chain.push(call.stacked_address());
            let (file, binary, at) = (FileId(call.binary as u32), &binaries[call.binary], call.process_address);
            let is_mapped = space.locate(at) == Some(Location { file, offset: call.file_offset });
            if !call.is_in_kernel() && !is_mapped && binary.path != "[unknown]" {
                let (start, end) = loads[&load_of(call)];
                let file_offset = call.file_offset.wrapping_sub(at - start);
                space.insert(Region { start, end, location: Location { file, offset: file_offset } });
                let (size, path, build_id) = (end - start, binary.path, &binary.build_id);
                Record::Mapping(Mapping { start, size, file_offset, path, build_id }).write(&origin, &mut records);
            }
        }
        let (address, in_kernel) =
            calls().next().map_or((0, false), |call| (call.stacked_address(), call.is_in_kernel()));
        let sample = Sample { address, in_kernel, period: sample.weight, call_chain: &call_chain, raw: None };
        Record::Sample(sample).write(&origin, &mut records);
        if records.len() >= BATCH_BYTES {
            take(std::mem::take(&mut records))?;
        }
    }
    take(records)
}

fn map_kernel(frames: &[Frame], records: &mut Vec<u8>) {
    let frames = || frames.iter().filter(|frame| frame.is_in_kernel());
    let Some(start) = frames().map(|frame| frame.process_address).min() else { return };
    let anchor = frames().filter(|frame| KERNEL_ANCHORS.contains(&frame.function)).min_by_key(|frame| frame.address);
    let anchor = anchor.and_then(|frame| Some((frame.function, frame.address.checked_sub(frame.function_offset?)?)));
    let (name, file_offset) = anchor.unwrap_or(("_text", 0));
    let mapping =
        Mapping { start, size: u64::MAX - start, file_offset, path: &format!("{KERNEL}{name}"), build_id: &[] };
    Record::KernelMapping(mapping).write(&Origin { pid: u32::MAX, id: EVENT_ID, ..Origin::default() }, records);
}

fn event(stacks: &Stacks, weight: Weight) -> PerfEvent {
    let (software, tracepoint, raw, cpu_clock, boot_clock) = (1, 2, 4, 0, 7);
    let (name, kind, config) = match weight.measure().map(|measure| stacks.measures[measure]) {
        Some(measure) if matches!(weight, Weight::Of(_)) => match measure.perf_event.unwrap_or((raw, 0)) {
            _ if measure.is_off_cpu() => ("off-cpu-clock", software, cpu_clock),
            // perf refuses a tracepoint without its format, and a trace does not keep that.
            (kind, config) => (measure.name, if kind == tracepoint { raw } else { kind }, config),
        },
        _ => ("wall-clock", software, cpu_clock),
    };
    let (rate, clock_id) = (Rate::Period(1), boot_clock);
    let attributes =
        EventAttributes { kind, config, rate, user: true, kernel: true, raw: false, switches: false, clock_id };
    PerfEvent { name: name.into(), attributes: attributes.to_bytes(), ids: vec![EVENT_ID] }
}

fn features(stacks: &Stacks) -> Vec<PerfFeature> {
    let texts = [
        (feature::HOSTNAME, "hostname"),
        (feature::OS_RELEASE, "os_release"),
        (feature::ARCHITECTURE, "arch"),
        (feature::CPU_DESCRIPTION, "cpu"),
    ];
    let mut features: Vec<_> =
        texts.iter().filter_map(|&(number, name)| Some(feature::text(number, stacks.detail(name)?))).collect();
    if let Some(line) = stacks.detail("cmdline") {
        let content = [&1_u32.to_le_bytes()[..], &feature::text(0, line).content].concat();
        features.push(PerfFeature { number: feature::COMMAND_LINE, content });
    }
    // Mappings carry the other build ids.
    if let Some(kernel) = stacks.binaries.iter().find(|binary| binary.path == KERNEL && binary.build_id.len() == 20) {
        let (in_kernel, size, no_pid) = (1_u16.to_le_bytes(), 100_u16, u32::MAX.to_le_bytes());
        let mut content =
            [&[0; 4][..], &in_kernel, &size.to_le_bytes(), &no_pid, &kernel.build_id, &[0; 4], KERNEL.as_bytes()]
                .concat();
        content.resize(size.into(), 0);
        features.push(PerfFeature { number: BUILD_IDS, content });
    }
    features
}
