//! Checks a syntax tree against a schema and encodes it.
//!
//! The bytes depend only on the values: fields are in number order, map entries in key order, and a default is left
//! out where the schema cannot tell it from an absent field. SmartPerf's reader relies on the last of these.

mod names;
mod scalar;
mod wire;

use std::collections::BTreeMap;

use prost_reflect::{Kind, MessageDescriptor};

use self::names::Target;
use self::wire::{Encoded, Slot};
use crate::diagnostic::{Fault, Span, quoted};
use crate::syntax::{Field, Form, Value};

pub(crate) use self::names::is_plugin_name;

const ANY: &str = "google.protobuf.Any";

pub(crate) struct Binder<'a> {
    text: &'a str,
    /// The blocks that enclose the current field, outermost first.
    enclosing: Vec<MessageDescriptor>,
    pub warnings: Vec<Fault>,
}

impl<'a> Binder<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, enclosing: Vec::new(), warnings: Vec::new() }
    }

    /// Encodes the `fields` of the block at `span`, which stands inside a block of the type `outer`.
    pub fn message_inside(
        &mut self,
        outer: &MessageDescriptor,
        fields: &[Field],
        message: &MessageDescriptor,
        span: &Span,
    ) -> Result<Vec<u8>, Fault> {
        self.enclosing.push(outer.clone());
        let bytes = self.message(fields, message, span);
        self.enclosing.pop();
        bytes
    }

    /// Encodes the `fields` of the block at `span`.
    pub fn message(&mut self, fields: &[Field], message: &MessageDescriptor, span: &Span) -> Result<Vec<u8>, Fault> {
        let mut slots = BTreeMap::new();
        for field in fields {
            if message.full_name() == ANY && field.name.contains('/') {
                for part in self.expand_any(field, message)? {
                    self.field(&part, message, &mut slots)?;
                }
            } else {
                self.field(field, message, &mut slots)?;
            }
        }
        if let Some(missing) =
            message.fields().find(|field| field.is_required() && !slots.contains_key(&field.number()))
        {
            return Err(Fault::new(span, format!("the required field `{}` is missing", missing.name())));
        }
        let mut bytes = Vec::new();
        slots.into_values().for_each(|slot| slot.encode(&mut bytes));
        Ok(bytes)
    }

    fn field(
        &mut self,
        field: &Field,
        message: &MessageDescriptor,
        slots: &mut BTreeMap<u32, Slot>,
    ) -> Result<(), Fault> {
        let Some(target) = Target::find(message, &field.name) else {
            if !message.reserved_names().any(|reserved| reserved == field.name) {
                let warning = names::unknown_field(&field.name, message, self.enclosing.last());
                self.warnings.push(Fault::new(&field.name_span, warning));
            }
            return Ok(());
        };
        if !target.is_repeated {
            self.check_single(field, &target, slots)?;
            slots.remove(&target.number);
        }
        let values = field.values.iter().map(|value| self.value(field, value, &target.kind, message));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let slot = slots.entry(target.number).or_insert_with(|| Slot::new(target, field.name_span.clone()));
        slot.values.extend(values);
        Ok(())
    }

    /// Like protobuf's own parser, this lets a field be set again while it holds an unencoded default.
    fn check_single(&self, field: &Field, target: &Target, slots: &BTreeMap<u32, Slot>) -> Result<(), Fault> {
        let name = quoted(&field.name);
        if field.is_list {
            return Err(Fault::new(&field.name_span, format!("{name} takes one value, not a list")));
        }
        let mut rivals = target.exclusive_with.iter().filter_map(|number| slots.get(number));
        let Some(earlier) = rivals.find(|slot| !slot.is_left_out()) else { return Ok(()) };
        let line = self.text[..earlier.name_span.start].matches('\n').count() + 1;
        let message = if earlier.target.number == target.number {
            format!("{name} is already set on line {line}, and takes one value; remove one of the two")
        } else {
            let other = quoted(&self.text[earlier.name_span.clone()]);
            format!("{name} cannot be set together with {other} on line {line}; remove one of the two")
        };
        Err(Fault::new(&field.name_span, message))
    }

    fn value(
        &mut self,
        field: &Field,
        value: &Value,
        kind: &Kind,
        outer: &MessageDescriptor,
    ) -> Result<Encoded, Fault> {
        if let (Kind::Message(message), Form::Block(fields)) = (kind, &value.form) {
            return self.message_inside(outer, fields, message, &field.name_span).map(Encoded::Bytes);
        }
        let written = &self.text[value.span.clone()];
        let encoded = scalar::encode(&value.form, kind)
            .ok_or_else(|| Fault::new(&value.span, scalar::mismatch(&field.name, written, &value.form, kind)))?;
        if let (Kind::Enum(values), Encoded::Varint(number)) = (kind, &encoded)
            && values.get_value(*number as i32).is_none()
        {
            let warning = format!("{} is not a known value of {}", quoted(written), quoted(&field.name));
            self.warnings.push(Fault::new(&value.span, warning));
        }
        Ok(encoded)
    }

    /// Turns `[domain/package.Message] { ... }` into the two fields that an `Any` has.
    fn expand_any(&mut self, field: &Field, any: &MessageDescriptor) -> Result<[Field; 2], Fault> {
        let span = &field.name_span;
        let url = field.name.trim_matches(['[', ']']);
        let type_name = url.rsplit('/').next().unwrap_or_default();
        let message = any.parent_pool().get_message_by_name(type_name);
        let message = message.ok_or_else(|| Fault::new(span, format!("the schema has no {}", quoted(type_name))))?;
        let ([Value { form: Form::Block(fields), .. }], false) = (field.values.as_slice(), field.is_list) else {
            return Err(Fault::new(span, format!("{} takes one block in braces", quoted(&field.name))));
        };
        let part = |name: &str, bytes| Field {
            name: name.to_owned(),
            name_span: span.clone(),
            values: vec![Value { form: Form::String(bytes), span: span.clone() }],
            is_list: false,
        };
        Ok([part("type_url", url.into()), part("value", self.message_inside(any, fields, &message, span)?)])
    }
}
