//! Call stacks with weights, which get every report, export and page. The stream's type is `hiprofiler.v1.Stacks`.
//!
//! ```no_run
//! use hiprofiler_sdk::stacks::{Frame, Measure, StackWriter, Thread, Unit};
//! use hiprofiler_sdk::{Output, host};
//!
//! let writer = StackWriter::new(Output::main());
//! let queued = writer.measure(Measure::new("queued", Unit::Bytes));
//! let stack = writer.stack(["send", "main"].map(Frame::named));
//! writer.sample(host::now().boot, Thread::new(7, 7, "app"), stack, queued, 4096);
//! ```

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

pub use hiprofiler_stack_format::{
    Binary, Encoder, Event, EventKind, Frame, FrameKind, Line, Meaning, Measure, PerfEvent, Stack, Stacks, Thread,
    Unit, flat_bytes,
};

use crate::Output;
use crate::export::{Buffered, register};

/// A record is written once this many events and definitions wait.
const RECORD_ENTRIES: usize = 8192;

/// Writes one stream of stacks. What it holds goes out when a callback returns, and it begins each segment by itself.
#[derive(Debug)]
pub struct StackWriter(Rc<Stream>);

#[derive(Debug)]
struct Stream {
    output: Output,
    encoder: RefCell<Encoder>,
}

impl StackWriter {
    /// For a stream of the type `hiprofiler.v1.Stacks`.
    pub fn new(output: Output) -> Self {
        let stream = Rc::new(Stream { output, encoder: RefCell::default() });
        register(Rc::<Stream>::downgrade(&stream));
        Self(stream)
    }

    /// The id of a measure.
    pub fn measure(&self, measure: Measure) -> u32 {
        self.encoder().measure(measure)
    }

    /// The id of a whole stack, from its frames, innermost first. It stays valid, so it may be kept.
    pub fn stack(&self, frames: impl IntoIterator<Item = Frame>) -> u32 {
        let frames = frames.into_iter().map(|frame| self.encoder().frame(frame)).collect();
        self.encoder().stack(frames, "")
    }

    /// Puts some weight on a stack. The time is the boot clock's.
    pub fn sample(&self, time_ns: u64, thread: Thread, stack: u32, measure: u32, weight: u64) {
        let thread = self.encoder().thread(thread);
        self.push(&Event { time_ns, thread, stack, measure, amount: weight, ..Event::default() });
    }

    /// Adds any event, such as an allocation.
    pub fn push(&self, event: &Event<'_>) {
        self.encoder().push(event);
        self.flush_if_full();
    }

    /// Gives a frame a function or lines that took longer to find than its first events could wait.
    pub fn name_frame(&self, id: u32, name: impl FnOnce(&mut Frame)) {
        self.encoder().name_frame(id, name);
        self.flush_if_full();
    }

    fn flush_if_full(&self) {
        if self.encoder().waiting() >= RECORD_ENTRIES {
            self.0.flush();
        }
    }

    /// For the ids of binaries, frames, cut stacks and threads. Let go of it before the next call to the writer.
    pub fn encoder(&self) -> RefMut<'_, Encoder> {
        self.0.encoder.borrow_mut()
    }

    /// Writes the measures and details so far into the preamble, so that a trace has them even with no event.
    pub fn write_preamble(&self) {
        self.0.flush();
        self.encoder().begin_segment();
        self.0.output.write_preamble(&prost::Message::encode_to_vec(&self.encoder().take_even_if_empty()));
    }

    /// Frees all that it remembers but the measures. Every other id that it has given is then void.
    pub fn forget(&self) {
        self.0.flush();
        self.encoder().forget();
    }
}

impl Buffered for Stream {
    fn flush(&self) {
        self.encoder.borrow_mut().take_apart().for_each(|record| self.output.write(&record));
    }

    fn begin_segment(&self) {
        self.encoder.borrow_mut().begin_segment();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.flush();
    }
}
