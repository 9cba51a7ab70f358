//! The calls of `hiprofiler:heap`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_contract::heap::{self, Batch, Options};
use hiprofiler_contract::{Answer, ByteBuf, ProbeError, Violation};
use hiprofiler_heap_probe::HeapProbe;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_stacks::Stacks;

use super::sources::Source;
use super::{Broker, needs};
use crate::caller::Caller;
use crate::capture::Ledger;

impl heap::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        needs(self.declared().heap, "hooked a heap")
    }

    fn reader_open(&mut self, options: Options) -> Answer<u32> {
        if self.capture.caller() == Caller::Anonymous {
            let message = "a client with no token may not hook a process: use the daemon's socket, or its token";
            return Err(ProbeError::denied(message).into());
        }
        self.sources.refuse_a_second::<HeapProbe>("heap reader")?;
        let (guest, injected) = (self.access.guest, hiprofiler_heap_probe::IMAGES);
        let stacks = Stacks::new(hiprofiler_stacks::Options { guest, injected, ..Default::default() });
        self.sources.insert(HeapProbe::open(&self.access, options, stacks)?)
    }

    fn reader_open_with_children(&mut self, options: Options) -> Answer<u32> {
        self.reader_open(Options { children: true, ..options })
    }

    fn reader_read(&mut self, handle: u32) -> Answer<Batch> {
        let batch = self.sources.get::<HeapProbe>(handle)?.read();
        batch.losses.iter().for_each(|&(cause, unit, count)| self.ledger.count_loss(cause, unit, count));
        batch.warnings.iter().for_each(|warning| self.ledger.log(Level::Warning, warning));
        let hiprofiler_heap_probe::Batch { frames, stacks, threads, events, statistics, .. } = batch;
        Ok(Batch { frames, stacks, threads, events, statistics })
    }

    fn reader_places(&mut self, handle: u32) -> Result<Vec<heap::Place>, Violation> {
        Ok(self.sources.get::<HeapProbe>(handle)?.places().to_vec())
    }

    fn reader_build_id(&mut self, handle: u32, frame: u32) -> Result<ByteBuf, Violation> {
        Ok(ByteBuf::from(self.sources.get::<HeapProbe>(handle)?.build_id(frame)))
    }
}

impl Source for HeapProbe {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.descriptor()]
    }

    fn due(&self) -> Option<Instant> {
        self.deadline()
    }

    fn flush(&mut self) {
        HeapProbe::flush(self);
    }

    fn stop(&mut self) {
        HeapProbe::stop(self);
    }

    fn close(&mut self, ledger: &Ledger) {
        ledger.count_loss("the plugin ended before it had read them", "events", HeapProbe::close(self));
    }
}
