//! The flat list of steps that turns one kind of kernel record into the fields of its message in upstream's schema.

use hiprofiler_kernel_events::{self as columns, Encoder, Type};
use hiprofiler_sdk::ftrace::format::{Content, Field, Integer, Location, Value, until_nul};
use hiprofiler_sdk::ftrace::{Event, EventType};
use hiprofiler_sdk::wire::Buffer;

use crate::records::{RecentThreads, text};
use crate::schema::{self, Kind, Slot};

/// A constant of the kernel is cut to this, which none comes near.
const LONGEST_CONSTANT: usize = 256;

/// How each of a row's values is found. Numbers are offsets in the record.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// This kernel lacks the field.
    Zero,
    Signed32(u16),
    Unsigned32(u16),
    Whole64(u16),
    /// A number of fewer than four bytes, and whether the schema's field is a `uint32`.
    Small(u16, Integer, bool),
    ThreadState(u16, Integer),
    /// Its id, its priority and the sixteen bytes of its name.
    Thread([u16; 3]),
    /// With the field's index in the format.
    Other(u16, Kind),
}

/// The kind, its steps, and the kernel's fields that it has no place for. `None` for a generic event.
pub fn plan(event: &EventType) -> Option<(columns::Kind, Vec<Step>, Vec<&str>)> {
    let message = schema::message_of(&event.name)?;
    let (mut steps, mut left_out) = (vec![Step::Zero; message.fields.len()], Vec::new());
    let mut names = vec![None; message.fields.len()];
    for (index, field) in event.format.fields.iter().enumerate() {
        let found = message.slot_for(field);
        let Some((slot, place)) =
            found.zip(message.fields.iter().position(|it| found.is_some_and(|slot| slot.number == it.number)))
        else {
            left_out.push(field.name.as_str());
            continue;
        };
        steps[place] = Step::new(message.event, index, field, slot);
        if let (Location::Fixed { offset, size: 16 }, Content::Text) = (field.location, field.content) {
            names[place] = Some(offset);
        }
    }
    // This kernel's event shares only its name with upstream's.
    if left_out.len() == event.format.fields.len() && !left_out.is_empty() {
        return None;
    }
    let fields = message.fields.iter().map(|slot| {
        let kind = match slot.kind {
            Kind::Int32 | Kind::Int64 => Type::Signed,
            Kind::Uint32 | Kind::Uint64 => Type::Unsigned,
            Kind::Text => Type::Text,
            Kind::Numbers => Type::UnsignedList,
        };
        columns::Field::new(slot.name, slot.number.into(), kind)
    });
    let (name, id) = (message.event.into(), event.format.id.into());
    let plain = columns::Kind { name, id, upstream_number: message.number.into(), fields: fields.collect() };
    let joined = plain.clone().with_threads_joined();
    let joined_steps = joined.stored_fields().map(|(place, field)| {
        let part = |kind| joined.fields.iter().position(|it| it.r#type() == kind && it.of_field as usize == place);
        match steps[place] {
            step if !field.r#type().is_thread() => Some(step),
            Step::Signed32(tid) if let Step::Signed32(priority) = steps[part(Type::Priority)?] => {
                Some(Step::Thread([tid, priority, names[part(Type::ThreadName)?]?]))
            }
            _ => None,
        }
    });
    let (kind, mut steps) = match joined_steps.collect() {
        Some(steps) => (joined, steps),
        None => (plain, steps),
    };
    // A column that ends early is zero.
    while steps.pop_if(|step| matches!(step, Step::Zero)).is_some() {}
    Some((kind, steps, left_out))
}

impl Step {
    fn new(event: &str, index: usize, field: &Field, slot: &Slot) -> Self {
        let (offset, number) = match (field.location, field.content, slot.kind) {
            (Location::Fixed { offset, .. }, Content::Integer(number), _) => (offset, number),
            (Location::Fixed { offset, .. }, Content::TextPointer(number), kind) if kind != Kind::Text => {
                (offset, number)
            }
            _ => return Self::Other(index as u16, slot.kind),
        };
        // A field of 32 bits gets the low half of a wider number, as any decoder would give it.
        match (number.size, slot.kind) {
            _ if (event, slot.name) == ("sched_switch", "prev_state") => Self::ThreadState(offset, number),
            (..4, kind) => Self::Small(offset, number, kind == Kind::Uint32),
            (_, Kind::Int32) => Self::Signed32(offset),
            (_, Kind::Uint32) => Self::Unsigned32(offset),
            (4, _) if number.signed => Self::Signed32(offset),
            (4, _) => Self::Unsigned32(offset),
            _ => Self::Whole64(offset),
        }
    }

    /// A field that the record is too short for is zero.
    #[inline(always)]
    pub fn value(self, event: &Event, encoder: &mut Encoder, threads: &mut RecentThreads) -> u64 {
        let read = |at: u16, size, signed| Integer { size, signed }.read(event.data, at.into()).unwrap_or(0);
        match self {
            Self::Zero => 0,
            Self::Signed32(at) => read(at, 4, true),
            Self::Unsigned32(at) => read(at, 4, false),
            Self::Whole64(at) => read(at, 8, false),
            Self::Small(at, number, true) => (read(at, number.size, number.signed) as u32).into(),
            Self::Small(at, number, false) => read(at, number.size, number.signed),
            Self::ThreadState(at, number) => known_thread_state(read(at, number.size, false)),
            Self::Thread([tid, priority, name]) => {
                let name = event.data.get(name.into()..).and_then(<[u8]>::first_chunk).unwrap_or(&[0; 16]);
                threads.id(encoder, read(tid, 4, true) as i32, read(priority, 4, true) as i32, name).into()
            }
            Self::Other(index, kind) => other(&{ *event }, index.into(), kind, encoder).into(),
        }
    }
}

/// The text of a field that the kernel keeps in the record, or that it points at.
pub fn bounded<'a>(field: &Field, text: &'a [u8]) -> &'a [u8] {
    if field.content == Content::Text { text } else { &text[..text.len().min(LONGEST_CONSTANT)] }
}

/// The id of a list, as packed numbers.
pub fn list(encoder: &mut Encoder, numbers: impl Iterator<Item = u64>) -> u32 {
    let mut packed = Buffer::default();
    numbers.for_each(|number| packed.varint(number));
    encoder.text(packed.as_slice())
}

#[inline(never)]
fn other(event: &Event, index: usize, kind: Kind, encoder: &mut Encoder) -> u32 {
    let field = &event.kind.format.fields[index];
    match event.value_of(field) {
        Some(Value::Array(numbers)) if kind == Kind::Numbers => list(encoder, numbers),
        _ if kind != Kind::Text => 0,
        Some(Value::Text(bytes)) => text(encoder, bounded(field, bytes)),
        Some(Value::Bytes(bytes)) => text(encoder, until_nul(bytes)),
        // A pointer to text that is not among the kernel's constants.
        Some(Value::Unsigned(address @ 1..)) => encoder.text(&in_hexadecimal(address)),
        _ => 0,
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
