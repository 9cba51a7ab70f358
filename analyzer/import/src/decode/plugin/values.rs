//! The values of a decoded message's fields, as text and as JSON.

use std::borrow::Cow;

use hiprofiler_reader::json::Decoded;
use prost_reflect::{DynamicMessage, FieldDescriptor, Value};

use crate::decode::message::{int_of, real_of};

/// The entries of a list, or else the one value.
pub fn each(value: &Value) -> &[Value] {
    value.as_list().unwrap_or(std::slice::from_ref(value))
}

/// `None` for a field that can tell absence from zero, and is absent.
pub fn value_of<'a>(message: &'a DynamicMessage, field: &FieldDescriptor) -> Option<Cow<'a, Value>> {
    (!field.supports_presence() || message.has_field(field)).then(|| message.get_field(field))
}

pub fn text_of<'a>(field: &FieldDescriptor, value: &'a Value) -> Cow<'a, str> {
    match value {
        Value::String(text) => text.into(),
        other => match json_of(field, other) {
            serde_json::Value::String(text) => text.into(),
            json => json.to_string().into(),
        },
    }
}

pub fn json_of(field: &FieldDescriptor, value: &Value) -> serde_json::Value {
    let of_message = |message: &DynamicMessage| serde_json::to_value(Decoded(message)).unwrap_or_default();
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => hex::encode(bytes).into(),
        Value::Bool(flag) => (*flag).into(),
        Value::U64(number) => (*number).into(),
        Value::F32(_) | Value::F64(_) => real_of(value).into(),
        Value::I32(_) | Value::I64(_) | Value::U32(_) => int_of(value).into(),
        &Value::EnumNumber(number) => {
            let known = field.kind().as_enum().and_then(|names| names.get_value(number));
            known.map_or(number.into(), |known| known.name().into())
        }
        Value::Message(message) => of_message(message),
        Value::List(list) => list.iter().map(|value| json_of(field, value)).collect(),
        Value::Map(_) => entries_of(field, value).iter().map(of_message).collect(),
    }
}

/// A map as the messages with `key` and `value` that it is on the wire, in the order of the keys.
pub fn entries_of(field: &FieldDescriptor, map: &Value) -> Vec<DynamicMessage> {
    let kind = field.kind();
    let (Some(descriptor), Some(map)) = (kind.as_message(), map.as_map()) else { return Vec::new() };
    let mut pairs: Vec<_> = map.iter().collect();
    pairs.sort_by_key(|(key, _)| *key);
    let entries = pairs.into_iter().filter_map(|(key, value)| {
        let mut entry = DynamicMessage::new(descriptor.clone());
        entry.try_set_field_by_number(1, key.clone().into()).ok()?;
        entry.try_set_field_by_number(2, value.clone()).ok()?;
        Some(entry)
    });
    entries.collect()
}
