//! The limits in docs/trace-format.md.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use hiprofiler_htrace::{Envelope, Header};
use hiprofiler_protos::v1::{PluginSchema, StreamSchema};
use prost::Message;

use super::{capped, field, hostile_schemas, joined};
use crate::support::*;

const MIB: usize = 1 << 20;
const EXPANDS: &str = "500 times its size";

fn query(file: impl AsRef<[u8]>, sql: &str) -> Finished {
    let site = Site::uncached();
    fs::write(site.path("trace"), file).unwrap();
    capped(&site, "hiprofiler", &["query", "trace", "--format", "csv", sql]).run()
}

/// The file is imported with this warning, and `value` is what the expression then gives.
#[track_caller]
fn assert_imports(file: impl AsRef<[u8]>, warning: &str, expression: &str, value: usize) {
    let finished = query(file, &format!("SELECT ({expression}) AS n")).ok();
    assert_contains(&finished.stderr, warning);
    assert_eq!(finished.stdout.lines().nth(1), Some(&*value.to_string()), "{expression}");
}

/// A good record, and then these bytes.
fn htrace(rest: &[u8]) -> Vec<u8> {
    let records = [&record("memory-plugin", b"\x20\x07"), rest].concat();
    [&Header { payload_size: records.len() as u64, ..Header::default() }.to_bytes()[..], &records].concat()
}

#[track_caller]
fn assert_only_the_good_record_is_kept(file: impl AsRef<[u8]>, warning: &str) {
    assert_imports(file, warning, "SELECT count(*) FROM plugin_memory", 1);
}

fn record(name: &str, data: &[u8]) -> Vec<u8> {
    Envelope { name, data, ..Envelope::default() }.to_frame()
}

/// Describes the records named `own` as the message `M`.
fn schema(descriptors: Vec<u8>) -> Vec<u8> {
    let streams = vec![StreamSchema { record_name: "own".into(), message_type: "M".into() }];
    let schema = PluginSchema { plugin: "own".into(), descriptors: descriptors.into(), streams, ..Default::default() };
    record("hiprofiler.schema", &schema.encode_to_vec())
}

fn compiled(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("own.proto"), format!("syntax = 'proto3'; {source}")).unwrap();
    schema(protox::compile(["own.proto"], [folder.path()]).unwrap().encode_to_vec())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn events(count: usize, event: impl Fn(usize) -> String) -> String {
    joined(count, |number| format!("a-1 [0] 1.0: {}\n", event(number)))
}

#[test]
fn a_compression_bomb_is_read_up_to_the_limit() {
    let bomb = |start: &[u8], filler: u8| [gzip(start), gzip(&[filler; MIB]).repeat(100_000 / 4)].concat();
    // Two layers make 25 GB of about 60 kB.
    assert_only_the_good_record_is_kept(gzip(&bomb(&htrace(&[]), 0)), EXPANDS);
    let line = events(1, |_| "0: B|1|a".into());
    assert_imports(gzip(&bomb(line.as_bytes(), b'x')), EXPANDS, "SELECT count(*) FROM slices", 1);
    query(gzip(&gzip(&gzip(&gzip(&htrace(&[]))))), "SELECT 1").fails_with("compressed more than 3 times");
}

/// Each member is within the ratio by itself, and all of them are the same bytes.
#[test]
fn a_zip_file_whose_members_overlap_is_read_up_to_the_limit() {
    const MEMBERS: u16 = 20_000;
    let noise: Vec<u8> =
        (0..300).flat_map(|number: u32| hiprofiler_manifest::digest(&number.to_le_bytes()).into_bytes()).collect();
    let content = gzip(&htrace(&record("unknown", &[noise, vec![0; 4 * MIB]].concat())));
    let (mut sum, size) = (flate2::Crc::new(), (content.len() as u32).to_le_bytes());
    sum.update(&content);
    // From the version that is needed to the lengths of the name and the extra field. The member is stored.
    let entry = |name: &str| {
        [&[20, 0, 0, 0, 0, 0, 0, 0, 33, 0][..], &sum.sum().to_le_bytes(), &size, &size, &[name.len() as u8, 0, 0, 0]]
            .concat()
    };
    let member = [b"PK\x03\x04", &entry("a")[..], b"a", &content].concat();
    let names = (1..=MEMBERS).map(|part| format!("a_20260101_000000_{part}.htrace"));
    let listed = |name: String| [b"PK\x01\x02\x14\0", &entry(&name)[..], &[0; 14], name.as_bytes()].concat();
    let directory: Vec<u8> = names.flat_map(listed).collect();
    let place = [directory.len(), member.len()].map(|number| (number as u32).to_le_bytes()).concat();
    let end = [b"PK\x05\x06\0\0\0\0", &MEMBERS.to_le_bytes().repeat(2)[..], &place, &[0, 0]].concat();
    assert_contains(&query([member, directory, end].concat(), "SELECT 1").ok().stderr, EXPANDS);
}

