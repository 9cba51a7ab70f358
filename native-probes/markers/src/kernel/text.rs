//! A line of the kernel's `trace` file:
//!
//! ```text
//!            <...>-15012   (  15012) [001] ...1.  1871.186884: tracing_mark_write: B|15012|name
//! ```
//!
//! The process in brackets and the flags depend on options.

/// The thread's name is right-aligned in this many bytes, and may hold anything.
const NAME_COLUMNS: usize = 16;
const MARKER_SOURCE: &[u8] = b"tracing_mark_write";

#[derive(Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Event {
        time_ns: u64,
        tid: u32,
        marker: Option<&'a [u8]>,
    },
    /// The kernel's note that events are missing here.
    Gap,
    /// A heading, or a further line of the event before.
    Other,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a [u8]) -> Self {
        let is_gap = line.starts_with(b"CPU:") && line.ends_with(b"EVENTS]");
        Self::event(line).unwrap_or(if is_gap { Self::Gap } else { Self::Other })
    }

    fn event(line: &'a [u8]) -> Option<Self> {
        let (context, body) = split_at_colon(line.get(NAME_COLUMNS..)?.strip_prefix(b"-")?)?;
        let context = str::from_utf8(context).ok().filter(|context| context.contains('['))?;
        let (seconds, microseconds) = context.rsplit(' ').next()?.split_once('.')?;
        let time_us = seconds.parse::<u64>().ok()?.checked_mul(1_000_000)?.checked_add(microseconds.parse().ok()?)?;
        // Options may add an offset or an address to the function's name.
        let marker = split_at_colon(body).filter(|(source, _)| source.starts_with(MARKER_SOURCE)).map(|(_, text)| text);
        Some(Self::Event { time_ns: time_us.checked_mul(1000)?, tid: context.split(' ').next()?.parse().ok()?, marker })
    }
}

fn split_at_colon(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = bytes.windows(2).position(|pair| pair == b": ")?;
    Some((&bytes[..colon], &bytes[colon + 2..]))
}

#[test]
fn a_marker_is_found_whatever_the_options_and_the_threads_name() {
    for line in [
        "           <...>-15012   [001] ...1.  1871.186884: tracing_mark_write: B|1|a: b",
        "    a-1 [0] 1.0:-15012   (  15000) [001] ...1.  1871.186884: tracing_mark_write: B|1|a: b",
        "              sh-15012   (-------) [001]   1871.186884: tracing_mark_write+0x8/0x2c <0>: B|1|a: b",
    ] {
        let expected = Line::Event { time_ns: 1_871_186_884_000, tid: 15012, marker: Some(b"B|1|a: b") };
        assert_eq!(Line::parse(line.as_bytes()), expected, "{line}");
    }
    let other_event = b"          <idle>-0       [001] d..2.     2.000001: sched_wakeup: comm=tracing_mark_write: x";
    assert_eq!(Line::parse(other_event), Line::Event { time_ns: 2_000_001_000, tid: 0, marker: None });
    assert_eq!(Line::parse(b"CPU:1 [LOST 7 EVENTS]"), Line::Gap);
    assert_eq!(Line::parse(b"#           TASK-PID     CPU#  |||||  TIMESTAMP  FUNCTION"), Line::Other);
}
