//! Turns the bytes that an editor saved into text.

use std::char::REPLACEMENT_CHARACTER;

/// What a web page puts in place of a space that it wants kept.
pub const NO_BREAK_SPACE: char = '\u{a0}';
const BYTE_ORDER_MARK: char = '\u{feff}';
const DOS_END_OF_FILE: char = '\x1a';

/// Decodes a text file as editors save it: UTF-8, UTF-16 or UTF-32, with or without a byte order mark.
///
/// Every kind of line end becomes `\n`. Bytes in any other encoding become U+FFFD, so they do no harm in a comment.
///
/// ```
/// assert_eq!(hiprofiler_encoding::decode_text(b"\xff\xfea\0\r\0\n\0"), "a\n");
/// assert_eq!(hiprofiler_encoding::decode_text(b"\xef\xbb\xbfa # caf\xe9"), "a # caf\u{fffd}");
/// ```
pub fn decode_text(bytes: &[u8]) -> String {
    let text = match Encoding::of(bytes) {
        Encoding::Utf8 => from_utf8(bytes),
        Encoding::Utf16(unit) => from_utf16(bytes, unit),
        Encoding::Utf32(unit) => from_utf32(bytes, unit),
    };
    let text = text.trim_start_matches(BYTE_ORDER_MARK).trim_end_matches([DOS_END_OF_FILE, '\0']);
    text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}

/// Whether every U+FFFD in the decoded text was in the file too.
pub fn decodes_exactly(bytes: &[u8]) -> bool {
    matches!(Encoding::of(bytes), Encoding::Utf8) && str::from_utf8(bytes).is_ok()
}

enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
    Utf32(fn([u8; 4]) -> u32),
}

impl Encoding {
    /// Without a mark, the zero bytes of the first character tell: in the files that we read it is ASCII.
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xff, 0xfe, 0, 0, ..] | [1..=255, 0, 0, 0, ..] => Self::Utf32(u32::from_le_bytes),
            [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=255, ..] => Self::Utf32(u32::from_be_bytes),
            [0xff, 0xfe, ..] | [1..=255, 0, ..] => Self::Utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=255, ..] => Self::Utf16(u16::from_be_bytes),
            _ => Self::Utf8,
        }
    }
}

fn from_utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        match chunk.invalid() {
            [] => {}
            // Text from a web page, saved in one of the Windows or ISO 8859 code pages.
            [0xa0] => text.push(NO_BREAK_SPACE),
            _ => text.push(REPLACEMENT_CHARACTER),
        }
    }
    text
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (units, rest) = bytes.as_chunks();
    let characters = char::decode_utf16(units.iter().copied().map(unit));
    characters.map(|character| character.unwrap_or(REPLACEMENT_CHARACTER)).chain(cut_unit(rest)).collect()
}

fn from_utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> String {
    let (units, rest) = bytes.as_chunks();
    let characters = units.iter().copied().map(unit).map(char::from_u32);
    characters.map(|character| character.unwrap_or(REPLACEMENT_CHARACTER)).chain(cut_unit(rest)).collect()
}

/// What is left over after the last whole unit. A shell or a pipe often appends a one-byte line end.
fn cut_unit(rest: &[u8]) -> Option<char> {
    (!rest.trim_ascii().is_empty()).then_some(REPLACEMENT_CHARACTER)
}
