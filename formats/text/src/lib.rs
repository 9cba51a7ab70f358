//! Makes untrusted text safe to show, and words what messages share.

mod near;

use std::borrow::Cow;

pub use near::{none_called, suggestion};

/// Escapes what a terminal would act on: control characters, line breaks, and marks that reorder text.
///
/// ```
/// assert_eq!(hiprofiler_text::for_terminal("a\x1b[2J\n"), r"a\u{1b}[2J\n");
/// assert_eq!(hiprofiler_text::for_terminal("渲染 \u{202e}x"), r"渲染 \u{202e}x");
/// ```
pub fn for_terminal(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_active) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_active(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

/// Whether a terminal would do something with this character other than draw it.
pub fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Cuts `text` to at most `max_bytes`, between characters.
///
/// ```
/// assert_eq!(hiprofiler_text::truncated("añb", 2), "a");
/// ```
pub fn truncated(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Whether `text` is `pattern`, in which `*` stands for any run of characters.
///
/// ```
/// assert!(hiprofiler_text::matches("*Command", "keysCommand") && !hiprofiler_text::matches("key?", "keys"));
/// ```
pub fn matches(pattern: &str, text: &str) -> bool {
    pattern == text || (pattern.contains('*') && wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(text))
}

/// A size as people read it.
///
/// ```
/// assert_eq!(hiprofiler_text::size(1023), "1023 B");
/// assert_eq!(hiprofiler_text::size(3 << 19), "1.5 MiB");
/// ```
pub fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}
