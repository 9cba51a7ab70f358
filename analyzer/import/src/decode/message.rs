//! Reads decoded messages by their fields' names. A field that is absent, or that the schema lacks, is zero or empty.

use std::borrow::Cow;

use prost_reflect::{DynamicMessage, Value};

pub trait ByName {
    fn int(&self, name: &str) -> i64;
    fn real(&self, name: &str) -> f64;
    fn text(&self, name: &str) -> &str;
    fn child(&self, name: &str) -> Option<&DynamicMessage>;
    fn children(&self, name: &str) -> impl Iterator<Item = &DynamicMessage>;
}

impl ByName for DynamicMessage {
    fn int(&self, name: &str) -> i64 {
        present(self, name).and_then(int_of).unwrap_or(0)
    }

    fn real(&self, name: &str) -> f64 {
        present(self, name).and_then(real_of).unwrap_or(0.0)
    }

    fn text(&self, name: &str) -> &str {
        present(self, name).and_then(Value::as_str).unwrap_or("")
    }

    fn child(&self, name: &str) -> Option<&DynamicMessage> {
        present(self, name)?.as_message()
    }

    fn children(&self, name: &str) -> impl Iterator<Item = &DynamicMessage> {
        present(self, name).and_then(Value::as_list).unwrap_or(&[]).iter().filter_map(Value::as_message)
    }
}

fn present<'a>(message: &'a DynamicMessage, name: &str) -> Option<&'a Value> {
    match message.get_field_by_name(name)? {
        Cow::Borrowed(value) => Some(value),
        Cow::Owned(_default) => None,
    }
}

/// An integer, a bool or an enum as a word. Unsigned numbers keep their bits.
pub fn int_of(value: &Value) -> Option<i64> {
    match *value {
        Value::Bool(flag) => Some(flag.into()),
        Value::I32(number) | Value::EnumNumber(number) => Some(number.into()),
        Value::I64(number) => Some(number),
        Value::U32(number) => Some(number.into()),
        Value::U64(number) => Some(number.cast_signed()),
        _ => None,
    }
}

pub fn real_of(value: &Value) -> Option<f64> {
    match *value {
        // Through its shortest decimal, so that 0.1 does not become 0.10000000149.
        Value::F32(number) => number.to_string().parse().ok(),
        Value::F64(number) => Some(number),
        Value::U64(number) => Some(number as f64),
        _ => int_of(value).map(|number| number as f64),
    }
}
