//! What the probe hands over. `wit/heap/heap.wit` says what each field means.

#![allow(missing_docs, reason = "described in the WIT")]

pub use hiprofiler_contract::heap::{Event, EventKind as Kind, Frame, Line, Place, Statistics, Thread};

#[derive(Debug, Default)]
pub struct Batch {
    pub frames: Vec<Frame>,
    pub stacks: Vec<Vec<u32>>,
    pub threads: Vec<Thread>,
    pub events: Vec<Event>,
    pub statistics: Vec<Statistics>,
    /// For the receipt: the cause, the unit and the count.
    pub losses: Vec<(&'static str, &'static str, u64)>,
    /// For the receipt.
    pub warnings: Vec<String>,
}

impl Batch {
    pub(crate) fn lose(&mut self, cause: &'static str, unit: &'static str, count: u64) {
        match self.losses.iter_mut().find(|loss| loss.0 == cause) {
            Some(loss) => loss.2 = loss.2.saturating_add(count),
            None if count > 0 => self.losses.push((cause, unit, count)),
            None => {}
        }
    }
}
