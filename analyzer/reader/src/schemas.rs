//! Knows which message each record holds.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use hiprofiler_htrace::Envelope;
use hiprofiler_protos::v1::PluginSchema;
use hiprofiler_protos::{
    KERNEL_EVENTS_DESCRIPTORS, SERVICE_DESCRIPTORS, UPSTREAM_DESCRIPTORS, UPSTREAM_PLUGINS, record_name,
};
use hiprofiler_text::for_terminal;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::{limits, weight};

static UPSTREAM: LazyLock<DescriptorPool> = LazyLock::new(|| built_in(UPSTREAM_DESCRIPTORS));
static OWN: LazyLock<DescriptorPool> = LazyLock::new(|| built_in(SERVICE_DESCRIPTORS));
static COLUMNS: LazyLock<DescriptorPool> = LazyLock::new(|| built_in(KERNEL_EVENTS_DESCRIPTORS));

fn built_in(descriptors: &[u8]) -> DescriptorPool {
    DescriptorPool::decode(descriptors).expect("the build script has compiled these descriptors")
}

/// Why a record cannot be decoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Undecodable {
    /// The trace has no schema for it, and it is not one of upstream's that we know.
    NoSchema,
    /// Its bytes are not the message that the schema names.
    Misfit(String),
}

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSchema => write!(f, "the trace has no schema for it"),
            Self::Misfit(reason) => write!(f, "it does not fit its schema: {}", for_terminal(reason)),
        }
    }
}

/// The schemas met so far in a trace. A later one for the same plugin replaces the earlier.
#[derive(Debug, Default)]
pub struct Schemas {
    by_record: HashMap<String, MessageDescriptor>,
    by_plugin: HashMap<String, PluginSchema>,
}

impl Schemas {
    /// Takes in the data of a `hiprofiler.schema` record, and returns the names of the streams that it describes.
    pub fn learn(&mut self, data: &[u8]) -> Result<Vec<String>, Undecodable> {
        let schema = PluginSchema::decode(data).map_err(misfit)?;
        let names = schema.streams.iter().map(|stream| stream.record_name.clone()).collect();
        if self.by_plugin.get(&schema.plugin) == Some(&schema) {
            return Ok(names);
        }
        let pool = hiprofiler_schema::decode(&schema.descriptors).map_err(misfit)?;
        let config = format!("{}{}", schema.plugin, record_name::CONFIG_SUFFIX);
        let streams = schema.streams.iter().map(|stream| (&stream.record_name, &stream.message_type));
        for (record, message) in streams.chain([(&config, &schema.config_type)]) {
            if let Some(message) = pool.get_message_by_name(message) {
                self.by_record.insert(record.clone(), message);
            }
        }
        self.by_plugin.insert(schema.plugin.clone(), schema);
        Ok(names)
    }

    /// The message in the records of this name.
    pub fn message_of(&self, record: &str) -> Option<MessageDescriptor> {
        match record {
            record_name::SCHEMA => OWN.get_message_by_name("hiprofiler.v1.PluginSchema"),
            record_name::RECEIPT => OWN.get_message_by_name("hiprofiler.v1.Receipt"),
            record_name::GAP => OWN.get_message_by_name("hiprofiler.v1.Gap"),
            _ => self.declared(record).or_else(|| {
                let main = self.declared(record.strip_suffix(record_name::EVENTS_SUFFIX)?)?;
                let is_converted = main.full_name() == hiprofiler_upstream::kernel::MESSAGE;
                is_converted.then(|| COLUMNS.get_message_by_name(hiprofiler_kernel_events::MESSAGE))?
            }),
        }
    }

    fn declared(&self, record: &str) -> Option<MessageDescriptor> {
        self.by_record.get(record).cloned().or_else(|| Self::upstream_message_of(record))
    }

    /// The messages in all of a plugin's streams.
    pub fn messages_of(&self, plugin: &str) -> Vec<MessageDescriptor> {
        let streams = self.by_plugin.get(plugin).into_iter().flat_map(|schema| &schema.streams);
        streams
            .map(|stream| &*stream.record_name)
            .chain([plugin])
            .filter_map(|record| self.message_of(record))
            .collect()
    }

    /// The message that upstream puts in the records of this name, whatever a trace says.
    fn upstream_message_of(record: &str) -> Option<MessageDescriptor> {
        let config_of = record.strip_suffix(record_name::CONFIG_SUFFIX);
        let plugin = UPSTREAM_PLUGINS.iter().find(|plugin| plugin.name == config_of.unwrap_or(record))?;
        UPSTREAM.get_message_by_name(if config_of.is_some() { plugin.config } else { plugin.result })
    }

    /// Decodes a record, and learns from it if it is a schema.
    pub fn decode(&mut self, envelope: &Envelope<'_>) -> Result<DynamicMessage, Undecodable> {
        if envelope.name == record_name::SCHEMA {
            self.learn(envelope.data)?;
        }
        let message = self.message_of(envelope.name).ok_or(Undecodable::NoSchema)?;
        let decoded = decode_as(message.clone(), envelope.data);
        // Upstream sends either of two messages about the network under one name.
        if decoded.is_err()
            && message.full_name() == "NetworkDatas"
            && let Some(flow) = UPSTREAM.get_message_by_name("NetworkFlowData")
        {
            return decode_as(flow, envelope.data).or(decoded);
        }
        decoded
    }
}

fn decode_as(message: MessageDescriptor, data: &[u8]) -> Result<DynamicMessage, Undecodable> {
    if weight::is_too_heavy(&message, data) {
        return Err(misfit(format_args!("it holds more than the limit of {} values", limits::RECORD_VALUES)));
    }
    let decoded = DynamicMessage::decode(message, data).map_err(misfit)?;
    // Some unknown fields are what a newer writer sends. Nothing but unknown fields is another message altogether.
    if decoded.unknown_fields().next().is_some() && decoded.fields().next().is_none() {
        return Err(misfit("none of its fields is in the schema"));
    }
    Ok(decoded)
}

pub(crate) fn misfit(reason: impl ToString) -> Undecodable {
    Undecodable::Misfit(reason.to_string())
}
