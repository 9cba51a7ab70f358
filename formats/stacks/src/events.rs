//! Between rows and the columns that a record holds.

use crate::{EventKind, Events};

/// One row of [`Events`]. Its numbers are ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the columns of the same names")]
pub struct Event<'a> {
    pub kind: EventKind,
    pub time_ns: u64,
    pub thread: u32,
    pub stack: u32,
    pub measure: u32,
    pub amount: u64,
    pub cpu: Option<u32>,
    pub address: u64,
    pub payload: &'a [u8],
}

/// Appends rows, and remembers what the next one's steps are from.
#[derive(Debug, Default)]
pub(crate) struct Columns {
    pub events: Events,
    time_ns: u64,
    address: u64,
}

impl Columns {
    pub fn push(&mut self, event: &Event<'_>) {
        fn put<T: Default + PartialEq>(column: &mut Vec<T>, row: usize, value: T) {
            if value != T::default() {
                column.resize_with(row, T::default);
                column.push(value);
            }
        }
        let step = |last: &mut u64, value: u64| value.wrapping_sub(std::mem::replace(last, value)).cast_signed();
        let (row, to) = (self.events.kind.len(), &mut self.events);
        to.kind.push(event.kind.into());
        put(&mut to.time_step_ns, row, step(&mut self.time_ns, event.time_ns));
        put(&mut to.thread, row, event.thread);
        put(&mut to.stack, row, event.stack);
        put(&mut to.measure, row, event.measure);
        put(&mut to.amount, row, event.amount);
        put(&mut to.cpu_plus_one, row, event.cpu.map_or(0, |cpu| cpu.saturating_add(1)));
        put(&mut to.address_step, row, step(&mut self.address, event.address));
        put(&mut to.payload, row, event.payload.to_vec());
    }
}

impl Events {
    /// In their order. `None` is a row of a kind that a later release has added.
    pub fn rows(&self) -> impl Iterator<Item = Option<Event<'_>>> {
        fn at<T: Copy + Default>(column: &[T], row: usize) -> T {
            column.get(row).copied().unwrap_or_default()
        }
        let (mut time_ns, mut address) = (0_u64, 0_u64);
        self.kind.iter().enumerate().map(move |(row, &kind)| {
            time_ns = time_ns.wrapping_add_signed(at(&self.time_step_ns, row));
            address = address.wrapping_add_signed(at(&self.address_step, row));
            Some(Event {
                kind: kind.try_into().ok()?,
                time_ns,
                thread: at(&self.thread, row),
                stack: at(&self.stack, row),
                measure: at(&self.measure, row),
                amount: at(&self.amount, row),
                cpu: at(&self.cpu_plus_one, row).checked_sub(1),
                address,
                payload: self.payload.get(row).map_or(&[], Vec::as_slice),
            })
        })
    }
}
