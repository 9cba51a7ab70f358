//! perf.data, as a file and as the pieces that a plugin writes.

use hiprofiler_perf_data::*;
use prost::Message;

use super::{check_import, with_path};
use crate::Target;

/// Any file, and whatever any pieces are joined into, imports into sound tables or is refused.
pub const TARGET: Target = Target { check, seeds };

const CODE: u64 = 0x7000_0000;
const KERNEL: u64 = 0xffff_ffc0_0000_0000;

fn check(bytes: &[u8]) {
    with_path(&assemble([bytes]).unwrap_or(bytes.into()), check_import);
}

fn piece(features: Vec<PerfFeature>) -> Vec<u8> {
    let chain = [CONTEXT_KERNEL, KERNEL + 8, CONTEXT_USER, CODE + 0x10, CODE + 0x100, TRUNCATED_FRAME];
    let sample = Sample { address: KERNEL + 8, in_kernel: true, period: 5, call_chain: &chain, raw: None };
    let mapping = Mapping { start: CODE, size: 0x1000, file_offset: 0x2000, path: "/lib/app.so", build_id: &[7; 20] };
    let mut records = Vec::new();
    let written = [
        (1, Record::Name { name: "app", is_exec: true }),
        (1, Record::Mapping(mapping)),
        (1, Record::Sample(sample)),
        (2, Record::Sample(sample)),
        (2, Record::SwitchOut { preempted: false }),
        (2, Record::SwitchIn),
        (1, Record::Fork { parent_pid: 1, parent_tid: 2 }),
        (1, Record::Lost { samples: 3 }),
        (1, Record::Sample(Sample { in_kernel: false, call_chain: &chain[2..5], ..sample })),
    ];
    for (time_ns, (id, record)) in (1000..).zip(written) {
        record.write(&Origin { pid: 7, tid: 8, time_ns, cpu: 1, id }, &mut records);
    }
    let event = |name: &str, id: u32| {
        let rate = Rate::Frequency(1000);
        let attributes = EventAttributes {
            kind: id,
            config: 0,
            rate,
            user: true,
            kernel: true,
            raw: false,
            switches: true,
            clock_id: 1,
        };
        PerfEvent { name: name.into(), attributes: attributes.to_bytes(), ids: vec![id.into()] }
    };
    let file = |path: &str, address| PerfFile {
        path: path.into(),
        text_address: 0x3000,
        text_offset: 0x2000,
        symbols: vec![PerfSymbol { address, size: 0x20, name: "_Z5outerv".into() }],
        ..PerfFile::default()
    };
    let events = vec![event("cpu-clock", 1), event("sched:sched_switch", 2)];
    let files = vec![file("/lib/app.so", 0x3000), file("[kernel.kallsyms]", KERNEL)];
    PerfDataPiece { events, features, records, files }.encode_to_vec()
}

fn seeds() -> Vec<Vec<u8>> {
    let hiperf = piece(vec![feature::number(feature::OFF_CPU, 1), feature::text(feature::ARCHITECTURE, "x86_64")]);
    let symbols = [&b"/lib/app.so\0\x02\0\0\0"[..], &[0; 8], &[1, 0, 0, 0], &[0; 8], &[32, 0, 0, 0], b"f\0"].concat();
    let simpleperf = piece(vec![
        PerfFeature { number: 128, content: [&(symbols.len() as u32).to_le_bytes()[..], &symbols].concat() },
        PerfFeature { number: 129, content: b"simpleperf_version\x001\0trace_offcpu\0true\0".into() },
    ]);
    vec![assemble([&hiperf[..]]).unwrap(), assemble([&simpleperf[..]]).unwrap(), hiperf]
}
