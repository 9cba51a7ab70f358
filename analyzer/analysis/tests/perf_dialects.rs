//! Files built field by field, for the recorders that cannot run here.

use hiprofiler_analysis::Stacks;
use hiprofiler_import::{Options, Trace};
use hiprofiler_perf_data::*;
use prost::Message;

const CODE: u64 = 0x7000_0000;
const KERNEL: u64 = 0xffff_ffc0_0000_0000;

fn event(name: &str, kind: u32, id: u64) -> PerfEvent {
    let rate = Rate::Frequency(1000);
    let attributes =
        EventAttributes { kind, config: 0, rate, user: true, kernel: true, raw: false, switches: true, clock_id: 1 };
    PerfEvent { name: name.into(), attributes: attributes.to_bytes(), ids: vec![id] }
}

/// Cycles at 10 and 70, with the thread away from 20 to 60. The sample at 10 comes first in time, and last in the file.
fn file(features: Vec<PerfFeature>, files: Vec<PerfFile>) -> Vec<u8> {
    let user = [CONTEXT_USER, CODE + 0x10, CODE + 0x100];
    let both = [&[CONTEXT_KERNEL, KERNEL + 0x48], &user[..]].concat();
    let sample = |call_chain| {
        let chain: &[u64] = call_chain;
        Record::Sample(Sample {
            address: chain[1],
            in_kernel: chain[0] == CONTEXT_KERNEL,
            period: 5,
            call_chain,
            raw: None,
        })
    };
    let mapping =
        Mapping { start: CODE, size: 0x1000, file_offset: 0x2000, path: "/system/lib64/libapp.so", build_id: &[] };
    let mut records = Vec::new();
    for (time_ns, id, record) in [
        (1, 1, Record::Name { name: "app", is_exec: false }),
        (2, 1, Record::Mapping(mapping)),
        (20, 2, sample(&both)),
        (60, 2, Record::SwitchIn),
        (65, 1, Record::Lost { samples: 3 }),
        (70, 1, sample(&user)),
        (10, 1, sample(&user)),
    ] {
        record.write(&Origin { pid: 7, tid: 8, time_ns, cpu: 0, id }, &mut records);
    }
    let events = vec![event("cpu-cycles", 0, 1), event("sched:sched_switch", 2, 2)];
    assemble([&PerfDataPiece { events, features, records, files }.encode_to_vec()[..]]).unwrap()
}

fn hiperf() -> Vec<u8> {
    let symbol = |address, size, name: &str| PerfSymbol { address, size, name: name.into() };
    let library = PerfFile {
        path: "/system/lib64/libapp.so".into(),
        text_address: 0x3000,
        text_offset: 0x2000,
        symbols: vec![symbol(0x3000, 0x20, "inner"), symbol(0x30f0, 0x10, "outer()"), symbol(0x3100, 0x10, "next")],
        ..PerfFile::default()
    };
    // hiperf gives the kernel's symbols no size.
    let kernel = PerfFile {
        path: "[kernel.kallsyms]".into(),
        symbols: vec![symbol(KERNEL, 0, "schedule")],
        ..PerfFile::default()
    };
    file(vec![feature::number(feature::OFF_CPU, 1)], vec![library, kernel])
}

/// In the first form of its file feature, whose names are mangled. Old files have no text offset.
fn simpleperf(has_offset: bool) -> Vec<u8> {
    let binary = |path: &str, kind: u32, symbols: &[(u64, u32, &str)]| {
        let mut entry = [path.as_bytes(), &[0], &kind.to_le_bytes(), &0x3000_u64.to_le_bytes()].concat();
        entry.extend((symbols.len() as u32).to_le_bytes());
        for (address, size, name) in symbols {
            entry.extend([&address.to_le_bytes()[..], &size.to_le_bytes(), name.as_bytes(), &[0]].concat());
        }
        entry.extend(0x2000_u64.to_le_bytes().iter().filter(|_| has_offset));
        [&(entry.len() as u32).to_le_bytes()[..], &entry].concat()
    };
    let library = binary("/system/lib64/libapp.so", 2, &[(0x3000, 0x20, "inner"), (0x30f0, 0x10, "_Z5outerv")]);
    let content = [library, binary("[kernel.kallsyms]", 0, &[(KERNEL, 0x100, "schedule")])].concat();
    let meta = PerfFeature { number: 129, content: b"simpleperf_version\x001\0trace_offcpu\0true\0".into() };
    file(vec![PerfFeature { number: 128, content }, meta], Vec::new())
}

fn import(bytes: &[u8]) -> anyhow::Result<Trace> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Trace::open(file.path(), Options::default())
}

#[test]
fn both_dialects_give_named_stacks_in_time_order_with_their_durations() {
    for bytes in [hiperf(), simpleperf(true), simpleperf(false)] {
        let trace = import(&bytes).unwrap();
        let stacks = Stacks::of(&trace);
        let describe = |sample: hiprofiler_analysis::Sample| {
            let names: Vec<_> = stacks.frames_of(sample.stack).map(|frame| frame.function).collect();
            format!("{} {} {} {}", sample.ts, sample.thread, sample.dur.unwrap(), names.join("<"))
        };
        assert_eq!(
            stacks.samples_within(trace.span()).map(describe).collect::<Vec<_>>(),
            ["10 app 1000000 inner<outer()", "20 app 40 schedule<inner<outer()", "70 app 1000000 inner<outer()"]
        );
        assert_eq!((trace.losses()[0].count, trace.losses().len(), trace.warnings().count()), (Some(3), 1, 0));
    }
}

#[test]
fn no_cut_and_no_changed_byte_causes_a_panic() {
    for bytes in [hiperf(), simpleperf(true)] {
        for at in 0..bytes.len() {
            assert!(!import(&bytes[..at]).is_ok_and(|cut| cut.warnings().count() == 0), "a cut at {at} went unnoticed");
            for value in [0, 0x7f, 0xff] {
                let mut changed = bytes.clone();
                changed[at] = value;
                _ = import(&changed);
            }
        }
    }
}
