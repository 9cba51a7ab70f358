//! perf.data in Linux's dialect. Mappings and thread names are made up from the samples, just before they are needed.

use std::io::Write;

use anyhow::Result;
use hiprofiler_perf_data::{CONTEXT_KERNEL, CONTEXT_USER, EventAttributes, Mapping, Origin, Rate, Record, Sample};
use hiprofiler_perf_data::{PerfDataPiece, PerfEvent, PerfFeature, assemble, feature};
use hiprofiler_profile::Filter;
use hiprofiler_stacks::{FileId, Location, Region, Space};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::{Call, Samples, Selection, Weight};

const EVENT_ID: u64 = 1;
const BUILD_IDS: u32 = 2;
const PAGE: u64 = 4096;
const KERNEL: &str = "[kernel.kallsyms]";
/// perf finds how far the kernel has moved since the recording from one symbol, whose name must be unique.
const KERNEL_ANCHORS: [&str; 6] = ["do_syscall_64", "el0_svc", "schedule", "do_idle", "kthread", "handle_mm_fault"];

/// Writes the samples as one event. perf finds their names in the binaries, by path and build id.
pub fn linux_perf(selection: &Selection, filter: &Filter, out: &mut dyn Write) -> Result<()> {
    let (samples, (profile, rows)) = (selection.samples, selection.filtered(filter));
    let (mut chains, read_chain) = (FxHashMap::<i64, Vec<Call>>::default(), samples.chains());
    for row in &rows {
        chains.entry(row.callchain_id).or_insert_with(|| read_chain(row.callchain_id)).retain(|call| !call.is_inlined);
    }
    // Each place at which a binary was loaded becomes one mapping, which covers all that was sampled in it.
    let load_of = |call: &Call| (call.binary, call.ip.wrapping_sub(call.file_offset));
    let mut loads = FxHashMap::<_, (u64, u64)>::default();
    for call in chains.values().flatten().filter(|call| !call.is_in_kernel()) {
        let (start, end) = loads.entry(load_of(call)).or_insert((u64::MAX, 0));
        (*start, *end) = ((*start).min(call.ip - call.file_offset.min(call.ip) % PAGE), (*end).max(call.ip + 1));
    }

    let mut records = Vec::new();
    map_kernel(chains.values().flatten(), &mut records);
    let (mut names, mut spaces) = (FxHashMap::default(), FxHashMap::<i64, Space>::default());
    for (row, sample) in rows.iter().zip(&profile.samples) {
        let (pid, tid, cpu) = (row.pid as u32, row.tid as u32, row.cpu.unwrap_or(0) as u32);
        let origin = Origin { pid, tid, time_ns: row.ts.cast_unsigned(), cpu, id: EVENT_ID };
        if names.insert((pid, tid), row.thread_name) != Some(row.thread_name) {
            Record::Name { name: row.thread_name, is_exec: false }.write(&origin, &mut records);
        }
        let (calls, space) = (&chains[&row.callchain_id], spaces.entry(row.pid).or_default());
        let (mut call_chain, mut context) = (Vec::new(), 0);
        for call in calls {
            let own_context = if call.is_in_kernel() { CONTEXT_KERNEL } else { CONTEXT_USER };
            call_chain.extend((std::mem::replace(&mut context, own_context) != own_context).then_some(own_context));
            call_chain.push(call.ip);
            let (file, binary) = (FileId(call.binary as u32), &samples.binaries[call.binary]);
            let is_mapped = space.locate(call.ip) == Some(Location { file, offset: call.file_offset });
            if !call.is_in_kernel() && !is_mapped && binary.path != "[unknown]" {
                let (start, end) = loads[&load_of(call)];
                let offset = call.file_offset.wrapping_sub(call.ip - start);
                space.insert(Region { start, end, location: Location { file, offset } });
                let mapping = Mapping {
                    start,
                    size: end - start,
                    file_offset: offset,
                    path: binary.path,
                    build_id: &binary.build_id,
                };
                Record::Mapping(mapping).write(&origin, &mut records);
            }
        }
        let (address, in_kernel) = calls.first().map_or((0, false), |call| (call.ip, call.is_in_kernel()));
        let sample = Sample { address, in_kernel, period: sample.weight, call_chain: &call_chain, raw: None };
        Record::Sample(sample).write(&origin, &mut records);
    }
    let piece =
        PerfDataPiece { events: vec![event(selection)], features: features(samples), records, files: Vec::new() };
    Ok(out.write_all(&assemble([&piece.encode_to_vec()[..]])?)?)
}

fn map_kernel<'a>(calls: impl Iterator<Item = &'a Call<'a>>, records: &mut Vec<u8>) {
    let calls: Vec<&Call> = calls.filter(|call| call.is_in_kernel()).collect();
    let Some(start) = calls.iter().map(|call| call.ip).min() else { return };
    let anchor = calls.iter().filter(|call| KERNEL_ANCHORS.contains(&call.function)).min_by_key(|call| call.ip);
    let anchor = anchor.and_then(|call| Some((call.function, call.address.checked_sub(call.symbol_offset?)?)));
    let (name, file_offset) = anchor.unwrap_or(("_text", 0));
    let mapping =
        Mapping { start, size: u64::MAX - start, file_offset, path: &format!("{KERNEL}{name}"), build_id: &[] };
    Record::KernelMapping(mapping).write(&Origin { pid: u32::MAX, id: EVENT_ID, ..Origin::default() }, records);
}

fn event(selection: &Selection) -> PerfEvent {
    let (software, tracepoint, raw, cpu_clock, boot_clock) = (1, 2, 4, 0, 7);
    let event = selection.event();
    let (name, kind, config) = match selection.weight {
        Weight::Wall => ("wall-clock", software, cpu_clock),
        Weight::OffCpu => ("off-cpu-clock", software, cpu_clock),
        // perf refuses a tracepoint without its format, and a trace does not keep that.
        Weight::Cpu => (event.name, if event.kind == tracepoint { raw } else { event.kind }, event.config),
    };
    let (rate, clock_id) = (Rate::Period(1), boot_clock);
    let attributes =
        EventAttributes { kind, config, rate, user: true, kernel: true, raw: false, switches: false, clock_id };
    PerfEvent { name: name.into(), attributes: attributes.to_bytes(), ids: vec![EVENT_ID] }
}

fn features(samples: &Samples) -> Vec<PerfFeature> {
    let texts = [
        (feature::HOSTNAME, "hostname"),
        (feature::OS_RELEASE, "os_release"),
        (feature::ARCHITECTURE, "arch"),
        (feature::CPU_DESCRIPTION, "cpu"),
    ];
    let mut features: Vec<_> =
        texts.iter().filter_map(|&(number, name)| Some(feature::text(number, samples.detail(name)?))).collect();
    if let Some(line) = samples.detail("cmdline") {
        let content = [&1_u32.to_le_bytes()[..], &feature::text(0, line).content].concat();
        features.push(PerfFeature { number: feature::COMMAND_LINE, content });
    }
    // Mappings carry the other build ids.
    if let Some(kernel) = samples.binaries.iter().find(|binary| binary.path == KERNEL && binary.build_id.len() == 20) {
        let (in_kernel, size, no_pid) = (1_u16.to_le_bytes(), 100_u16, u32::MAX.to_le_bytes());
        let mut content =
            [&[0; 4][..], &in_kernel, &size.to_le_bytes(), &no_pid, &kernel.build_id, &[0; 4], KERNEL.as_bytes()]
                .concat();
        content.resize(size.into(), 0);
        features.push(PerfFeature { number: BUILD_IDS, content });
    }
    features
}
