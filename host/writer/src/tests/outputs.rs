use hiprofiler_htrace::{Frames, SectionKind};
use hiprofiler_perf_data::{PerfDataPiece, PerfEvent, assemble};
use hiprofiler_protos::v1::{PluginSchema, SectionSchema, SideFileSchema};
use hiprofiler_protos::{UPSTREAM_DESCRIPTORS, record_name};
use prost::Message;

use super::*;

const PLUGIN: &str = "hiperf-plugin";
const END: Piece = Piece::End(End { duration_ns: 5 });

fn named(name: &str, data: &[u8]) -> Piece {
    Piece::Records(Envelope { name, data, ..Envelope::default() }.to_frame().into())
}

fn schema(plugin: &str) -> Piece {
    let (copy_field, split_copy_field) = ("outfile_name".into(), "split_outfile_name".into());
    let schema = PluginSchema {
        plugin: plugin.into(),
        descriptors: UPSTREAM_DESCRIPTORS.into(),
        config_type: "HiperfPluginConfig".into(),
        section: Some(SectionSchema { record_name: "samples".into(), copy_field, split_copy_field }),
        side_files: vec![SideFileSchema { record_name: "side".into(), field: "".into(), default_name: "txt".into() }],
        ..PluginSchema::default()
    };
    named(record_name::SCHEMA, &schema.encode_to_vec())
}

fn piece(records: &str) -> Vec<u8> {
    let events = vec![PerfEvent { name: "e".into(), attributes: vec![0; 120], ids: vec![1] }];
    PerfDataPiece { events, records: records.into(), ..PerfDataPiece::default() }.encode_to_vec()
}

fn perf_data(of: &[&str]) -> Vec<u8> {
    assemble(of.iter().map(|records| piece(records)).collect::<Vec<_>>().iter().map(Vec::as_slice)).unwrap()
}

/// `outfile_name` and `split_outfile_name` are `copy` and `split`.
fn writer_in(folder: &Path, plugin: &str, trace: &str, naming: Naming) -> TraceWriter {
    let (mut writer, folder) = (writer(&folder.join(trace), naming), folder.to_owned());
    writer.allow_side_files(move |path| Destination::anywhere(&folder.join(path)).map_err(|error| error.to_string()));
    writer.set_config(plugin, b"\x12\x04copy\x2a\x05split");
    writer
}

fn write_run(writer: &mut TraceWriter, samples: &str) {
    let config = named("hiperf-plugin_config", b"");
    for piece in [begin(1), schema(PLUGIN), config, named("samples", &piece(samples)), record(), END] {
        writer.write(&piece).unwrap();
    }
}

/// The names of the records, and the trailing section.
fn read(path: &Path) -> (String, Vec<u8>) {
    let bytes = fs::read(path).unwrap();
    let (records, rest) = bytes[HEADER_SIZE..].split_at(Header::parse(&bytes).unwrap().payload_size as usize);
    let names: Vec<_> = Frames::new(records).map(|body| Envelope::parse(body).unwrap().name).collect();
    let section = rest.get(HEADER_SIZE..).unwrap_or_default();
    if let Ok(header) = Header::parse(rest) {
        assert_eq!((header.kind, header.payload_size), (SectionKind::PerfData, section.len() as u64));
        assert_eq!(header.digest[..], Sha256::digest(section)[..]);
    }
    (names.join(" "), section.to_vec())
}

#[test]
fn pieces_become_one_last_section_however_often_the_capture_is_started() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer_in(folder.path(), PLUGIN, "t", Naming::Single);
    write_run(&mut writer, "one");
    assert_eq!(
        read(&folder.path().join("t")),
        ("hiprofiler.schema hiperf-plugin_config p".into(), perf_data(&["one"]))
    );
    write_run(&mut writer, "two");
    assert_eq!(read(&folder.path().join("t")).1, perf_data(&["one", "two"]));
    assert_eq!(fs::read(folder.path().join("copy")).unwrap(), perf_data(&["one", "two"]));
    assert_eq!((names(folder.path()), writer.take_failures()), (vec!["copy".into(), "t".into()], vec![]));
}

#[test]
fn each_split_part_has_its_own_samples_and_the_copies_have_all() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer_in(folder.path(), PLUGIN, "t", Naming::Split(0));
    ["one", "two"].into_iter().for_each(|samples| write_run(&mut writer, samples));
    let sections: Vec<_> = writer.paths().iter().map(|path| read(path).1).collect();
    assert_eq!(sections, [perf_data(&["one"]), perf_data(&["two"])]);
    assert_eq!(fs::read(folder.path().join("copy")).unwrap(), perf_data(&["one", "two"]));
    assert_eq!(read(&folder.path().join("split")), ("hiperf-plugin_config".into(), perf_data(&["one", "two"])));
}

#[test]
fn pieces_that_make_no_file_stay_records() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer(&folder.path().join("t"), Naming::Single);
    [begin(1), schema(PLUGIN), named("samples", b"\xff"), END].iter().for_each(|piece| writer.write(piece).unwrap());
    assert_eq!(read(&folder.path().join("t")), ("hiprofiler.schema samples".into(), vec![]));
    assert!(writer.take_failures()[0].contains("stay among the trace's records"));
    assert_eq!(names(folder.path()), ["t"]);
}

#[test]
fn a_copy_never_replaces_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer_in(folder.path(), PLUGIN, "copy", Naming::Single);
    write_run(&mut writer, "one");
    assert!(writer.take_failures()[0].contains("it is the trace"));
    assert_eq!(read(&folder.path().join("copy")).1, perf_data(&["one"]));
}

#[test]
fn a_strangers_side_file_lies_beside_the_trace_and_its_fields_name_no_path() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer_in(folder.path(), "other", "t.htrace", Naming::Single);
    for piece in
        [begin(1), schema("other"), named("side", b"a"), named("samples", &piece("")), named("side", b"b"), END]
    {
        writer.write(&piece).unwrap();
    }
    assert_eq!(names(folder.path()), ["t.htrace", "t.htrace.txt"]);
    assert_eq!(fs::read_to_string(folder.path().join("t.htrace.txt")).unwrap(), "ab");
    assert_eq!(read(&folder.path().join("t.htrace")).0, "hiprofiler.schema");
    assert!(writer.take_failures()[0].contains("must begin with"));
}
