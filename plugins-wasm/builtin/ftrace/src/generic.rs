//! Writes any event as named fields: the message `hiprofiler.v1.GenericEvent`.

use hiprofiler_sdk::ftrace::format::Value;
use hiprofiler_sdk::ftrace::{Event, EventType};
use hiprofiler_sdk::wire::{Buffer, FIELD_ROOM, Key, Writer};

use crate::plan::{bounded, constants_room};
use crate::text::{MOST_GROWTH, WriteText};
use crate::threads::Identity;

const EVENTS: Key = Key::nested(1);
pub const TRACE_CLOCK: Key = Key::nested(2);

const TIMESTAMP: Key = Key::number(1);
const TID: Key = Key::number(4);
const CPU: Key = Key::number(5);
const EVENT_NAME: Key = Key::nested(6);
const FLAGS: Key = Key::number(7);
const PREEMPT_COUNT: Key = Key::number(8);
const FIELDS: Key = Key::nested(9);

const FIELD_NAME: Key = Key::nested(1);
const INT: Key = Key::number(2);
const UINT: Key = Key::number(3);
const STRING: Key = Key::nested(4);
const BYTES: Key = Key::nested(5);
const INTS: Key = Key::nested(6);
const UINTS: Key = Key::nested(7);
const VALUES: Key = Key::nested(1);

/// One kind of event's names, encoded once.
#[derive(Debug)]
pub struct Generic {
    event_name: Vec<u8>,
    field_names: Vec<Vec<u8>>,
    fixed_room: usize,
}

impl Generic {
    pub fn new(kind: &EventType) -> Self {
        let encoded = |key, name: &str| {
            let mut buffer = Buffer::default();
            buffer.append(FIELD_ROOM + name.len(), |to| to.text(key, name.as_bytes()));
            buffer.as_slice().to_vec()
        };
        let event_name = encoded(EVENT_NAME, &kind.name);
        let field_names: Vec<_> = kind.format.fields.iter().map(|field| encoded(FIELD_NAME, &field.name)).collect();
        let fields_room: usize = field_names.iter().map(|name| name.len() + 2 * FIELD_ROOM).sum();
        let fixed_room = 8 * FIELD_ROOM + Identity::ROOM + event_name.len() + fields_room + constants_room(kind);
        Self { event_name, field_names, fixed_room }
    }

    /// Appends the event as one of `GenericEvents.events`.
    #[inline(never)]
    pub fn append(&self, buffer: &mut Buffer, event: &Event, thread: &Identity) {
        buffer.append(self.fixed_room + MOST_GROWTH * event.data.len(), |to| {
            let whole = to.open(EVENTS);
            to.number(TIMESTAMP, event.timestamp_ns);
            thread.write(to);
            to.number(TID, event.common.tid as u64);
            to.number(CPU, event.cpu.into());
            to.raw(&self.event_name);
            to.number(FLAGS, event.common.flags.into());
            to.number(PREEMPT_COUNT, event.common.preempt_count.into());
            for (field, name) in event.kind.format.fields.iter().zip(&self.field_names) {
                let named = to.open(FIELDS);
                to.raw(name);
                match event.value_of(field) {
                    Some(Value::Text(text)) => to.text(STRING, bounded(field, text)),
                    Some(value) => write_value(to, value),
                    None => {}
                }
                to.close(named);
            }
            to.close(whole);
        });
    }
}

#[inline(always)]
fn write_value(to: &mut Writer, value: Value) {
    match value {
        Value::Signed(number) => to.number_or_zero(INT, number as u64),
        Value::Unsigned(number) => to.number_or_zero(UINT, number),
        Value::Text(bytes) | Value::Bytes(bytes) => to.disarmed(BYTES, bytes),
        Value::Array(numbers) => {
            let list = to.open(if numbers.element.signed { INTS } else { UINTS });
            let packed = to.open(VALUES);
            for number in numbers {
                to.varint(number);
            }
            to.close(packed);
            to.close(list);
        }
    }
}
