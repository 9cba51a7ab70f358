//! Words syntax errors, naming the likely cause where the text betrays one.

use std::char::REPLACEMENT_CHARACTER;

use super::cursor::{Cursor, is_word, starts_word};
use crate::diagnostic::{Fault, Span, quoted};

/// The distance from a full-width form, which Chinese and Japanese input methods type, to its ASCII character.
const FULL_WIDTH_OFFSET: u32 = 0xfee0;

pub(super) fn is_curly_quote(character: char) -> bool {
    matches!(character, '\u{2018}'..='\u{201f}' | '«' | '»' | '「' | '」')
}

/// The token at the cursor is not the `expected` one.
pub(super) fn unexpected(cursor: &Cursor<'_>, expected: &str) -> Fault {
    let span = cursor.token_span();
    if span.is_empty() {
        let end = cursor.text.trim_end().len();
        return Fault::new(&(end..end), format!("expected {expected}, but the config ends here"));
    }
    let found = quoted(&cursor.text[span.clone()]);
    let remedy = remedy(cursor.rest()).map(|remedy| format!("; {remedy}")).unwrap_or_default();
    Fault::new(&span, format!("expected {expected}, found {found}{remedy}"))
}

fn remedy(rest: &str) -> Option<String> {
    let remedy = match rest.chars().next()? {
        quote if is_curly_quote(quote) => "retype this curly quote as a straight one (\")",
        wide @ '\u{ff01}'..='\u{ff5e}' => {
            let ascii = char::from_u32(u32::from(wide) - FULL_WIDTH_OFFSET)?;
            return Some(format!("retype this full-width character as `{ascii}`"));
        }
        '\u{2010}'..='\u{2015}' | '\u{2212}' => "retype this dash as `-`",
        REPLACEMENT_CHARACTER => "this is in an unknown encoding, so save the file as UTF-8",
        '=' => "write `name: value`",
        '/' if rest.starts_with("//") || rest.starts_with("/*") => "a comment starts with `#`",
        '/' => "put quotes around a path",
        '&' if ["&quot;", "&nbsp;", "&#"].iter().any(|entity| rest.starts_with(entity)) => {
            "this is HTML source, so copy the text as the browser shows it"
        }
        '$' => "no shell has replaced this variable, so write its value",
        _ => return None,
    };
    Some(remedy.to_owned())
}

/// A name is followed by neither a colon nor a block.
pub(super) fn missing_colon(cursor: &Cursor<'_>, name: &str, name_span: &Span) -> Fault {
    let expected = format!("`:` or `{{` after {}", quoted(name));
    if cursor.peek().is_none() || cursor.text[name_span.end..cursor.at].contains('\n') {
        return Fault::new(name_span, format!("expected {expected}"));
    }
    unexpected(cursor, &expected)
}

/// The word from `start` to the cursor cannot be the value of the field `name`, judging by what follows it.
pub(super) fn not_a_value(cursor: &Cursor<'_>, start: usize, name: &str, name_span: &Span) -> Option<Fault> {
    let rest = cursor.rest();
    if rest.starts_with(['-', '.', '/']) && !rest.starts_with("//") {
        let span = start..cursor.at + rest.find(char::is_whitespace).unwrap_or(rest.len());
        return Some(Fault::new(&span, format!("put quotes around {}", quoted(&cursor.text[span.clone()]))));
    }
    let is_next_name = rest.trim_start_matches([' ', '\t']).starts_with([':', '{']);
    is_next_name.then(|| Fault::new(name_span, format!("{} has no value", quoted(name))))
}

/// Replaces a syntax error that arose because the text, or the line, is no config at all.
pub(super) fn foreign_text(text: &str, fault: Fault) -> Fault {
    let start = text[..fault.span.start].rfind('\n').map_or(0, |line_end| line_end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let is_first = text[..start].trim().is_empty();
    let is_last = text[start + line.len()..].trim().is_empty();
    let words = line.trim();

    let message = if text.contains('\0') {
        "this is a binary file, or text in an unknown encoding; a config is UTF-8 text, such as `plugin_configs { plugin_name: \"cpu-plugin\" }`"
    } else if words.contains("hiprofiler_cmd") || words.contains("<<") || words.starts_with("hdc ") {
        "this is part of a shell command; keep only the lines between `<<CONFIG` and `CONFIG`"
    } else if is_last && is_here_document_end(words) {
        "this line ends a shell's here-document and is not part of the config; remove it \
         (in a script, it must stand alone at the start of its line)"
    } else if words.starts_with("```") {
        "this line is a Markdown code fence; remove it"
    } else if is_first && words.starts_with('{') {
        "a config is in the protobuf text format, not JSON: no braces around the whole, and no quotes around names"
    } else {
        return fault;
    };
    Fault::new(&(start..start + line.len()), message)
}

fn is_here_document_end(line: &str) -> bool {
    let word = line.trim_end_matches(['"', '\'']);
    word.starts_with(starts_word) && word.chars().all(|letter| is_word(letter) && !letter.is_ascii_lowercase())
}
