//! What wraps the records of an `.htrace` file: compression, section headers and frames.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use hiprofiler_htrace::{Envelope, Frames, Header};
use zip::write::SimpleFileOptions;

use super::{text_trace, with_path};
use crate::{Target, assert_safe_to_print};

/// `info` and `dump` take or refuse a file alike, print valid JSON, and say nothing that is unsafe for a terminal.
pub const TARGET: Target = Target { check, seeds };

pub(super) fn check(bytes: &[u8]) {
    for envelope in Frames::new(bytes).filter_map(Envelope::parse) {
        assert_eq!(Frames::new(&envelope.to_frame()).next().and_then(Envelope::parse).unwrap().data, envelope.data);
    }
    with_path(bytes, |path| {
        let (text, lines, warn) = (&mut Vec::new(), &mut Vec::new(), &mut |text: &str| assert_safe_to_print(text));
        let outcomes = [hiprofiler_reader::info(path, false, text, warn), hiprofiler_reader::dump(path, lines, warn)];
        assert_eq!(outcomes[0].is_ok(), outcomes[1].is_ok(), "{outcomes:?}");
        outcomes.iter().filter_map(|it| it.as_ref().err()).for_each(|it| assert_safe_to_print(format_args!("{it:#}")));
        assert_safe_to_print(str::from_utf8(text).unwrap());
        for line in str::from_utf8(lines).unwrap().lines() {
            assert_safe_to_print(line);
            assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["name"].is_string());
        }
    });
}

fn seeds() -> Vec<Vec<u8>> {
    let records = Envelope { name: "cpu-plugin", data: b"\x18\x07", ..Envelope::default() }.to_frame().repeat(3);
    let header = Header { payload_size: records.len() as u64, ..Header::default() };
    let file = [&header.to_bytes()[..], &records].concat();

    // Stored, so that a changed byte is a changed byte of the trace.
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(&file).unwrap();
    let mut atrace = ZlibEncoder::new(b"TRACE:\n".to_vec(), Compression::default());
    atrace.write_all(&text_trace::KERNEL_TEXT.as_bytes()[..300]).unwrap();
    let (mut zip, gzip) = (zip::ZipWriter::new(Cursor::new(Vec::new())), gzip.finish().unwrap());
    for (name, content) in [("a_20260101_000000_1.htrace", &file), ("a_20260101_000000_3.htrace.gz", &gzip)] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    vec![file.repeat(2), records, gzip, atrace.finish().unwrap(), zip.finish().unwrap().into_inner()]
}
