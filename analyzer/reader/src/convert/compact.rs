//! From upstream's kernel events to columns. A record with anything that columns have no place for stays as it is.

use std::collections::HashMap;

use hiprofiler_htrace::Envelope;
use hiprofiler_kernel_events::{Field, KernelEvents, Kind, MOST_FIELDS, Type};
use hiprofiler_protos::record_name;
use hiprofiler_upstream::kernel::{self, Described, Reader, Skipped};
use hiprofiler_wire::read::{Wire, each_field, first_fields};
use prost::Message;
use prost_reflect::{FieldDescriptor, MessageDescriptor};

use crate::Schemas;

/// Converts the records of one capture.
#[derive(Debug, Default)]
pub struct ToCompact {
    schemas: Schemas,
    /// By plugin, with the clock that its statistics named.
    readers: HashMap<String, (Reader, String)>,
}

impl ToCompact {
    /// Gives `write` the records that stand for this one, or returns false if it stands as it is.
    pub fn convert(&mut self, record: &Envelope<'_>, write: &mut dyn FnMut(Envelope<'_>)) -> bool {
        if record.name == record_name::SCHEMA {
            _ = self.schemas.learn(record.data);
        }
        let plugin = record.name.split('.').next().unwrap_or_default();
        let name = format!("{plugin}{}", record_name::EVENTS_SUFFIX);
        let has_stream =
            self.schemas.message_of(&name).is_some_and(|it| it.full_name() == hiprofiler_kernel_events::MESSAGE);
        let Some(message) = self.schemas.message_of(record.name).filter(|_| has_stream) else { return false };
        let (reader, clock) = self.readers.entry(plugin.into()).or_default();
        let (mut skipped, mut converted, mut rest, mut release) = (Skipped::default(), Vec::new(), Vec::new(), "");
        let take = &mut |events| converted.push(events);
        let outcome = match message.full_name() {
            kernel::GENERIC_MESSAGE => reader.generic(record.data, &mut skipped, take),
            kernel::MESSAGE => each_field(record.data, |number, value| {
                let Wire::Bytes(bytes) = value else { return None };
                match number {
                    2 => {
                        return reader.cpu_detail(
                            bytes,
                            &|number| describe_event(&message, number),
                            &mut skipped,
                            take,
                        );
                    }
                    7 => return str::from_utf8(bytes).ok().map(|text| release = text),
                    1 if let named @ [_, ..] = first_fields::<3>(bytes)?[2].bytes() => {
                        *clock = String::from_utf8_lossy(named).into()
                    }
                    _ => {}
                }
                prost::encoding::bytes::encode(number, &bytes.to_vec(), &mut rest);
                Some(())
            }),
            _ => None,
        };
        converted.retain(|events| *events != KernelEvents::default());
        if outcome.is_none()
            || skipped != Skipped::default()
            || converted.is_empty()
            || converted.iter().any(|it| it.head.is_empty())
        {
            return false;
        } else if !rest.is_empty() {
            write(Envelope { data: &rest, ..*record });
        }
        for mut events in converted {
            if [&events.trace_clock, clock].iter().any(|clock| *clock == "mono") {
                (events.from_ns, events.to_ns) = (0, 0);
            }
            let data = &KernelEvents { kernel_release: release.into(), ..events }.encode_to_vec();
            write(Envelope { name: &name, data, ..*record });
        }
        true
    }
}

/// The kind of event in the field `number` of `FtraceEvent`, as the schema of this `TracePluginResult` has it.
pub fn describe_event(result: &MessageDescriptor, number: u32) -> Option<Described> {
    use prost_reflect::Kind::{Bytes, Int32, Int64, String};

    let event = result.parent_pool().get_message_by_name("FtraceEvent")?.get_field(number)?;
    let name = event.name().strip_suffix("_format").unwrap_or(event.name()).into();
    let describe = |field: FieldDescriptor| {
        let kind = match field.kind() {
            String | Bytes => Type::Text,
            _ if field.is_list() => Type::UnsignedList,
            Int32 | Int64 => Type::Signed,
            _ => Type::Unsigned,
        };
        (Field::new(field.name(), field.number(), kind), field.kind() == Int32)
    };
    let (fields, is_narrow) =
        event.kind().as_message()?.fields().filter(|it| (it.number() as usize) < MOST_FIELDS).map(describe).unzip();
    Some((Kind { name, id: 0, upstream_number: number, fields }, is_narrow))
}
