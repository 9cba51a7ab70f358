//! `messages.h`, which gives C code the numbers in its schema by name.

use std::collections::BTreeMap;

use prost_reflect::{DescriptorPool, FileDescriptor};

/// `MESSAGE_FIELD` for each field, and `ENUM_VALUE` for each value of an enum.
pub fn header(schema: &DescriptorPool) -> String {
    let is_own = |file: FileDescriptor| !matches!(file.package_name(), "google.protobuf" | "hiprofiler.v1");
    let mut numbers = BTreeMap::<String, Vec<i64>>::new();
    for message in schema.all_messages().filter(|message| is_own(message.parent_file())) {
        for field in message.fields() {
            let name = constant_name(field.full_name(), message.package_name());
            numbers.entry(name).or_default().push(field.number().into());
        }
    }
    for choices in schema.all_enums().filter(|choices| is_own(choices.parent_file())) {
        for value in choices.values() {
            // The usual style starts each value with the name of its enum.
            let short = value.name().strip_prefix(&(constant_name(choices.name(), "") + "_")).unwrap_or(value.name());
            let name = constant_name(&format!("{}.{short}", choices.full_name()), choices.package_name());
            numbers.entry(name).or_default().push(value.number().into());
        }
    }
    let definitions = numbers.iter().map(|(name, numbers)| match numbers[..] {
        [number] => format!("#define {name} ({number})\n"),
        _ => format!("// {name} is left out: it would stand for each of {numbers:?}.\n"),
    });
    let notice = "// Written by `hiprofiler plugin build` from the plugin's .proto files. Changes are lost.";
    format!("{notice}\n\n#pragma once\n\n{}", definitions.collect::<String>())
}

/// `pkg.DiskStats.read_bytes` becomes `DISK_STATS_READ_BYTES`.
fn constant_name(full_name: &str, package: &str) -> String {
    let mut name = String::new();
    let mut after_lowercase = false;
    for character in full_name[package.len()..].trim_start_matches('.').chars() {
        if after_lowercase && character.is_ascii_uppercase() {
            name.push('_');
        }
        after_lowercase = character.is_ascii_lowercase();
        name.push(if character == '.' { '_' } else { character.to_ascii_uppercase() });
    }
    name
}
