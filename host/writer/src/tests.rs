use std::fs;
use std::path::Path;

use hiprofiler_htrace::{Envelope, HEADER_SIZE, Header};
use hiprofiler_protos::v1::ClockSnapshot;
use hiprofiler_protos::v1::file_piece::{Begin, End};
use sha2::{Digest, Sha256};

use super::*;

mod outputs;

fn begin(boot: u64) -> Piece {
    Piece::Begin(Begin { clocks: Some(ClockSnapshot { boot, ..ClockSnapshot::default() }), ..Begin::default() })
}

fn record() -> Piece {
    Piece::Records(Envelope { name: "p", data: b"data", ..Envelope::default() }.to_frame().into())
}

fn writer(path: &Path, naming: Naming) -> TraceWriter {
    TraceWriter::create(Destination::anywhere(path).unwrap(), naming).unwrap()
}

fn write_file(writer: &mut TraceWriter, boot: u64) {
    for piece in [begin(boot), record(), Piece::End(End { duration_ns: 5 })] {
        writer.write(&piece).unwrap();
    }
}

fn checked_header(path: &Path) -> Header {
    let bytes = fs::read(path).unwrap();
    let header = Header::parse(&bytes).unwrap();
    assert_eq!(header.payload_size as usize, bytes.len() - HEADER_SIZE);
    assert_eq!(header.digest[..], Sha256::digest(&bytes[HEADER_SIZE..])[..]);
    header
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_header_is_right_after_every_piece() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("made/on/demand.htrace");
    let mut writer = writer(&path, Naming::Single);
    writer.write(&begin(100)).unwrap();
    for records in 1..4 {
        writer.write(&record()).unwrap();
        assert_eq!(checked_header(&path).segments, 2 * records);
    }
}

#[test]
fn a_second_run_adds_to_the_file_and_its_duration() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    let mut writer = writer(&path, Naming::Single);
    write_file(&mut writer, 100);
    write_file(&mut writer, 130);
    let header = checked_header(&path);
    assert_eq!((header.segments, header.clocks.boot, header.duration_ns), (4, 100, 35));
}

#[test]
fn an_old_file_survives_a_writer_that_got_no_record() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    fs::write(&path, "old").unwrap();
    writer(&path, Naming::Single).write(&begin(1)).unwrap();
    assert_eq!((names(folder.path()), fs::read_to_string(&path).unwrap()), (vec!["t".into()], "old".into()));
}

#[test]
fn splitting_keeps_the_newest_parts() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer(&folder.path().join("t.htrace"), Naming::Split(2));
    (1..=3).for_each(|boot| write_file(&mut writer, boot));
    assert_eq!(writer.paths().iter().map(|path| checked_header(path).clocks.boot).collect::<Vec<_>>(), [2, 3]);
    let digits_as_n = |name: &String| name.replace(|c: char| c.is_ascii_digit(), "N");
    assert_eq!(names(folder.path()).iter().map(digits_as_n).collect::<Vec<_>>(), ["t_NNNNNNNN_NNNNNN_N.htrace"; 2]);
}

#[test]
fn snapshots_never_replace_earlier_ones() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t.1.htrace"), "old").unwrap();
    write_file(&mut writer(&folder.path().join("t.htrace"), Naming::Numbered), 1);
    assert_eq!(names(folder.path()), ["t.1.htrace", "t.2.htrace"]);
    assert_eq!(fs::read_to_string(folder.path().join("t.1.htrace")).unwrap(), "old");
}

#[test]
fn a_file_that_comes_at_the_end_leaves_the_old_one_until_then_and_has_no_name_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    fs::write(&path, "old").unwrap();
    let mut writer = writer(&path, Naming::SingleAtEnd);
    [begin(1), record()].iter().for_each(|piece| writer.write(piece).unwrap());
    assert_eq!((names(folder.path()), fs::read_to_string(&path).unwrap()), (vec!["t".into()], "old".into()));
    writer.write(&Piece::End(End { duration_ns: 5 })).unwrap();
    assert_eq!((checked_header(&path).segments, names(folder.path()).len()), (2, 1));
}

#[test]
fn a_file_that_was_removed_is_put_back_and_so_is_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out/t");
    for remove in [|path: &Path| fs::remove_file(path), |path: &Path| fs::remove_dir_all(path.parent().unwrap())] {
        let mut writer = writer(&path, Naming::Single);
        [begin(1), record()].iter().for_each(|piece| writer.write(piece).unwrap());
        remove(&path).unwrap();
        write_file(&mut writer, 2);
        assert_eq!((checked_header(&path).segments, writer.paths()), (4, vec![path.clone()]));
        assert!(writer.take_shortfall().is_none());
    }
}

#[test]
fn a_file_that_took_the_name_meanwhile_is_spared() {
    for naming in [Naming::Single, Naming::SingleAtEnd] {
        let folder = tempfile::tempdir().unwrap();
        let [path, other, beside] = ["t.htrace", "other", "t.1.htrace"].map(|name| folder.path().join(name));
        let mut writer = writer(&path, naming);
        [begin(1), record()].iter().for_each(|piece| writer.write(piece).unwrap());
        fs::write(&other, "theirs").and_then(|()| fs::rename(&other, &path)).unwrap();
        write_file(&mut writer, 2);
        assert_eq!((fs::read_to_string(&path).unwrap(), checked_header(&beside).segments), ("theirs".into(), 4));
        assert!(matches!(writer.take_shortfall(), Some(Shortfall::NameTaken { written, .. }) if written == beside));
    }
}

#[test]
fn a_file_is_refused_to_a_second_writer_until_it_has_ended() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t");
    let second = || TraceWriter::create(Destination::anywhere(&path).unwrap(), Naming::Single);
    let mut first = writer(&path, Naming::Single);
    [begin(1), record()].iter().for_each(|piece| first.write(piece).unwrap());
    assert!(second().unwrap_err().to_string().contains("another capture is writing it"));
    write_file(&mut first, 2);
    second().unwrap();
}

#[test]
fn only_a_regular_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    std::os::unix::fs::symlink("elsewhere", at("link")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(at("socket")).unwrap();
    fs::create_dir(at("folder")).unwrap();
    for (name, fault) in
        [("link", "symbolic link"), ("socket", "regular file"), ("folder", "a folder"), ("new/", "a folder")]
    {
        let result = Destination::anywhere(&at(name)).and_then(|to| TraceWriter::create(to, Naming::Single));
        assert!(result.unwrap_err().to_string().contains(fault), "{name}");
    }
}
