//! Numbers and strings.

use hiprofiler_encoding::NO_BREAK_SPACE;

use super::Form;
use super::cursor::{Cursor, is_word};
use super::hints::is_curly_quote;
use crate::diagnostic::{Fault, quoted};

/// Reads the number at the cursor, whose sign has been read.
pub(super) fn number(cursor: &mut Cursor<'_>, negative: bool) -> Result<Form, Fault> {
    let start = cursor.at;
    let in_number = |character| is_word(character) || character == '.';
    if cursor.take_while(in_number).ends_with(['e', 'E']) && cursor.rest().starts_with(['+', '-']) {
        cursor.advance();
        cursor.take_while(in_number);
    }
    let text = &cursor.text[start..cursor.at];
    classify(text, negative).ok_or_else(|| {
        let remedy = match text.as_bytes() {
            [b'0', b'0'..=b'9', ..] => "a leading 0 makes it octal, so remove that",
            _ => "write it without a unit or separators, or put quotes around it if it is text",
        };
        Fault::new(&(start..cursor.at), format!("{} is not a number; {remedy}", quoted(text)))
    })
}

fn classify(text: &str, negative: bool) -> Option<Form> {
    let integer = |digits: &str, radix| {
        let is_valid = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
        is_valid.then(|| Form::Integer { negative, digits: digits.to_owned(), radix })
    };
    match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => integer(&text[2..], 16),
        [b'0', b'0'..=b'9', ..] => integer(&text[1..], 8),
        _ => integer(text, 10).or_else(|| {
            let digits = text.strip_suffix(['f', 'F']).unwrap_or(text);
            digits.parse::<f64>().is_ok().then(|| Form::Float { negative, digits: digits.to_owned() })
        }),
    }
}

/// Appends the string whose opening quote is at the cursor.
pub(super) fn string(cursor: &mut Cursor<'_>, restore_spaces: bool, bytes: &mut Vec<u8>) -> Result<(), Fault> {
    let start = cursor.at;
    let quote = cursor.advance();
    loop {
        match cursor.advance() {
            None | Some('\n') => {
                let remedy = match cursor.text[start..cursor.at].contains(is_curly_quote) {
                    true => "retype the curly quote as a straight one",
                    false => "add the closing quote",
                };
                let message = format!("this string is not closed on its line; {remedy}");
                return Err(Fault::new(&(start..cursor.at), message));
            }
            next if next == quote => return Ok(()),
            Some('\\') => {
                let backslash = cursor.at - 1;
                escape(cursor, bytes).ok_or_else(|| {
                    let span = backslash..cursor.at;
                    let escape = quoted(cursor.text[span.clone()].trim_end());
                    Fault::new(&span, format!(r"{escape} is not a valid escape; write a backslash as `\\`"))
                })?;
            }
            Some(NO_BREAK_SPACE) if restore_spaces => bytes.push(b' '),
            Some(character) => push_utf8(character, bytes),
        }
    }
}

fn escape(cursor: &mut Cursor<'_>, bytes: &mut Vec<u8>) -> Option<()> {
    if let Some(octal) = digits(cursor, 8, 1, 3) {
        bytes.push(octal.try_into().ok()?);
        return Some(());
    }
    match cursor.advance()? {
        'a' => bytes.push(0x07),
        'b' => bytes.push(0x08),
        'f' => bytes.push(0x0c),
        'n' => bytes.push(b'\n'),
        'r' => bytes.push(b'\r'),
        't' => bytes.push(b'\t'),
        'v' => bytes.push(0x0b),
        same @ ('?' | '\\' | '\'' | '"') => push_utf8(same, bytes),
        'x' | 'X' => bytes.push(digits(cursor, 16, 1, 2)?.try_into().ok()?),
        'u' => push_utf8(utf16_escape(cursor)?, bytes),
        'U' => push_utf8(char::from_u32(digits(cursor, 16, 8, 8)?)?, bytes),
        _ => return None,
    }
    Some(())
}

/// What follows `\u`: a character, or the first half of a surrogate pair as JSON tools write it.
fn utf16_escape(cursor: &mut Cursor<'_>) -> Option<char> {
    let first = digits(cursor, 16, 4, 4)?;
    char::from_u32(first).or_else(|| {
        cursor.rest().strip_prefix(r"\u")?;
        cursor.at += 2;
        let pair = [first.try_into().ok()?, digits(cursor, 16, 4, 4)?.try_into().ok()?];
        char::decode_utf16(pair).next()?.ok()
    })
}

fn digits(cursor: &mut Cursor<'_>, radix: u32, fewest: usize, most: usize) -> Option<u32> {
    let rest = cursor.rest();
    let count = rest.chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
    cursor.at += count;
    u32::from_str_radix(&rest[..count], radix).ok().filter(|_| count >= fewest)
}

fn push_utf8(character: char, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}
