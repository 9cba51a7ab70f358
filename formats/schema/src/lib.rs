//! Decodes the protobuf schemas that plugins and traces carry.
//!
//! prost-reflect expects what a compiler writes. On other descriptors it may panic, recurse without end, or take memory
//! that grows with the square of their size. Those are refused here first.

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorSet};
use prost_reflect::{DescriptorPool, DynamicMessage, ReflectMessage, Value};

/// The largest schema.
pub const MAX_BYTES: usize = 1 << 20;
/// Each definition holds a copy of the names around it, from that of its file inwards.
const MAX_NAME_BYTES: usize = 512;
const MAX_PUBLIC_IMPORTS: usize = 16;

/// Decodes a serialized `FileDescriptorSet`. The error may hold text from it.
pub fn decode(bytes: &[u8]) -> Result<DescriptorPool, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    let set = DynamicMessage::decode(FileDescriptorSet::default().descriptor(), bytes);
    let set = set.map_err(|error| error.to_string())?;
    check_definition(&set, 0)?;
    check_files(&set.transcode_to().map_err(|error| error.to_string())?)?;
    DescriptorPool::decode(bytes).map_err(|error| error.to_string())
}

fn check_definition(definition: &DynamicMessage, outer_name_bytes: usize) -> Result<(), String> {
    let length = |field| definition.get_field_by_name(field).and_then(|name| name.as_str().map(str::len));
    let name_bytes = outer_name_bytes + length("name").unwrap_or(0) + length("package").unwrap_or(0);
    if name_bytes > MAX_NAME_BYTES {
        return Err(format!("a name, with its file and package, is over the limit of {MAX_NAME_BYTES} bytes"));
    } else if definition.has_field_by_name("uninterpreted_option") {
        return Err("it has an option that its compiler did not resolve".into());
    }
    let values = definition.fields().flat_map(|(_, value)| value.as_list().unwrap_or(std::slice::from_ref(value)));
    values.filter_map(Value::as_message).try_for_each(|inner| check_definition(inner, name_bytes))
}

fn check_files(FileDescriptorSet { file: files }: &FileDescriptorSet) -> Result<(), String> {
    if files.iter().map(|file| file.public_dependency.len()).sum::<usize>() > MAX_PUBLIC_IMPORTS {
        return Err(format!("it has more than the limit of {MAX_PUBLIC_IMPORTS} public imports"));
    }
    for (position, file) in files.iter().enumerate() {
        let is_earlier = |name: &String| files[..position].iter().any(|earlier| earlier.name() == name);
        let mut public = file.public_dependency.iter().map(|&index| file.dependency.get(index as usize));
        if !matches!(file.syntax.as_deref(), None | Some("proto2" | "proto3")) {
            return Err(format!("{:?} has the syntax {:?}: write proto2 or proto3", file.name(), file.syntax()));
        } else if !public.all(|name| name.is_some_and(is_earlier)) {
            return Err(format!("{:?} comes before a file that it imports publicly", file.name()));
        }
        file.message_type.iter().try_for_each(check_maps)?;
    }
    Ok(())
}

fn check_maps(message: &DescriptorProto) -> Result<(), String> {
    let is_entry = matches!(&message.field[..], [key, value]
        if (key.number(), value.number()) == (1, 2)
            && key.label() != Label::Repeated
            && value.label() != Label::Repeated
            && key.type_name().is_empty()
            && !matches!(key.r#type(), Type::Double | Type::Float | Type::Bytes));
    if message.options.as_ref().is_some_and(|options| options.map_entry()) && !is_entry {
        return Err(format!("{:?} is the entry of a map, and is not a key and a value", message.name()));
    }
    message.nested_type.iter().try_for_each(check_maps)
}
