//! Lists a message, and the types that it uses, in the form of a `.proto` file.

use std::collections::{HashSet, VecDeque};

use prost_reflect::{DescriptorPool, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

/// Once a listing that may be cut has this many lines, no further type is added.
const ENOUGH_LINES: usize = 40;
/// How many values of an enum, or fields of a message, such a listing shows.
const ENOUGH_VALUES: usize = 12;
const ENOUGH_FIELDS: usize = 40;

pub fn listing(pool: &DescriptorPool, message: &str, is_whole: bool) -> Vec<String> {
    let at_most = |enough| if is_whole { usize::MAX } else { enough };
    let mut waiting = VecDeque::from_iter(pool.get_message_by_name(message).map(Kind::Message));
    let mut seen = HashSet::from([message.to_owned()]);
    let (mut lines, mut left_out) = (Vec::new(), 0);
    while let Some(kind) = waiting.pop_front() {
        let (title, members, enough) = match &kind {
            Kind::Message(message) => {
                waiting.extend(message.fields().map(value_kind).filter(|kind| seen.insert(type_name(kind))));
                ("message", fields(message), ENOUGH_FIELDS)
            }
            Kind::Enum(choices) => ("enum", values(choices), ENOUGH_VALUES),
            _ => continue,
        };
        if lines.len() >= at_most(ENOUGH_LINES) {
            left_out += 1;
            continue;
        }
        lines.push(format!("{title} {} {{", type_name(&kind)));
        lines.extend(members.iter().take(at_most(enough)).map(|member| format!("  {member};")));
        if members.len() > at_most(enough) {
            lines.push(format!("  // and {} more, which --full shows", members.len() - enough));
        }
        lines.push("}".into());
    }
    if left_out > 0 {
        lines.push(format!("// and {left_out} more types, which --full shows"));
    }
    lines
}

fn fields(message: &MessageDescriptor) -> Vec<String> {
    let declare = |field: FieldDescriptor| {
        let (name, number, value) = (field.name().to_owned(), field.number(), type_name(&value_kind(field.clone())));
        let declared = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                format!("map<{}, {value}>", type_name(&entry.map_entry_key_field().kind()))
            }
            _ if field.is_list() => format!("repeated {value}"),
            _ if field.field_descriptor_proto().proto3_optional() => format!("optional {value}"),
            _ => value,
        };
        format!("{declared} {name} = {number}")
    };
    message.fields().map(declare).collect()
}

fn values(choices: &EnumDescriptor) -> Vec<String> {
    choices.values().map(|value| format!("{} = {}", value.name(), value.number())).collect()
}

fn value_kind(field: FieldDescriptor) -> Kind {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
        kind => kind,
    }
}

fn type_name(kind: &Kind) -> String {
    // The `Debug` form is the name that a `.proto` file uses.
    format!("{kind:?}")
}
