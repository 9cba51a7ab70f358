//! From the stack model's records to a file, as another reader sees it.

use std::io::Cursor;

use hiprofiler_perf_data::{Assembler, Composer, Dialect, PieceError};
use hiprofiler_stack_format::*;
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use prost::Message;

/// Whether nothing is lost, and the file's mappings and samples in words.
fn compose(encoder: &mut Encoder) -> (bool, Vec<String>) {
    let record = encoder.take().unwrap().encode_to_vec();
    let (mut composer, mut assembler, mut data) = (Composer::new(Dialect::Hiperf), Assembler::default(), Vec::new());
    composer.survey(&record).unwrap();
    composer.add::<PieceError>(&record, |piece| assembler.join(piece).map(|records| data.extend(records))).unwrap();
    let file = Cursor::new([assembler.head(), data, assembler.tail()].concat());
    let PerfFileReader { mut perf_file, mut record_iter } = PerfFileReader::parse_file(file).unwrap();
    let mut words = Vec::new();
    while let Some(PerfFileRecord::EventRecord { record, .. }) = record_iter.next_record(&mut perf_file).unwrap() {
        match record.parse().unwrap() {
            EventRecord::Mmap2(it) => {
                let path = String::from_utf8_lossy(&it.path.as_slice()).into_owned();
                words.push(format!("{path} {:x}+{:x}@{:x}", it.address, it.length, it.page_offset));
            }
            EventRecord::Sample(it) => words.push(format!("{:x}", it.ip.unwrap())),
            _ => {}
        }
    }
    (composer.is_lossless(), words)
}

#[test]
fn mappings_grow_without_overlap_and_another_build_at_a_path_takes_its_place() {
    let mut encoder = Encoder::default();
    let measure = Measure { perf_event: Some(PerfEvent::default()), ..Measure::new("cycles", Unit::Count) };
    let (measure, thread) = (encoder.measure(measure), encoder.thread(Thread::new(1, 1, "app")));
    let places = [(1, 0x2010), (1, 0x6010), (1, 0x4000), (1, 0x1000), (2, 0x4000)];
    for ((build, offset), time_ns) in places.into_iter().zip(1..) {
        let binary = encoder.binary(Binary { id: 0, path: "/app".into(), build_id: vec![build; 20] });
        let (kind, process_address) = (FrameKind::Native.into(), 0x70_0000 + offset);
        let frame = encoder.frame(Frame { kind, binary, offset, address: offset, process_address, ..Frame::default() });
        let stack = encoder.stack(vec![frame], "");
        encoder.push(&Event { time_ns, thread, stack, measure, amount: 1, ..Event::default() });
    }
    let (is_lossless, words) = compose(&mut encoder);
    let expected = "/app 702000+1000@2000, 702010, /app 703000+4000@3000, 706010, 704000, \
                    /app 701000+1000@1000, 701000, /app (2) 704000+1000@4000, 704000";
    assert_eq!((is_lossless, words.join(", ").as_str()), (true, expected));
}

#[test]
fn frames_that_have_only_a_name_get_addresses_of_their_own_and_need_their_records_kept() {
    let mut encoder = Encoder::default();
    let measure = encoder.measure(Measure::new("queued", Unit::Bytes));
    for (function, time_ns) in ["send", "receive", "send"].into_iter().zip(1..) {
        let frame = encoder.frame(Frame::named(function));
        let stack = encoder.stack(vec![frame], "");
        encoder.push(&Event { time_ns, stack, measure, amount: 1, ..Event::default() });
    }
    let (is_lossless, words) = compose(&mut encoder);
    assert!(!is_lossless && words[0].starts_with("[runtime] "), "{words:?}");
    assert!(words.len() == 4 && words[1] != words[2] && words[1] == words[3], "{words:?}");
}
