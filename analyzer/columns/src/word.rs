//! How values become cells.

use serde::{Deserialize, Serialize};

/// One cell. Its column's [`Type`] says what it means. Zero is 0, 0.0 or the empty text.
pub type Word = i64;

/// No value. As a real it is a NaN, and as an integer it is no round number, mask or address that a trace would hold.
pub const NULL: Word = 0xfff7_a5c3_9e1b_6d46_u64.cast_signed();

/// A cell that [`TableWriter::set`](crate::TableWriter::set) may fill in later. It reads as [`NULL`] if it never is.
pub const PENDING: Word = NULL + 1;

/// What the cells of a column are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    /// The number itself.
    Int,
    /// Made by [`real`].
    Real,
    /// Made by [`Writer::text`](crate::Writer::text). Equal words are equal texts, but not the other way round.
    Text,
    /// Made by [`mixed_int`] or [`mixed_text`].
    Mixed,
}

/// A cell that has been read.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "SQL's types")]
pub enum Value<'a> {
    Null,
    Int(i64),
    Real(f64),
    Text(&'a str),
}

/// The word of a real number. NaN is [`NULL`], as it is in SQLite.
pub fn real(value: f64) -> Word {
    if value.is_nan() { NULL } else { value.to_bits().cast_signed() }
}

/// The word of an integer in a [`Type::Mixed`] column, if it fits in 63 bits.
pub fn mixed_int(value: i64) -> Option<Word> {
    value.checked_mul(2)
}

/// The word of a text in a [`Type::Mixed`] column.
pub fn mixed_text(text: Word) -> Word {
    text << 1 | 1
}

/// Reduces a word that is not [`NULL`] to one of a type other than [`Type::Mixed`].
pub fn unmix(kind: Type, word: Word) -> (Type, Word) {
    match kind {
        Type::Mixed if word & 1 == 0 => (Type::Int, word >> 1),
        Type::Mixed => (Type::Text, word >> 1),
        _ => (kind, word),
    }
}

pub(crate) fn is_absent(word: Word) -> bool {
    word & !1 == NULL
}
