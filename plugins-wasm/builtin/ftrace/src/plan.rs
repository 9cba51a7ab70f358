//! The flat list of steps that turns one kind of kernel record into its message of upstream's schema.

use hiprofiler_sdk::ftrace::format::{Content, Field, Integer, Location, Value, until_nul};
use hiprofiler_sdk::ftrace::{Event, EventType};
use hiprofiler_sdk::wire::{FIELD_ROOM, Key, Writer};

use crate::schema::{self, Kind, Slot};
use crate::text::{MOST_GROWTH, WriteText};

/// A constant of the kernel is cut to this, which none comes near.
pub const LONGEST_CONSTANT: usize = 256;

#[derive(Debug)]
pub struct Plan {
    body: Key,
    steps: Box<[Step]>,
    /// The most that the body takes, apart from what grows with the record.
    fixed_room: usize,
}

#[derive(Debug, Clone, Copy)]
struct Step {
    action: Action,
    /// Of the field in the record. For `Other`, its index in the format.
    offset: u16,
    key: Key,
}

#[derive(Debug, Clone, Copy)]
enum Action {
    Signed32,
    Unsigned32,
    Whole64,
    /// Sixteen bytes of text.
    Name,
    /// A number of fewer than four bytes, and whether the schema's field is a `uint32`.
    Small(Integer, bool),
    ThreadState(Integer),
    Other(Kind),
}

impl Plan {
    /// The plan, and the kernel's fields that its message has no place for. `None` for an event of the generic stream.
    pub fn new(kind: &EventType) -> Option<(Self, Vec<&str>)> {
        let message = schema::message_of(&kind.name)?;
        let (mut steps, mut left_out) = (Vec::new(), Vec::new());
        for (index, field) in kind.format.fields.iter().enumerate() {
            match message.slot_for(field) {
                Some(slot) => steps.push(Step::new(message.event, index, field, slot)),
                None => left_out.push(field.name.as_str()),
            }
        }
        // This kernel's event shares only its name with upstream's.
        if steps.is_empty() && !left_out.is_empty() {
            return None;
        }
        let fixed_room = (steps.len() + 2) * FIELD_ROOM + constants_room(kind);
        Some((Self { body: Key::nested(message.number), steps: steps.into(), fixed_room }, left_out))
    }

    #[inline(always)]
    pub fn room(&self, event: &Event) -> usize {
        self.fixed_room + MOST_GROWTH * event.data.len()
    }

    /// Writes the event's body. A field that the record is too short for is left out.
    #[inline(always)]
    pub fn write(&self, to: &mut Writer, event: &Event) {
        let body = to.open(self.body);
        for &Step { action, offset, key } in &self.steps {
            let at = usize::from(offset);
            let read = |size, signed| Integer { size, signed }.read(event.data, at).unwrap_or(0);
            let number = match action {
                Action::Signed32 => read(4, true),
                Action::Unsigned32 => read(4, false),
                Action::Whole64 => read(8, false),
                Action::Small(number, true) => (read(number.size, number.signed) as u32).into(),
                Action::Small(number, false) => read(number.size, number.signed),
                Action::ThreadState(number) => known_thread_state(read(number.size, false)),
                Action::Name => {
                    if let Some(name) = event.data.get(at..).and_then(<[u8]>::first_chunk) {
                        to.name(key, name);
                    }
                    continue;
                }
                Action::Other(kind) => {
                    write_other(to, key, kind, event, &event.kind.format.fields[at]);
                    continue;
                }
            };
            to.number(key, number);
        }
        to.close(body);
    }
}

/// The room that an event's pointers to constants may need.
pub fn constants_room(kind: &EventType) -> usize {
    let pointers = kind.format.fields.iter().filter(|field| matches!(field.content, Content::TextPointer(_)));
    pointers.count() * (LONGEST_CONSTANT + FIELD_ROOM)
}

/// The text of a field that the kernel keeps in the record, or that it points at.
pub fn bounded<'a>(field: &Field, text: &'a [u8]) -> &'a [u8] {
    if field.content == Content::Text { text } else { &text[..text.len().min(LONGEST_CONSTANT)] }
}

impl Step {
    fn new(event: &str, index: usize, field: &Field, slot: &Slot) -> Self {
        let nested = |action, offset| Self { action, offset, key: Key::nested(slot.number) };
        let (offset, number) = match (field.location, field.content, slot.kind) {
            (Location::Fixed { offset, size: 16 }, Content::Text, _) => return nested(Action::Name, offset),
            (Location::Fixed { offset, .. }, Content::Integer(number), _) => (offset, number),
            (Location::Fixed { offset, .. }, Content::TextPointer(number), kind) if kind != Kind::Text => {
                (offset, number)
            }
            _ => return nested(Action::Other(slot.kind), index as u16),
        };
        // A field of 32 bits gets the low half of a wider number, as any decoder would give it.
        let action = match (number.size, slot.kind) {
            _ if (event, slot.name) == ("sched_switch", "prev_state") => Action::ThreadState(number),
            (..4, kind) => Action::Small(number, kind == Kind::Uint32),
            (_, Kind::Int32) => Action::Signed32,
            (_, Kind::Uint32) => Action::Unsigned32,
            (4, _) if number.signed => Action::Signed32,
            (4, _) => Action::Unsigned32,
            _ => Action::Whole64,
        };
        Self { action, offset, key: Key::number(slot.number) }
    }
}

#[inline(always)]
fn write_other(to: &mut Writer, key: Key, kind: Kind, event: &Event, field: &Field) {
    match event.value_of(field) {
        Some(Value::Text([])) | Some(Value::Unsigned(0)) | None => {}
        Some(Value::Text(text)) => to.text(key, bounded(field, text)),
        Some(Value::Array(numbers)) if kind == Kind::Numbers => {
            let packed = to.open(key);
            for number in numbers {
                to.varint(number);
            }
            to.close(packed);
        }
        Some(Value::Bytes(bytes)) => to.text(key, until_nul(bytes)),
        // A pointer to text that is not among the kernel's constants.
        Some(Value::Unsigned(address)) => to.text(key, &in_hexadecimal(address)),
        Some(Value::Signed(_) | Value::Array(_)) => {}
    }
}

fn in_hexadecimal(number: u64) -> [u8; 18] {
    std::array::from_fn(
        |at| if at < 2 { b"0x"[at] } else { b"0123456789abcdef"[(number >> (68 - 4 * at)) as usize & 15] },
    )
}

/// SmartPerf's reader crashes on any `prev_state` but these. Kernels before 4.14 give the task's raw bits.
#[inline(always)]
fn known_thread_state(state: u64) -> u64 {
    const PARKED: u64 = 64;
    const IDLE: u64 = 128;
    const PREEMPTED: u64 = 256;
    match state {
        0..=2 | 4 | 8 | 16 | 32 | PARKED | IDLE | 130 | PREEMPTED | 2048 => state,
        512 => PARKED,
        1026 => IDLE,
        _ if state & 0xff == 0 => PREEMPTED,
        // The lowest bit is the state, and the others qualify it.
        _ => state & state.wrapping_neg(),
    }
}

#[test]
fn every_thread_state_becomes_one_that_the_reader_knows() {
    let known = [0, 1, 2, 4, 8, 16, 32, 64, 128, 130, 256, 2048];
    assert!((0..1 << 16).chain([u64::MAX, 1 << 40]).all(|state| known.contains(&known_thread_state(state))));
    assert_eq!([258, 512, 1024, 1026, 4096, 260].map(known_thread_state), [2, 64, 256, 128, 256, 4]);
}
