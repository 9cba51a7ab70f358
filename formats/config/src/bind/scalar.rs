//! Which written values each type of field takes.

use std::ops::{Neg, RangeInclusive};
use std::str::FromStr;

use prost_reflect::{EnumDescriptor, Kind, Syntax};

use super::names::{Nearest, nearest};
use super::wire::Encoded;
use crate::diagnostic::quoted;
use crate::syntax::Form;

/// A message lists the values of an enum that has no more than this.
const MAX_LISTED_VALUES: usize = 12;

/// `None` if a field of this kind cannot hold the value.
pub(super) fn encode(form: &Form, kind: &Kind) -> Option<Encoded> {
    // Casts of a checked integer keep its two's complement, as the wire format wants.
    let checked = || integer(form, &integer_range(kind)?);
    Some(match (kind, form) {
        (Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64, _) => Encoded::Varint(checked()? as u64),
        (Kind::Sint32 | Kind::Sint64, _) => Encoded::Varint(checked().map(|n| (n << 1) ^ (n >> 127))? as u64),
        (Kind::Fixed32 | Kind::Sfixed32, _) => Encoded::Fixed32(checked()? as u32),
        (Kind::Fixed64 | Kind::Sfixed64, _) => Encoded::Fixed64(checked()? as u64),
        (Kind::Float, _) => Encoded::Fixed32(float::<f32>(form)?.to_bits()),
        (Kind::Double, _) => Encoded::Fixed64(float::<f64>(form)?.to_bits()),
        (Kind::Bool, _) => Encoded::Varint(boolean(form)?.into()),
        (Kind::Enum(values), _) => Encoded::Varint(i64::from(enum_number(form, values)?) as u64),
        (Kind::String, Form::String(bytes)) => Encoded::Bytes(str::from_utf8(bytes).ok()?.into()),
        (Kind::Bytes, Form::String(bytes)) => Encoded::Bytes(bytes.clone()),
        (Kind::String | Kind::Bytes | Kind::Message(_), _) => return None,
    })
}

fn integer_range(kind: &Kind) -> Option<RangeInclusive<i128>> {
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Some(i32::MIN.into()..=i32::MAX.into()),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Some(i64::MIN.into()..=i64::MAX.into()),
        Kind::Uint32 | Kind::Fixed32 => Some(0..=u32::MAX.into()),
        Kind::Uint64 | Kind::Fixed64 => Some(0..=u64::MAX.into()),
        _ => None,
    }
}

fn integer(form: &Form, range: &RangeInclusive<i128>) -> Option<i128> {
    let Form::Integer { negative, digits, radix } = form else { return None };
    let magnitude = i128::from_str_radix(digits, *radix).ok()?;
    let value = if *negative { -magnitude } else { magnitude };
    let is_signed = *range.start() < 0;
    (range.contains(&value) && (is_signed || !negative)).then_some(value)
}

/// Rust and the text format know the same words: `inf`, `infinity` and `nan`, in any case.
fn float<F: FromStr + Neg<Output = F>>(form: &Form) -> Option<F> {
    let (Form::Float { negative, digits }
    | Form::Integer { negative, digits, radix: 10 }
    | Form::Word { negative, word: digits }) = form
    else {
        return None;
    };
    digits.parse().ok().map(|magnitude: F| if *negative { -magnitude } else { magnitude })
}

fn boolean(form: &Form) -> Option<bool> {
    match form {
        Form::Word { negative: false, word } => match word.as_str() {
            "true" | "True" | "t" => Some(true),
            "false" | "False" | "f" => Some(false),
            _ => None,
        },
        _ => integer(form, &(0..=1)).map(|bit| bit == 1),
    }
}

fn enum_number(form: &Form, values: &EnumDescriptor) -> Option<i32> {
    if let Form::Word { negative: false, word } = form {
        return values.get_value_by_name(word).map(|value| value.number());
    }
    let number = integer(form, &integer_range(&Kind::Int32)?)?.try_into().ok()?;
    let is_open = values.parent_file().syntax() == Syntax::Proto3;
    (is_open || values.get_value(number).is_some()).then_some(number)
}

/// The error for a value that [`encode`] refused.
pub(super) fn mismatch(field: &str, written: &str, form: &Form, kind: &Kind) -> String {
    let field = quoted(field);
    let wanted = match (kind, integer_range(kind)) {
        (_, Some(range)) => format!("a whole number from {} to {}", range.start(), range.end()),
        (Kind::Float | Kind::Double, _) => "a decimal number".to_owned(),
        (Kind::Bool, _) => "`true` or `false`".to_owned(),
        (Kind::Enum(values), _) => enum_choices(values),
        (Kind::Message(_), _) => "a block in braces".to_owned(),
        _ if matches!(form, Form::String(_)) => return format!("the escapes in {field} do not spell UTF-8 text"),
        _ => "a string in quotes".to_owned(),
    };
    let found = if matches!(form, Form::Block(_)) { "a block".to_owned() } else { quoted(written) };
    let remedy = match (kind, form) {
        (Kind::Enum(values), Form::Word { .. } | Form::String(_)) => {
            let written = written.trim_matches(['"', '\'']);
            match nearest(written, &value_names(values)) {
                Some(Nearest { name, .. }) if name == written => "; remove the quotes".to_owned(),
                Some(Nearest { name, is_close: true }) => format!("; did you mean `{name}`?"),
                Some(Nearest { name, is_close: false }) => format!("; the nearest name is `{name}`"),
                None => String::new(),
            }
        }
        (Kind::Message(_), _) => String::new(),
        (_, Form::String(_)) => "; write it without quotes".to_owned(),
        _ => String::new(),
    };
    format!("{field} takes {wanted}, not {found}{remedy}")
}

fn enum_choices(values: &EnumDescriptor) -> String {
    match value_names(values) {
        names if names.len() <= MAX_LISTED_VALUES => format!("one of {}", names.join(", ")),
        _ => format!("a value of {}", values.name()),
    }
}

fn value_names(values: &EnumDescriptor) -> Vec<String> {
    values.values().map(|value| value.name().to_owned()).collect()
}
