//! The WIT's `batch`, with events that go into the plugin's memory in one copy. The generated code would store each
//! field of each, which takes longer than the plugin's own work on them.

use std::mem::MaybeUninit;

use hiprofiler_seam::{HeapReply, heap_reply};
use wasmtime::component::__internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext};
use wasmtime::component::{ComponentType, Lower};
use wasmtime::{Result, bail};

use super::wit::{Event, EventKind, Frame, Statistics, Thread};

const EVENT_BYTES: usize = 40;
const _: () = assert!(Event::SIZE32 == EVENT_BYTES);

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Batch {
    frames: Vec<Frame>,
    stacks: Vec<Vec<u32>>,
    threads: Vec<Thread>,
    events: Vec<LaidOutEvent>,
    statistics: Vec<Statistics>,
}

impl Batch {
    /// `None` if the bulk is not events.
    pub fn new(reply: HeapReply, bulk: &[u8]) -> Option<Self> {
        let frame = |heap_reply::Frame { address, file, file_address, function, function_offset }| Frame {
            address,
            file,
            file_address,
            function,
            function_offset,
        };
        let events: Vec<_> = bulk.as_chunks().0.iter().copied().map(LaidOutEvent).collect();
        events.iter().all(|event| event.0[0] <= EventKind::Resident as u8).then(|| Self {
            frames: reply.frames.into_iter().map(frame).collect(),
            stacks: reply.stacks.into_iter().map(|stack| stack.frames).collect(),
            threads: reply.threads.into_iter().map(|it| Thread { pid: it.pid, tid: it.tid, name: it.name }).collect(),
            events,
            statistics: reply.statistics.into_iter().map(|it| Statistics { pid: it.pid, text: it.text }).collect(),
        })
    }
}

/// The seam lays an event out as the component model does.
pub struct LaidOutEvent([u8; EVENT_BYTES]);

// SAFETY: all of it is that of the generated type.
unsafe impl ComponentType for LaidOutEvent {
    type Lower = <Event as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = Event::ABI;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        Event::typecheck(ty, types)
    }
}

// SAFETY: only the plugin's memory is written, through a checked slice, and no flat form is ever claimed to be filled.
unsafe impl Lower for LaidOutEvent {
    fn linear_lower_to_flat<T>(
        &self,
        _: &mut LowerContext<'_, T>,
        _: InterfaceType,
        _: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        bail!("events are only passed in lists")
    }

    fn linear_lower_to_memory<T>(&self, to: &mut LowerContext<'_, T>, ty: InterfaceType, at: usize) -> Result<()> {
        Self::linear_store_list_to_memory(to, ty, at, std::slice::from_ref(self))
    }

    fn linear_store_list_to_memory<T>(
        to: &mut LowerContext<'_, T>,
        _: InterfaceType,
        at: usize,
        events: &[Self],
    ) -> Result<()> {
        let Some(room) = to.as_slice_mut().get_mut(at..at + size_of_val(events)) else {
            bail!("it gave a place outside its memory")
        };
        room.as_chunks_mut().0.iter_mut().zip(events).for_each(|(place, event)| *place = event.0);
        Ok(())
    }
}
