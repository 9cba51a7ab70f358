//! Makes the schema's hundreds of events into one table, and generates types for its other messages only.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorProto};

const PROTOS: &str = "../../../protos";
const RESULTS: &str = "upstream/ftrace.proto";
const EVENTS: &str = "upstream/ftrace_events.proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTOS}/{RESULTS}");
    println!("cargo::rerun-if-changed={PROTOS}/{EVENTS}");
    let mut descriptors = protox::compile([RESULTS], [PROTOS])?;
    let events = descriptors.file.iter().position(|file| file.name() == EVENTS).ok_or("no schema of events")?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("schema.rs"), table(&descriptors.file.remove(events))?)?;

    for message in descriptors.file.iter_mut().flat_map(|file| &mut file.message_type) {
        message.field.retain(|field| field.type_name() != ".FtraceEvent");
    }
    Ok(prost_build::Config::new().include_file("messages.rs").compile_fds(descriptors)?)
}

fn table(file: &FileDescriptorProto) -> Result<String, Box<dyn Error>> {
    let message = |name: &str| file.message_type.iter().find(|message| message.name() == name).ok_or("no message");
    let mut table = String::from("&[\n");
    for body in message("FtraceEvent")?.field.iter().filter(|field| field.oneof_index.is_some()) {
        let name = body.name().trim_end_matches("_format");
        let fields = fields(message(body.type_name().trim_start_matches('.'))?)?;
        writeln!(table, "Message {{ event: {name:?}, number: {}, fields: &[{fields}] }},", body.number())?;
    }
    Ok(table + "]\n")
}

fn fields(message: &DescriptorProto) -> Result<String, Box<dyn Error>> {
    let mut fields = String::new();
    for field in &message.field {
        let kind = match (field.label(), field.r#type()) {
            (Label::Optional, Type::Int32) => "Int32",
            (Label::Optional, Type::Uint32) => "Uint32",
            (Label::Optional, Type::Int64) => "Int64",
            (Label::Optional, Type::Uint64) => "Uint64",
            (Label::Optional, Type::String) => "Text",
            (Label::Repeated, Type::Uint64) => "Numbers",
            other => return Err(format!("no plan writes {}.{}, a {other:?}", message.name(), field.name()).into()),
        };
        write!(fields, "Slot {{ name: {:?}, number: {}, kind: Kind::{kind} }}, ", field.name(), field.number())?;
    }
    Ok(fields)
}
