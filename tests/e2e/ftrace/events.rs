//! The events of a trace that is too large to dump. Only what a test asks for is decoded in full.

use std::sync::LazyLock;

use prost::Message;
use prost::bytes::Bytes;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::Value;

use super::PLUGIN;
use crate::support::Trace;

#[derive(Message)]
pub struct Record {
    #[prost(message, repeated, tag = "1")]
    pub statistics: Vec<Statistics>,
    #[prost(message, repeated, tag = "2")]
    pub cpus: Vec<Cpu>,
    #[prost(message, repeated, tag = "5")]
    pub symbols: Vec<Symbol>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub clocks: Vec<Bytes>,
    #[prost(message, repeated, tag = "8")]
    pub names: Vec<Name>,
}

#[derive(Message)]
pub struct Statistics {
    #[prost(string, tag = "3")]
    pub trace_clock: String,
}

#[derive(Message)]
pub struct Cpu {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub events: Vec<Bytes>,
    #[prost(uint64, tag = "3")]
    pub overwrite: u64,
}

#[derive(Message)]
pub struct Symbol {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message, PartialEq)]
pub struct Name {
    #[prost(int32, tag = "1")]
    pub tid: i32,
    #[prost(string, tag = "2")]
    pub comm: String,
}

#[derive(Message)]
pub struct Head {
    #[prost(uint64, tag = "1")]
    pub timestamp: u64,
    #[prost(int32, tag = "2")]
    pub tgid: i32,
    #[prost(string, tag = "3")]
    pub comm: String,
    #[prost(message, required, tag = "50")]
    pub common: Common,
    #[prost(message, optional, tag = "2417")]
    pub switch: Option<Switch>,
}

#[derive(Message)]
pub struct Common {
    #[prost(int32, tag = "4")]
    pub tid: i32,
}

#[derive(Message)]
pub struct Switch {
    #[prost(int32, tag = "2")]
    pub prev_pid: i32,
    #[prost(int32, tag = "6")]
    pub next_pid: i32,
}

pub fn records(trace: &Trace) -> impl Iterator<Item = Record> {
    trace.envelopes().filter(|record| record.name == PLUGIN).map(|record| Record::decode(record.data).unwrap())
}

/// Each event of the main stream, with its encoding, in order of time.
pub fn events(trace: &Trace) -> Vec<(Head, Bytes)> {
    let encoded = records(trace).flat_map(|record| record.cpus).flat_map(|cpu| cpu.events);
    let mut events: Vec<_> = encoded.map(|event| (Head::decode(&event[..]).unwrap(), event)).collect();
    events.sort_by_key(|(head, _)| head.timestamp);
    events
}

/// Each event of the generic stream.
pub fn generic_events(trace: &Trace) -> Vec<Value> {
    static SCHEMA: LazyLock<DescriptorPool> = LazyLock::new(|| {
        let plugin = std::fs::read(crate::support::repository("plugins-wasm/dist/ftrace-plugin.wasm")).unwrap();
        hiprofiler_manifest::Package::read(&plugin).unwrap().pool().unwrap()
    });
    let records = trace.envelopes().filter(|record| record.name == "ftrace-plugin.generic");
    let decoded = records.map(|record| to_json(&SCHEMA, "hiprofiler.v1.GenericEvents", record.data));
    decoded.flat_map(|record| record["events"].as_array().unwrap().clone()).collect()
}

/// An event of the main stream, with every field.
pub fn in_full(event: &[u8]) -> Value {
    static SCHEMA: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(hiprofiler_protos::UPSTREAM_DESCRIPTORS).unwrap());
    to_json(&SCHEMA, "FtraceEvent", event)
}

fn to_json(schema: &DescriptorPool, name: &str, bytes: &[u8]) -> Value {
    let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
    let message = DynamicMessage::decode(schema.get_message_by_name(name).unwrap(), bytes).unwrap();
    message.serialize_with_options(serde_json::value::Serializer, &options.skip_default_fields(false)).unwrap()
}
