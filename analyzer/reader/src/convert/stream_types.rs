//! The name of each stream's message, which is much quicker to learn than its schema.

use std::collections::HashMap;

use hiprofiler_hiprof::Span;
use hiprofiler_htrace::{Clocks, Envelope};
use hiprofiler_protos::v1::PluginSchema;
use hiprofiler_protos::{UPSTREAM_PLUGINS, record_name};
use hiprofiler_upstream::kernel;
use hiprofiler_wire::read::each_field;
use prost::Message;

use crate::boot_time;

/// The messages that say in their fields 14 and 15 what time they are of.
const WITH_SPANS: [&str; 2] = [hiprofiler_kernel_events::MESSAGE, hiprofiler_stack_format::MESSAGE];
/// Those that are a reading at the time of their stamp.
const READINGS: [&str; 5] = ["CpuData", "DiskioData", "MemoryData", "NetworkDatas", "ProcessData"];

/// Learns from the schemas among the records that it is shown.
#[derive(Debug, Default)]
pub struct StreamTypes(HashMap<String, String>);

impl StreamTypes {
    /// Takes in a record, if it is a schema.
    pub fn learn(&mut self, record: &Envelope<'_>) {
        if record.name == record_name::SCHEMA {
            let streams = PluginSchema::decode(record.data).unwrap_or_default().streams;
            self.0.extend(streams.into_iter().map(|stream| (stream.record_name, stream.message_type)));
        }
    }

    /// The full name of the message in the records of this name.
    pub fn of(&self, record: &str) -> Option<&str> {
        let declared = |record: &str| {
            let upstreams = || UPSTREAM_PLUGINS.iter().find(|plugin| plugin.name == record).map(|plugin| plugin.result);
            self.0.get(record).map(String::as_str).or_else(upstreams)
        };
        let is_converted = record.strip_suffix(record_name::EVENTS_SUFFIX).and_then(declared) == Some(kernel::MESSAGE);
        declared(record).or(is_converted.then_some(hiprofiler_kernel_events::MESSAGE))
    }

    /// The time that a record is of, if a reader of another time may leave it out.
    pub fn span(&self, record: &Envelope<'_>, clocks: &Clocks) -> Option<Span> {
        let (message, mut span) = (self.of(record.name)?, (0, 0));
        if READINGS.contains(&message) {
            let time_ns = boot_time(record.stamp?, clocks)?.try_into().ok()?;
            span = (time_ns, time_ns);
        } else if WITH_SPANS.contains(&message) {
            each_field(record.data, |number, value| {
                span.0 = if number == 14 { value.number() } else { span.0 };
                span.1 = if number == 15 { value.number() } else { span.1 };
                Some(())
            })?;
        }
        Some(span).filter(|&(from_ns, to_ns)| from_ns <= to_ns && to_ns != 0)
    }
}
