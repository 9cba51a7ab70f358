//! What the probe hands over. `wit/heap/heap.wit` says what each field means.

#![allow(missing_docs, reason = "described in the WIT")]

/// In the order of the WIT's `event-kind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::NoUninit)]
#[repr(u32)]
pub enum Kind {
    Allocate,
    Release,
    Map,
    Unmap,
    Begin,
    End,
    Resident,
}

/// Laid out as the seam has it.
#[derive(Debug, Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
pub struct Event {
    pub kind: Kind,
    pub pid: u32,
    pub tid: u32,
    pub stack: u32,
    pub time_ns: u64,
    pub address: u64,
    pub size: u64,
}

#[derive(Debug, Clone)]
pub struct Frame {
    pub address: u64,
    pub file: String,
    pub file_address: u64,
    pub function: String,
    pub function_offset: u64,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub frames: Vec<Frame>,
    pub stacks: Vec<Vec<u32>>,
    /// The pid, the thread's id and its name.
    pub threads: Vec<(u32, u32, String)>,
    pub events: Vec<Event>,
    /// By pid.
    pub statistics: Vec<(u32, String)>,
    /// For the receipt: the cause, the unit and the count.
    pub losses: Vec<(&'static str, &'static str, u64)>,
    /// For the receipt.
    pub warnings: Vec<String>,
}

impl Batch {
    pub fn event_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.events)
    }

    pub(crate) fn lose(&mut self, cause: &'static str, unit: &'static str, count: u64) {
        match self.losses.iter_mut().find(|loss| loss.0 == cause) {
            Some(loss) => loss.2 = loss.2.saturating_add(count),
            None if count > 0 => self.losses.push((cause, unit, count)),
            None => {}
        }
    }
}
