//! Files, whole and broken, through `dump` and `info`.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use hiprofiler_htrace::{Clocks, Envelope, HEADER_SIZE, Header, SectionKind, Stamp};
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{Gap, LogLine, Loss, PluginReceipt, PluginSchema, Receipt, StreamSchema};
use prost::Message;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

fn record(name: &str, data: &[u8]) -> Vec<u8> {
    let stamp = Some(Stamp { clock_id: 0, time_ns: 1_000_000_007 });
    Envelope { name, data, stamp, sample_interval: 0 }.to_frame()
}

fn section(kind: SectionKind, payload: &[u8]) -> Vec<u8> {
    let clocks = Clocks { boot: 50, real: 1_000_000_000, ..Clocks::default() };
    let (payload_size, digest) = (payload.len() as u64, Sha256::digest(payload).into());
    [&Header { payload_size, digest, kind, clocks, ..Header::default() }.to_bytes(), payload].concat()
}

fn trace(records: &[Vec<u8>]) -> Vec<u8> {
    section(SectionKind::Records, &records.concat())
}

/// A record of memory-plugin with only `zram`.
fn zram(value: u8) -> Vec<u8> {
    record("memory-plugin", &[0x20, value])
}

fn schema() -> Vec<u8> {
    let source = "syntax = 'proto3'; enum Mood { CALM = 0; BUSY = 1; }
        message Reading { uint64 big_number = 1; Mood mood = 2; string note = 3; }";
    let file = protox::file::File::from_source("a.proto", source).unwrap().file_descriptor_proto().encode_to_vec();
    let mut descriptors = Vec::new();
    prost::encoding::bytes::encode(1, &file, &mut descriptors);
    let streams = vec![StreamSchema { record_name: "own".into(), message_type: "Reading".into() }];
    let schema = PluginSchema { plugin: "own".into(), descriptors: descriptors.into(), streams, ..Default::default() };
    record("hiprofiler.schema", &schema.encode_to_vec())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zipped(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// The output and the warnings.
fn dump_path(path: &Path) -> anyhow::Result<(String, String)> {
    let (mut out, mut warnings) = (Vec::new(), String::new());
    hiprofiler_reader::dump(path, &mut out, &mut |warning| warnings.push_str(warning))?;
    Ok((String::from_utf8(out)?, warnings))
}

fn dump(bytes: &[u8]) -> anyhow::Result<(String, String)> {
    dump_path(saved(bytes).path())
}

fn zrams(dumped: &str) -> Vec<u64> {
    dumped.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["data"]["zram"].as_u64().unwrap()).collect()
}

fn info(bytes: &[u8], json: bool) -> String {
    let mut out = Vec::new();
    hiprofiler_reader::info(saved(bytes).path(), json, &mut out, &mut |_| {}).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_plugin_is_decoded_from_the_schema_in_the_trace_and_its_text_stays_text() {
    let mut data = vec![0x08, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01, 0x10, 1];
    prost::encoding::string::encode(3, &"\x1b\u{9b}\u{202e}é".to_owned(), &mut data);
    let (out, warnings) = dump(&trace(&[schema(), record("own", &data)])).unwrap();
    let data = r#"{"big_number":18446744073709551615,"mood":"BUSY","note":"\u001b\u009b\u202eé"}"#;
    assert_eq!(
        out.lines().nth(1).unwrap(),
        format!(r#"{{"name":"own","clock_id":0,"time_ns":1000000007,"data":{data}}}"#)
    );
    assert_eq!(warnings, "");
}

#[test]
fn bytes_that_do_not_fit_are_counted_and_skipped() {
    let file = trace(&[schema(), record("own", &[0xff]), record("own", &[0x48, 1]), record("own", &[0x08, 1])]);
    let (out, warnings) = dump(&file).unwrap();
    assert_eq!(out.lines().count(), 2);
    assert!(warnings.starts_with("2 records of own could not be decoded"), "{warnings}");
    assert!(info(&file, false).contains("own (2 do not fit the schema)"));
}

#[test]
fn a_record_with_no_schema_keeps_its_bytes() {
    let (out, warnings) = dump(&trace(&[record("stranger", &[1, 2])])).unwrap();
    assert!(out.ends_with("\"data\":null,\"hex\":\"0102\"}\n"), "{out}");
    assert!(warnings.contains("no schema"), "{warnings}");
}

#[test]
fn every_wrapping_gives_the_same_records() {
    let plain = trace(&[zram(1), zram(2)]);
    let mut wrapped = vec![gzip(&plain), gzip(&gzip(&plain)), [gzip(&plain[..9]), gzip(&plain[9..])].concat()];
    for level in [1, 2, 6, 9] {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(level));
        encoder.write_all(&plain).unwrap();
        wrapped.push(encoder.finish().unwrap());
    }
    wrapped.push([b"capturing trace... done\nTRACE:\n", &wrapped[5][..]].concat());
    wrapped.push(zipped(&[("notes.txt", b"hello"), ("trace.bin", &plain)]));
    for file in wrapped {
        assert_eq!(dump(&file).unwrap(), dump(&plain).unwrap());
    }
}

#[test]
fn a_file_cut_at_any_byte_gives_its_whole_records_and_says_where() {
    let (file, size) = (trace(&[zram(1), zram(2), zram(3)]), zram(1).len());
    for cut in HEADER_SIZE..file.len() {
        let (out, warnings) = dump(&file[..cut]).unwrap();
        let whole = (cut - HEADER_SIZE) / size;
        assert_eq!(zrams(&out), [1, 2, 3][..whole]);
        assert!(warnings.starts_with(&format!("at byte {} of", HEADER_SIZE + whole * size)), "{warnings}");
    }
}

#[test]
fn records_after_a_broken_length_are_found_again() {
    for length in [0, 3, 5000, u32::MAX] {
        let mut broken = zram(2);
        broken[..4].copy_from_slice(&length.to_le_bytes());
        let (out, warnings) = dump(&trace(&[zram(1), broken, zram(3)])).unwrap();
        assert_eq!(zrams(&out), [1, 3]);
        assert!(warnings.contains(&format!("({} bytes skipped)", zram(2).len())), "{warnings}");
    }
}

#[test]
fn records_beyond_an_unfinished_header_and_after_other_sections_are_kept() {
    let file = [trace(&[]), zram(1), section(SectionKind::Other(1000), b"anything"), trace(&[zram(2)])].concat();
    let (out, warnings) = dump(&file).unwrap();
    assert_eq!(zrams(&out), [1, 2]);
    assert!(warnings.contains("beyond the length in the header"), "{warnings}");
}

#[test]
fn a_cut_gzip_file_gives_what_came_before() {
    let file = gzip(&trace(&[zram(1), zram(2)]));
    let (out, warnings) = dump(&file[..file.len() - 4]).unwrap();
    assert_eq!(zrams(&out), [1, 2]);
    assert!(warnings.contains("the rest cannot be read"), "{warnings}");
}

#[test]
fn a_file_that_expands_without_end_is_stopped() {
    let header = Header { payload_size: 1 << 40, kind: SectionKind::Other(1000), ..Header::default() };
    let file = [gzip(&[trace(&[zram(1)]), header.to_bytes().into()].concat()), gzip(&[0; 1 << 20]).repeat(400)];
    let (out, warnings) = dump(&file.concat()).unwrap();
    assert_eq!(zrams(&out), [1]);
    assert!(warnings.contains("500 times its size"), "{warnings}");
}

#[test]
fn what_is_not_a_trace_is_refused_with_the_reason() {
    let deep = gzip(&gzip(&gzip(&gzip(&trace(&[])))));
    let cases: [(&[u8], &str); 6] = [
        (b"", "is empty"),
        (b"dear diary", "is not a trace"),
        (b"OHOSPROF\0\0", "ends after 10 of the 1024 bytes"),
        (b"# tracer: nop\n", "is a text trace"),
        (b"PK\x03\x04 and no more", "zip file that is damaged"),
        (&deep, "compressed more than 3 times"),
    ];
    for (file, reason) in cases {
        let error = dump(file).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn the_parts_in_a_folder_are_read_in_order_and_two_captures_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for part in [10, 9, 11] {
        std::fs::write(folder.path().join(format!("a_b_20260101_120000_{part}.htrace")), trace(&[zram(part)])).unwrap();
    }
    assert_eq!(zrams(&dump_path(folder.path()).unwrap().0), [9, 10, 11]);
    std::fs::write(folder.path().join("other.htrace"), trace(&[])).unwrap();
    assert!(dump_path(folder.path()).unwrap_err().to_string().contains("several captures"));
}

#[test]
fn a_bad_repeated_or_missing_part_is_reported_and_the_rest_is_read() {
    let (first, other) = (trace(&[zram(1)]), trace(&[zram(2)]));
    let cases: [(&str, &[u8], &[u64], &str); 5] = [
        ("2.htrace", b"", &[1], "_2.htrace"),
        ("2.htrace", &other[..500], &[1], "ends after 500 of the 1024 bytes"),
        ("1.htrace.gz", &gzip(&first), &[1], "is a copy of"),
        ("3.htrace", &other, &[1, 2], "part 2 before it is missing"),
        ("5.htrace", &other, &[1, 2], "parts 2 to 4 before it are missing"),
    ];
    for (ending, bytes, expected, warning) in cases {
        let name = format!("a_20260101_120000_{ending}");
        let parts = [("a_20260101_120000_1.htrace", &first[..]), (&name, bytes)];
        let folder = tempfile::tempdir().unwrap();
        parts.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
        for (out, warnings) in [dump_path(folder.path()).unwrap(), dump(&zipped(&parts)).unwrap()] {
            assert_eq!(zrams(&out), expected);
            assert!(warnings.contains(warning), "{warnings}");
        }
    }
}

#[test]
fn a_zip_file_that_is_cut_or_holds_another_gives_its_trace() {
    let file = zipped(&[("a.htrace", &trace(&[zram(1)])), ("logs.zip", &zipped(&[("log", b"hello")]))]);
    for (file, warning) in [(&file[..], "inside another wrapping"), (&file[..file.len() - 200], "cut short")] {
        let (out, warnings) = dump(file).unwrap();
        assert_eq!(zrams(&out), [1]);
        assert!(warnings.contains(warning), "{warnings}");
    }
}

#[test]
fn two_captures_in_a_zip_file_are_refused() {
    let file = trace(&[zram(1)]);
    for names in [["before.htrace", "after.htrace"], ["a_20260101_120000_1.htrace", "a_20260102_120000_1.htrace"]] {
        let error = dump(&zipped(&names.map(|name| (name, &file[..]))));
        assert!(error.unwrap_err().to_string().contains("several captures"));
    }
}

fn receipt(is_final: bool, state: State) -> Receipt {
    let mut plugin = PluginReceipt {
        plugin: "own".into(),
        records: 3,
        bytes: 2048,
        grants: vec!["read /proc/stat".into()],
        failure: "it trapped".into(),
        log: vec![LogLine { text: "hello\x1b".into(), ..Default::default() }],
        losses: vec![Loss { cause: "a read failed".into(), unit: "events".into(), count: 7 }],
        ..Default::default()
    };
    plugin.set_state(state);
    Receipt { is_final, plugins: vec![plugin], ..Default::default() }
}

#[test]
fn info_gives_the_last_receipt_and_knows_a_whole_capture() {
    let receipt = |is_final| record("hiprofiler.receipt", &receipt(is_final, State::Finished).encode_to_vec());
    let gap = record("hiprofiler.gap", &Gap { plugin: "own".into(), records: 2, ..Default::default() }.encode_to_vec());
    let whole = trace(&[zram(1), receipt(false), gap, receipt(true)]);
    let found: Value = serde_json::from_str(&info(&whole, true)).unwrap();
    assert_eq!((&found["complete"], &found["start_ns"]), (&json!(true), &json!(57)));
    assert_eq!(found["plugins"], json!(["memory-plugin", "own"]));
    assert_eq!(found["receipt"]["plugins"][0]["losses"][0]["count"], 7);
    assert_eq!(found["gaps"][0]["records"], 2);
    let text = info(&whole, false);
    for expected in ["grant: read /proc/stat", r"hello\u{1b}", "lost 7 events", "own: 2 records"] {
        assert!(text.contains(expected), "{text}");
    }

    assert!(info(&trace(&[receipt(false)]), false).contains("no final receipt"));
    let mut changed = whole;
    changed[HEADER_SIZE + zram(1).len() - 1] = 9;
    assert!(info(&changed, false).contains("its digest is wrong"));
}

#[test]
fn the_summary_says_failed_only_of_a_plugin_that_did() {
    let summary = |state| {
        let mut out = Vec::new();
        hiprofiler_reader::write_receipt_summary(&receipt(true, state), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    };
    assert_eq!(summary(State::Finished), "own: 3 records, 2.0 KiB\n  lost 7 events: a read Failed\n");
    assert!(summary(State::Failed).contains("  failed: it trapped\n"));
}
