//! What every file repeats: the events, the machine, and the mappings that belong to no process.

use hiprofiler_perf_data::{
    EventAttributes, Mapping, Origin, PerfDataPiece, PerfEvent, PerfFeature, PerfFile, PerfSymbol, Rate, Record,
    TRUNCATED_FRAME, feature,
};
use hiprofiler_sdk::perf::{Event, get_machine};
use hiprofiler_sdk::{Result, host};

use crate::arguments::Arguments;
use crate::names::OTHER_KIND;

/// The upper half of the address space.
const KERNEL: Mapping<'_> =
    Mapping { start: 1 << 63, size: (1 << 63) - 1, file_offset: 1 << 63, path: "[kernel.kallsyms]", build_id: &[] };
/// Also holds the byte before [`TRUNCATED_FRAME`], which is what readers look up.
pub const TRUNCATED: Mapping<'_> = Mapping {
    start: TRUNCATED_FRAME / 2,
    size: TRUNCATED_FRAME,
    file_offset: TRUNCATED_FRAME / 2,
    path: "[truncated]",
    build_id: &[],
};

/// The id in the records of the event with this index.
pub fn event_id(index: u32) -> u64 {
    u64::from(index) + 1
}

pub fn preamble(events: &[Event], arguments: &Arguments, record_args: &str) -> Result<PerfDataPiece> {
    let describe = |(event, index): (&Event, u32)| {
        let Event { kind, config, user, kernel, raw, .. } = *event;
        let rate = if event.period == 0 { Rate::Frequency(event.frequency.into()) } else { Rate::Period(event.period) };
        let (switches, clock_id) = (arguments.options.off_cpu, arguments.clock as u32);
        let attributes = EventAttributes { kind, config, rate, user, kernel, raw, switches, clock_id }.to_bytes();
        PerfEvent { name: event.name.clone(), attributes, ids: vec![event_id(index)] }
    };
    let (machine, context) = (get_machine()?, host::get_context());
    let cpus = [machine.cpus, machine.online_cpus].map(u32::to_le_bytes).concat();
    let mut features = vec![
        feature::text(feature::HOSTNAME, &machine.hostname),
        feature::text(feature::OS_RELEASE, &context.kernel_release),
        feature::text(feature::ARCHITECTURE, &context.architecture),
        PerfFeature { number: feature::CPU_COUNT, content: cpus },
        feature::text(feature::CPU_DESCRIPTION, &machine.cpu_description),
        feature::number(feature::TOTAL_MEMORY, machine.memory_kib),
        feature::text(feature::COMMAND_LINE, &format!("hiperf record {record_args}")),
    ];
    features.extend(arguments.options.off_cpu.then(|| feature::number(feature::OFF_CPU, 1)));

    let mut records = Vec::new();
    Record::KernelMapping(KERNEL).write(&Origin { id: event_id(0), ..Origin::default() }, &mut records);
    let symbol = PerfSymbol { address: TRUNCATED.start, size: TRUNCATED.size as u32, name: TRUNCATED.path.into() };
    let truncated =
        PerfFile { path: TRUNCATED.path.into(), kind: OTHER_KIND, symbols: vec![symbol], ..PerfFile::default() };
    Ok(PerfDataPiece {
        events: events.iter().zip(0..).map(describe).collect(),
        features,
        records,
        files: vec![truncated],
    })
}
