//! Assembled files, as an independent reader sees them.

use std::io::Cursor;

use hiprofiler_perf_data::*;
use linux_perf_data::linux_perf_event_reader::{EventRecord, Mmap2FileId};
use linux_perf_data::{Feature, PerfFileReader, PerfFileRecord};
use prost::Message;

fn preamble(name: &str) -> Vec<u8> {
    let rate = Rate::Frequency(1000);
    let event = |id, raw| {
        let attributes =
            EventAttributes { kind: 1, config: 0, rate, user: true, kernel: true, raw, switches: true, clock_id: 7 };
        PerfEvent { name: format!("{name}{id}"), attributes: attributes.to_bytes(), ids: vec![id] }
    };
    let features = vec![feature::text(feature::ARCHITECTURE, "x86_64")];
    PerfDataPiece { events: vec![event(1, false), event(2, true)], features, ..Default::default() }.encode_to_vec()
}

fn segment(records: &[(u64, Record<'_>)], symbols: &[(u64, &str)]) -> Vec<u8> {
    let mut piece = PerfDataPiece::default();
    for (time_ns, (id, record)) in (1..).zip(records) {
        record.write(&Origin { pid: 5, tid: 6, time_ns, cpu: 3, id: *id }, &mut piece.records);
    }
    let symbols = symbols.iter().map(|&(address, name)| PerfSymbol { address, size: 4, name: name.into() });
    piece.files.push(PerfFile { path: "/a".into(), kind: 3, symbols: symbols.collect(), ..Default::default() });
    piece.encode_to_vec()
}

#[test]
fn every_kind_of_record_reads_back() {
    let sample = Sample { address: 0x41, in_kernel: false, period: 9, call_chain: &[CONTEXT_USER, 0x41], raw: None };
    let records = [
        (1, Record::Name { name: "12345678", is_exec: true }),
        (1, Record::Mapping(Mapping { start: 0x40, size: 8, file_offset: 0, path: "/a", build_id: &[7; 20] })),
        (1, Record::Sample(sample)),
        (2, Record::Sample(Sample { raw: Some(b"abcde"), ..sample })),
        (1, Record::SwitchOut { preempted: true }),
        (1, Record::Fork { parent_pid: 1, parent_tid: 2 }),
        (1, Record::Lost { samples: 11 }),
    ];
    let file = assemble([&preamble("e")[..], &segment(&records, &[])]).unwrap();
    let PerfFileReader { mut perf_file, mut record_iter } = PerfFileReader::parse_file(Cursor::new(file)).unwrap();
    assert_eq!(perf_file.arch().unwrap(), Some("x86_64"));
    let mut seen = Vec::new();
    while let Some(PerfFileRecord::EventRecord { attr_index, record }) =
        record_iter.next_record(&mut perf_file).unwrap()
    {
        assert_eq!(record.timestamp(), Some(seen.len() as u64 + 1));
        seen.push(match record.parse().unwrap() {
            EventRecord::Comm(it) => format!("{} {}", String::from_utf8_lossy(&it.name.as_slice()), it.is_execve),
            EventRecord::Mmap2(it) => format!("{:x} {}", it.address, it.file_id == Mmap2FileId::BuildId(vec![7; 20])),
            EventRecord::Sample(it) => {
                let (frames, raw) = (it.callchain.unwrap().len(), it.raw.map(|raw| raw.len()));
                format!(
                    "{} {:?} {:?} {frames} {raw:?}",
                    perf_file.event_attributes()[attr_index].name().unwrap(),
                    it.cpu,
                    it.period
                )
            }
            EventRecord::ContextSwitch(_) => "switch".into(),
            EventRecord::Fork(it) => format!("{} {} {} {}", it.pid, it.tid, it.ppid, it.ptid),
            EventRecord::Lost(it) => it.count.to_string(),
            other => panic!("{other:?}"),
        });
    }
    let samples = ["e1 Some(3) Some(9) 2 None", "e2 Some(3) Some(9) 2 Some(12)"];
    assert_eq!(seen, [&["12345678 true", "40 true"][..], &samples, &["switch", "5 6 1 2", "11"]].concat());
}

#[test]
fn the_symbols_of_segments_merge_into_one_sorted_table() {
    let pieces = [preamble("e"), segment(&[], &[(8, "b")]), preamble("e"), segment(&[], &[(8, "b"), (4, "a")])];
    let file = assemble(pieces.iter().map(Vec::as_slice)).unwrap();
    let reader = PerfFileReader::parse_file(Cursor::new(file)).unwrap();
    let expected: [&[u8]; 8] = [
        b"\x01\0\0\0",                                // files
        b"\x03\0\0\0/a\0",                            // path
        b"\x03\0\0\0",                                // kind
        &[0; 16],                                     // text address and offset
        b"\x01\0\0\0\0",                              // build id
        b"\x02\0\0\0",                                // symbols
        b"\x04\0\0\0\0\0\0\0\x04\0\0\0\x02\0\0\0a\0", // address, size, name
        b"\x08\0\0\0\0\0\0\0\x04\0\0\0\x02\0\0\0b\0",
    ];
    assert_eq!(reader.perf_file.feature_section_data(Feature(feature::SYMBOLS)).unwrap(), expected.concat());
}

#[test]
fn pieces_that_do_not_belong_together_are_refused() {
    assert_eq!(assemble([&segment(&[], &[])[..]]), Err(PieceError::NoEvents));
    assert_eq!(assemble([&preamble("e")[..], &preamble("f")]), Err(PieceError::EventsChanged));
    assert_eq!(assemble([&b"\xff"[..]]), Err(PieceError::Malformed));
}
