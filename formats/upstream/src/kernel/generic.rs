//! Writes any event as named fields: the message `hiprofiler.v1.GenericEvent`.

use hiprofiler_kernel_events::{Decoder, Row, Type};
use hiprofiler_wire::{Buffer, FIELD_ROOM, Key};

/// Appends the row as one of `GenericEvents.events`. `sources` are those of its kind.
#[inline(never)]
pub fn append(buffer: &mut Buffer, Decoder { record, values, .. }: &Decoder, row: Row, sources: &[Option<usize>]) {
    let (head, running) = (record.heads[row.head], record.threads[row.running as usize]);
    let (kind, text) = (&record.kinds[head.kind as usize], |id: u64| &record.texts[id as usize][..]);
    let typed = kind.fields.iter().zip(sources).map(|(field, source)| {
        let thread = |value: u64| record.threads[value as usize];
        let (kind, value) = match (field.r#type(), source.map(|source| values[source])) {
            (_, None) => (Type::Absent, 0),
            (Type::ThreadName, Some(id)) => (Type::Text, thread(id).name.into()),
            (Type::Priority, Some(id)) => (Type::Signed, thread(id).detail as u64),
            (kind, Some(id)) if kind.is_thread() => (Type::Signed, thread(id).tid as u64),
            (kind, Some(value)) => (kind, value),
        };
        (
            field.name.as_bytes(),
            kind,
            value,
            if matches!(kind, Type::Signed | Type::Unsigned) { &[] } else { text(value) },
        )
    });
    let names = [kind.name.as_bytes(), text(running.name.into())];
    let room: usize = typed.clone().map(|(name, _, _, bytes)| name.len() + bytes.len() + 4 * FIELD_ROOM).sum();
    buffer.append(room + 10 * FIELD_ROOM + names[0].len() + names[1].len(), |to| {
        let whole = to.open(Key::nested(1));
        to.number(Key::number(1), row.time_ns);
        to.number(Key::number(2), running.detail as u64);
        if !names[1].is_empty() {
            to.bytes(Key::nested(3), names[1]);
        }
        to.number(Key::number(4), running.tid as u64);
        to.number(Key::number(5), head.cpu.into());
        to.bytes(Key::nested(6), names[0]);
        to.number(Key::number(7), head.flags.into());
        to.number(Key::number(8), head.preempt_count.into());
        for (name, kind, value, bytes) in typed {
            let named = to.open(Key::nested(9));
            to.bytes(Key::nested(1), name);
            match kind {
                Type::Signed => to.number_or_zero(Key::number(2), value),
                Type::Unsigned => to.number_or_zero(Key::number(3), value),
                Type::Text => to.bytes(Key::nested(4), bytes),
                Type::Bytes => to.bytes(Key::nested(5), bytes),
                Type::SignedList | Type::UnsignedList => {
                    let list = to.open(Key::nested(if kind == Type::SignedList { 6 } else { 7 }));
                    to.bytes(Key::nested(1), bytes);
                    to.close(list);
                }
                _ => {}
            }
            to.close(named);
        }
        to.close(whole);
    });
}
