//! One record of /dev/kmsg, in the form of the kernel's Documentation/ABI/testing/dev-kmsg:
//! `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS[,caller=T123];TEXT`, then a line ` KEY=VALUE` for each property.

use crate::Line;

pub(crate) struct Record {
    pub sequence: u64,
    /// Its `time_ns` is still on the log's own clock.
    pub line: Line,
}

pub(crate) fn parse(record: &[u8]) -> Option<Record> {
    let record = String::from_utf8_lossy(record);
    let (heading, body) = record.split_once(';')?;
    let mut fields = heading.split(',');
    let mut number = || fields.next()?.parse::<u64>().ok();
    let (priority, sequence, time_us) = (number()?, number()?, number()?);
    let mut lines = body.split('\n');
    let line = Line {
        time_ns: time_us.saturating_mul(1000),
        level: (priority & 7) as u8,
        facility: (priority >> 3) as u8,
        thread: fields.find_map(|field| field.strip_prefix("caller=T")?.parse().ok()),
        text: unescape(lines.next()?),
        subsystem: lines.find_map(|line| line.strip_prefix(" SUBSYSTEM=")).map(unescape).unwrap_or_default(),
        lost_before: 0,
    };
    Some(Record { sequence, line })
}

/// The kernel writes a backslash, and every byte outside printable ASCII, as `\xNN`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].iter().chain(rest.as_bytes())),
            None => bytes.extend(b"\\x".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn a_record_gives_its_fields_and_its_text_as_it_was_written() {
    let record =
        b"30,339,5140900,-,caller=T12;a;b caf\\xc3\\xa9\\x0a\\x5cx41\\xff\\x\n DEVICE=b8:0\n SUBSYSTEM=block\n";
    let Record { sequence, line } = parse(record).unwrap();
    assert_eq!((sequence, line.time_ns, line.level, line.facility, line.thread), (339, 5_140_900_000, 6, 3, Some(12)));
    assert_eq!((&*line.text, &*line.subsystem), ("a;b café\n\\x41\u{fffd}\\x", "block"));
    assert_eq!(parse(b"3,1,2,-,caller=C1;in an interrupt\n").unwrap().line.thread, None);
}