#[test]
fn a_declared_length_is_never_allocated() {
    assert_only_the_good_record_is_kept(htrace(&[0xff; 4]), "above the limit of 128 MiB");
    assert_only_the_good_record_is_kept(htrace(&(128 * MIB as u32).to_le_bytes()), "ends inside a record");
    let section = Header { payload_size: 1 << 60, kind: hiprofiler_htrace::SectionKind::PerfData, ..Header::default() };
    assert_only_the_good_record_is_kept([&htrace(&[])[..], &section.to_bytes()].concat(), "a section is cut short");
    let sizes = [104, 136, 104, 1 << 60, 104, 1 << 60, 0, 0, u64::MAX, u64::MAX, u64::MAX, u64::MAX];
    query([b"PERFILE2", sizes.map(u64::to_le_bytes).as_flattened()].concat(), "SELECT 1").fails_with("cut short");
}

/// Every eleventh byte looks like the start of a record, which turns out to be broken two megabytes on.
#[test]
fn damage_that_looks_like_records_is_passed_in_one_go() {
    let bait = [&field(2, (11 * 200_000 + 1u32).to_le_bytes())[..], &field(1, "abc")].concat();
    assert_only_the_good_record_is_kept(htrace(&[&[0xff; 4], &bait.repeat(400_000)[..]].concat()), "bytes skipped");
}

#[test]
fn a_record_that_is_too_deep_or_has_too_many_values_is_skipped() {
    let recursive = compiled("message M { M inner = 1; repeated M list = 2; repeated bool flags = 3; }");
    for (data, warning) in [
        ((0..101).fold(Vec::new(), |inner, _| field(1, inner)), "recursion limit"),
        (field(2, field(1, [])).repeat(4 * MIB), "limit of 8000000 values"),
        (field(3, vec![1; 16 * MIB]), "limit of 8000000 values"),
    ] {
        assert_only_the_good_record_is_kept(htrace(&[&recursive[..], &record("own", &data)].concat()), warning);
    }
}

#[test]
fn a_schema_that_no_compiler_writes_is_skipped() {
    for (descriptors, warning) in hostile_schemas() {
        assert_only_the_good_record_is_kept(htrace(&schema(descriptors)), warning);
    }
}

#[test]
fn a_schema_that_branches_without_end_gives_a_limited_number_of_tables_and_columns() {
    let branching = |label: &str| {
        let fields = |depth| joined(30, |number| format!("{label} M{depth} f{number} = {};", number + 1));
        let inner = joined(7, |depth| format!("message M{depth} {{ {} }}", fields(depth + 1)));
        compiled(&format!("message M {{ {} }} {inner} message M7 {{ int32 a = 1; }}", fields(0)))
    };
    let columns = "SELECT count(*) FROM pragma_table_info('plugin_own') WHERE name LIKE 'f%'";
    assert_imports(htrace(&branching("")), "only its first 256 fields", columns, 256);
    let file = htrace(&[branching("repeated"), record("cpu-plugin", b"\x18\x07")].concat());
    assert_imports(file, "too many tables", "SELECT count(*) FROM source_table WHERE kind = 'plugin'", 1024);
}

#[test]
fn long_lines_and_events_of_too_many_kinds_or_fields_are_cut() {
    let long = events(2, |number| format!("0: B|1|{}", "x".repeat(number * MIB + 1)));
    assert_imports(long, "they are over 64 KiB: 1", "SELECT max(length(name)) + 20 FROM slices", 64 << 10);
    let kinds = events(5000, |number| format!("e{number}: a=1"));
    assert_imports(kinds, "line 4097", "SELECT count(*) FROM kernel_event", 4096);
    let fields = events(1, |_| format!("e:{}", joined(5000, |number| format!(" f{number}=1"))));
    let columns = "SELECT count(*) FROM pragma_table_info('ftrace_e') WHERE name LIKE 'f%' OR name = 'printed'";
    let columns = format!("({columns}) * (SELECT printed LIKE '% f4999=1' FROM ftrace_e)");
    assert_eq!(query(fields, &format!("SELECT {columns} AS n")).ok().stdout, "n\n64\n");
    let losses = events(1, |_| "e: a=1".into()) + &joined(300_000, |cpu| format!("CPU:{cpu} [LOST 1 EVENTS]\n"));
    assert_imports(losses, "missing some data", "SELECT count FROM loss", 300_000);
}

#[test]
fn too_many_open_slices_are_skipped_and_counted() {
    let (warning, slices) = ("too many were open at once: 10", "SELECT count(*) FROM callstack");
    assert_imports(events(1034, |_| "0: B|1|a".into()), warning, slices, 1024);
    assert_imports(events(250_010, |id| format!("0: S|1|a|{id}")), warning, slices, 250_000);
}

#[test]
fn too_many_tracks_are_skipped_and_counted() {
    let (warning, values) = ("too many tracks: 10", "SELECT count(*) FROM process_measure");
    assert_imports(events(100_010, |name| format!("0: C|1|{name}|1")), warning, values, 100_000);
    let tracks = joined(500_010, |track| format!("a-{0} [0] 1.0: 0: C|{0}|{1}|1\n", 1 + track / 1000, track % 1000));
    assert_imports(tracks, warning, values, 500_000);
}
