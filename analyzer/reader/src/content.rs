//! Tells what a stream holds from its first bytes.

use std::io::BufRead;

use hiprofiler_encoding::decode_text;
use hiprofiler_htrace::MAGIC;

use crate::window::Window;

/// How far into a file the marks of a text trace are looked for.
const SNIFF_SIZE: usize = 64 << 10;
/// The same for a web page, since systrace puts its whole viewer before the data.
const PAGE_SNIFF_SIZE: usize = 16 << 20;
/// The same for the line after which `atrace -z` begins to compress.
const BANNER_SNIFF_SIZE: usize = 256;

pub enum Content {
    Htrace,
    Hiprof,
    Text,
    PerfData,
    Gzip,
    Zlib,
    Zip,
    /// trace-cmd's binary file.
    TraceDat,
    Unknown,
}

impl Content {
    /// Takes a banner off the front of compressed text.
    pub fn of(window: &mut Window<'_>) -> Self {
        match window.peek(MAGIC.len()) {
            start if start == MAGIC => Self::Htrace,
            start if start == hiprofiler_hiprof::MAGIC => Self::Hiprof,
            b"PERFILE2" => Self::PerfData,
            b"\x17\x08Dtraci" => Self::TraceDat,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'P', b'K', 3, 4, ..] => Self::Zip,
            start if is_zlib(start) => Self::Zlib,
            _ => {
                let start = window.peek(BANNER_SNIFF_SIZE);
                let is_banner = |&size: &usize| start[..size].ends_with(b"TRACE:\n") && is_zlib(&start[size..]);
                let Some(size) = (0..start.len()).find(is_banner) else { return Self::of_text(window) };
                window.consume(size);
                Self::Zlib
            }
        }
    }

    fn of_text(window: &mut Window<'_>) -> Self {
        let mut text = decode_text(window.peek(SNIFF_SIZE));
        if ["<html", "<HTML"].iter().any(|tag| text.contains(tag)) {
            text = decode_text(window.peek(PAGE_SNIFF_SIZE));
        }
        let is_trace = text.lines().any(|line| line.trim_start().starts_with("# tracer:") || looks_like_event(line));
        if is_trace { Self::Text } else { Self::Unknown }
    }
}

fn is_zlib(start: &[u8]) -> bool {
    matches!(start, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..])
}

/// Whether a line has a CPU and then a time, as each event of a text trace does: `[003]` or `3d..2`, and `12.345678:`
/// or `12345678us`.
pub fn looks_like_event(line: &str) -> bool {
    fn after_digits(word: &str) -> Option<&str> {
        Some(word.trim_start_matches(|letter: char| letter.is_ascii_digit())).filter(|rest| rest.len() < word.len())
    }
    let is_flags = |flags: &str| {
        (4..=6).contains(&flags.len()) && flags.bytes().all(|it| b".dDbnNlLphHsZz123456789".contains(&it))
    };
    let is_cpu = |word: &str| match word.strip_prefix('[') {
        Some(rest) => after_digits(rest) == Some("]"),
        None => after_digits(word).is_some_and(|flags| is_flags(flags) || flags.starts_with("-0x")),
    };
    let is_time = |word: &str| {
        let unit = after_digits(word).map(|rest| rest.strip_prefix('.').and_then(after_digits).unwrap_or(rest));
        unit.is_some_and(|unit| unit == ":" || unit.starts_with("us"))
    };
    let is_verbose = line.contains("ms (+") && line.contains("ms): ");
    is_verbose || line.split_whitespace().skip_while(|word| !is_cpu(word)).take(3).any(is_time)
}
