//! Tells what a stream holds from its first bytes.

use std::io::BufRead;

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
    Text,
    PerfData,
    Gzip,
    Zlib,
    Zip,
    Unknown,
}

impl Content {
    /// Takes a banner off the front of compressed text.
    pub fn of(window: &mut Window<'_>) -> Self {
        match window.peek(MAGIC.len()) {
            start if start == MAGIC => Self::Htrace,
            b"PERFILE2" => Self::PerfData,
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
        // Without its zero bytes, UTF-16 and UTF-32 text is as good as ASCII here.
        let mut start = |size| {
            let bytes: Vec<u8> = window.peek(size).iter().copied().filter(|&byte| byte != 0).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let mut text = start(SNIFF_SIZE);
        if ["<html", "<HTML"].iter().any(|tag| text.contains(tag)) {
            text = start(PAGE_SNIFF_SIZE);
        }
        let is_trace = text.lines().any(|line| line.contains("# tracer:") || has_cpu_and_time(line));
        if is_trace { Self::Text } else { Self::Unknown }
    }
}

fn is_zlib(start: &[u8]) -> bool {
    matches!(start, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..])
}

/// Whether a line has `[003]` and then `12.345678:`, as each event of a text trace does.
fn has_cpu_and_time(line: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_cpu = |word: &str| word.strip_prefix('[').and_then(|word| word.strip_suffix(']')).is_some_and(is_number);
    let is_time = |word: &str| {
        let parts = word.strip_suffix(':').and_then(|word| word.split_once('.'));
        parts.is_some_and(|(seconds, fraction)| is_number(seconds) && is_number(fraction))
    };
    line.split_whitespace().skip_while(|word| !is_cpu(word)).take(3).any(is_time)
}
