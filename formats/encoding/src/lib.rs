//! Turns the bytes that an editor saved into text.

use encoding_rs::UTF_8;

/// What a web page puts in place of a space that it wants kept.
pub const NO_BREAK_SPACE: char = '\u{a0}';
const DOS_END_OF_FILE: char = '\x1a';

/// Decodes a text file: UTF-8, or UTF-16 after a byte order mark.
///
/// Every kind of line end becomes `\n`. Bytes in any other encoding become U+FFFD, so they do no harm in a comment.
///
/// ```
/// assert_eq!(hiprofiler_encoding::decode_text(b"\xff\xfea\0\r\0\n\0"), "a\n");
/// assert_eq!(hiprofiler_encoding::decode_text(b"\xef\xbb\xbfa # caf\xe9"), "a # caf\u{fffd}");
/// ```
pub fn decode_text(bytes: &[u8]) -> String {
    let (text, ..) = UTF_8.decode(bytes);
    text.trim_end_matches([DOS_END_OF_FILE, '\0']).replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}
