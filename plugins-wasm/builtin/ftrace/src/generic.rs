//! Events that upstream's schema lacks, with the kernel's own fields.

use hiprofiler_kernel_events::{Encoder, Field, Head, Kind, MOST_FIELDS, Type};
use hiprofiler_proc::text::disarm;
use hiprofiler_sdk::ftrace::Event;
use hiprofiler_sdk::ftrace::format::Value;

use crate::plan::{bounded, list};
use crate::records::text;

/// One kind of event. A pointer is text only where it points at a constant, so each way of being typed has an id.
#[derive(Debug, Default)]
pub struct Generic {
    ids: Vec<(Vec<Type>, u32)>,
    types: Vec<Type>,
}

impl Generic {
    #[inline(never)]
    pub fn push(&mut self, event: &Event, head: Head, running: u32, encoder: &mut Encoder) {
        let fields = || event.kind.format.fields.iter().take(MOST_FIELDS);
        self.types.clear();
        self.types.extend(fields().map(|field| match event.value_of(field) {
            None => Type::Absent,
            Some(Value::Signed(_)) => Type::Signed,
            Some(Value::Unsigned(_)) => Type::Unsigned,
            Some(Value::Text(_)) => Type::Text,
            Some(Value::Bytes(_)) => Type::Bytes,
            Some(Value::Array(numbers)) if numbers.element.signed => Type::SignedList,
            Some(Value::Array(_)) => Type::UnsignedList,
        }));
        let known = self.ids.iter().find(|(types, _)| *types == self.types).map(|&(_, id)| id);
        let kind = known.unwrap_or_else(|| {
            let fields = fields().zip(&self.types).map(|(field, &kind)| Field::new(&field.name, 0, kind)).collect();
            let id = encoder.add_kind(Kind { name: event.kind.name.clone(), fields, ..Kind::default() });
            self.ids.push_mut((self.types.clone(), id)).1
        });
        let values = fields().filter_map(|field| {
            Some(match event.value_of(field)? {
                Value::Signed(number) => number.cast_unsigned(),
                Value::Unsigned(number) => number,
                Value::Text(bytes) => text(encoder, bounded(field, bytes)).into(),
                Value::Array(numbers) => list(encoder, numbers).into(),
                Value::Bytes(bytes) => {
                    let mut bytes = bytes.to_vec();
                    disarm(&mut bytes);
                    encoder.text(&bytes).into()
                }
            })
        });
        let values = Vec::from_iter(values);
        encoder.push(Head { kind, ..head }, event.timestamp_ns, running, &values);
    }
}
