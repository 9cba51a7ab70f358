//! Gives a writer the allocations in a stream of `Stacks`.

use std::sync::Arc;

use hiprofiler_stack_format::{Binary, EventKind, Stacks};
use rustc_hash::FxHashMap;

use super::{Encoding, Event, Frames, Named, Writer};

/// Values under numbers from 1, and the number that each of the stream's own ids now means.
#[derive(Debug, Default)]
struct Numbered<T> {
    values: Vec<T>,
    numbers: FxHashMap<u32, u32>,
}

impl<T: PartialEq> Numbered<T> {
    /// Each segment defines its ids again, and they keep their numbers.
    fn define(&mut self, id: u32, value: T) {
        if self.numbers.get(&id).is_none_or(|&number| self.values[number as usize - 1] != value) {
            self.values.push(value);
            self.numbers.insert(id, self.values.len() as u32);
        }
    }
}

#[derive(Debug, Default)]
struct Defined {
    binaries: FxHashMap<u32, Arc<Binary>>,
    frames: Numbered<Named>,
    stacks: Numbered<Vec<u32>>,
    /// The pid and the tid.
    threads: FxHashMap<u32, (u32, u32)>,
}

impl Frames for Defined {
    fn stack(&self, number: u32) -> &[u32] {
        &self.stacks.values[number as usize - 1]
    }

    fn frame(&self, number: u32) -> &Named {
        &self.frames.values[number as usize - 1]
    }
}

/// Converts the records of one stream, in their order.
#[derive(Debug)]
pub struct Expander {
    writer: Writer,
    defined: Defined,
    clock_shift_ns: u64,
}

impl Expander {
    /// `clock_shift_ns` leads from the boot clock to the config's.
    pub fn new(encoding: Encoding, clock_shift_ns: u64) -> Self {
        Self { writer: Writer::new(encoding), defined: Defined::default(), clock_shift_ns }
    }

    /// Gives `write` the records that say what this one does of memory.
    pub fn expand(&mut self, record: Stacks, write: &mut dyn FnMut(&[u8])) {
        let Self { writer, defined, clock_shift_ns } = self;
        defined.binaries.extend(record.binaries.into_iter().map(|binary| (binary.id, Arc::new(binary))));
        for frame in record.frames {
            let binary = defined.binaries.get(&frame.binary).cloned().unwrap_or_default();
            defined.frames.define(frame.id, Named { frame, binary });
        }
        for stack in record.stacks {
            let frames = stack.frames.iter().map_while(|id| defined.frames.numbers.get(id).copied());
            defined.stacks.define(stack.id, frames.collect());
        }
        for thread in record.threads {
            defined.threads.insert(thread.id, (thread.pid, thread.tid));
            if !thread.name.is_empty() {
                writer.name_thread(thread.pid, thread.tid, thread.name);
            }
        }
        for row in record.events.iter().flat_map(|events| events.rows()).flatten() {
            let (pid, tid) = defined.threads.get(&row.thread).copied().unwrap_or_default();
            let (kind, time_ns) = (row.kind, row.time_ns.wrapping_add(*clock_shift_ns));
            let stack = defined.stacks.numbers.get(&row.stack).copied().unwrap_or(0);
            match kind {
                EventKind::Allocate | EventKind::Release | EventKind::Map | EventKind::Unmap => {
                    writer.event(
                        &Event { kind, pid, tid, stack, time_ns, address: row.address, size: row.amount },
                        defined,
                    );
                }
                EventKind::ProcessExit => writer.exit(pid, time_ns),
                _ => {}
            }
            if writer.is_full() {
                writer.flush(write);
            }
        }
        writer.flush(write);
    }
}
