//! The calls of `hiprofiler:heap`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_heap_probe::{Batch, Frame, HeapProbe, Options};
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_seam::heap_request::{BuildId, Open, Request};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::{HeapReply, HeapRequest, heap_reply};
use hiprofiler_stacks::Stacks;

use super::sources::Source;
use super::{Answer, Broker, undeclared};
use crate::caller::Caller;
use crate::capture::Ledger;

impl Broker {
    pub(super) fn heap(&mut self, request: HeapRequest, bulk: &mut Vec<u8>) -> Answer {
        match request.request {
            _ if !self.declared().heap => Err(undeclared("hooked a heap")),
            Some(Request::Open(open)) => self.open_heap(open),
            Some(Request::Read(handle)) => {
                let batch = self.sources.get::<HeapProbe>(handle)?.read();
                batch.losses.iter().for_each(|&(cause, unit, count)| self.ledger.count_loss(cause, unit, count));
                batch.warnings.iter().for_each(|warning| self.ledger.log(Level::Warning, warning));
                Ok(Some(Reply::Heap(reply(batch, bulk))))
            }
            Some(Request::BuildId(BuildId { reader, frame })) => {
                bulk.extend(self.sources.get::<HeapProbe>(reader)?.build_id(frame));
                Ok(None)
            }
            None => Ok(None),
        }
    }

    fn open_heap(&mut self, open: Open) -> Answer {
        if self.capture.caller() == Caller::Anonymous {
            let message = "a client with no token may not hook a process: use the daemon's socket, or its token";
            return Err(ProbeError::denied(message).into());
        } else if self.sources.has::<HeapProbe>() {
            return Err(ProbeError::new(ErrorKind::Invalid, "a plugin may have only one heap reader at a time").into());
        }
        let stacks = Stacks::new(hiprofiler_stacks::Options { guest: self.access.guest, ..Default::default() });
        let options = hiprofiler_seam::convert_heap_options!(open, open.children => Options);
        let probe = HeapProbe::open(&self.access, options, stacks)?;
        Ok(Some(Reply::Handle(self.sources.insert(probe)?)))
    }
}

fn reply(batch: Batch, bulk: &mut Vec<u8>) -> HeapReply {
    bulk.extend_from_slice(batch.event_bytes());
    let frame = |Frame { address, file, file_address, function, function_offset }| heap_reply::Frame {
        address,
        file,
        file_address,
        function,
        function_offset,
    };
    HeapReply {
        frames: batch.frames.into_iter().map(frame).collect(),
        stacks: batch.stacks.into_iter().map(|frames| heap_reply::Stack { frames }).collect(),
        threads: batch.threads.into_iter().map(|(pid, tid, name)| heap_reply::Thread { pid, tid, name }).collect(),
        statistics: batch.statistics.into_iter().map(|(pid, text)| heap_reply::Statistics { pid, text }).collect(),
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
