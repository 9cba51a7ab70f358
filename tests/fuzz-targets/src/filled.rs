//! Messages with every field set, so that a field that is added to a schema is in the seeds too.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

const DEPTH: u32 = 5;

/// Every number is `number`, so that ids refer to each other. Of each `oneof`, `choice` picks one field.
pub fn filled(message: &MessageDescriptor, number: u8, choice: usize) -> DynamicMessage {
    Filler { number, choice }.message(message, DEPTH)
}

struct Filler {
    number: u8,
    choice: usize,
}

impl Filler {
    fn message(&self, descriptor: &MessageDescriptor, depth: u32) -> DynamicMessage {
        let is_chosen = |field: &FieldDescriptor| {
            let oneof = field.containing_oneof();
            oneof.is_none_or(|all| all.fields().nth(self.choice % all.fields().len()).as_ref() == Some(field))
        };
        let mut message = DynamicMessage::new(descriptor.clone());
        for field in descriptor.fields().filter(|field| depth > 0 && is_chosen(field)) {
            let value = match field.kind() {
                Kind::Message(entry) if field.is_map() => {
                    let [key, value] = [1, 2].map(|number| self.value(entry.get_field(number).unwrap().kind(), depth));
                    Value::Map([(key.into_map_key().unwrap(), value)].into())
                }
                kind if field.is_list() => Value::List(vec![self.value(kind, depth)]),
                kind => self.value(kind, depth),
            };
            message.set_field(&field, value);
        }
        message
    }

    fn value(&self, kind: Kind, depth: u32) -> Value {
        let number = self.number;
        match kind {
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(number.into()),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(number.into()),
            Kind::Uint32 | Kind::Fixed32 => Value::U32(number.into()),
            Kind::Uint64 | Kind::Fixed64 => Value::U64(number.into()),
            Kind::Float => Value::F32(number.into()),
            Kind::Double => Value::F64(number.into()),
            Kind::Bool => Value::Bool(true),
            Kind::String => Value::String(format!("text{number}")),
            Kind::Bytes => Value::Bytes(vec![number; 24].into()),
            Kind::Enum(values) => Value::EnumNumber(values.values().last().map_or(0, |value| value.number())),
            Kind::Message(inner) => Value::Message(self.message(&inner, depth - 1)),
        }
    }
}
