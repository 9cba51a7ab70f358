//! The calls of `hiprofiler:markers`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_markers_probe::{Batch, Clock, Marker, MarkerProbe, Options};
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_seam::markers_request::{Open, Request, open};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::{MarkersReply, MarkersRequest, markers_reply};

use super::sources::Source;
use super::{Answer, Broker, Refusal, undeclared};
use crate::capture::Ledger;

/// Set to 1, it makes the daemon read `trace_marker` as on a kernel that cannot copy it.
const NO_COPY_VARIABLE: &str = "HIPROFILER_NO_COPY_TRACE_MARKER";

/// Each costs a search of /proc, two threads and a kernel buffer, which no quota of the plugin's covers.
const MAX_OPENS: u32 = 8;

impl Broker {
    pub(super) fn markers(&mut self, request: MarkersRequest) -> Answer {
        match request.request {
            Some(Request::Open(open)) => self.open_markers(open),
            Some(Request::Read(handle)) => {
                let batch = self.sources.get::<MarkerProbe>(handle)?.read();
                note_troubles(&batch, &self.ledger);
                let markers = batch.markers.into_iter().map(|Marker { time_ns, cpu, tid, tgid, comm, tags, text }| {
                    markers_reply::Marker { time_ns, cpu, tid, tgid, comm, tags, text }
                });
                Ok(Some(Reply::Markers(MarkersReply { markers: markers.collect() })))
            }
            None => Ok(None),
        }
    }

    fn open_markers(&mut self, open: Open) -> Answer {
        if !self.declared().markers {
            return Err(undeclared("read markers"));
        }
        self.marker_opens += 1;
        if self.marker_opens > MAX_OPENS {
            return Err(Refusal::Violation(format!("it opened markers more than its limit of {MAX_OPENS} times")));
        }
        let clock = match open.clock() {
            open::Clock::Boot => Clock::Boot,
            open::Clock::Monotonic => Clock::Monotonic,
            open::Clock::Global => Clock::Global,
            open::Clock::Local => Clock::Local,
        };
        let without_copy_trace_marker = std::env::var_os(NO_COPY_VARIABLE).is_some_and(|value| value == "1");
        let options = Options { tags: open.tags, apps: open.apps, clock, without_copy_trace_marker };
        Ok(Some(Reply::Handle(self.sources.insert(MarkerProbe::open(&self.access, options)?)?)))
    }
}

/// Straight into the receipt, so that no plugin can leave them out.
fn note_troubles(batch: &Batch, ledger: &Ledger) {
    batch.losses.iter().for_each(|loss| ledger.count_loss(loss.cause, loss.unit, loss.count));
    batch.warnings.iter().for_each(|warning| ledger.log(Level::Warning, warning));
}

impl Source for MarkerProbe {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn due(&self) -> Option<Instant> {
        self.deadline()
    }

    fn flush(&mut self) {
        MarkerProbe::flush(self);
    }

    fn stop(&mut self) {
        MarkerProbe::stop(self);
    }

    fn close(&mut self, ledger: &Ledger) {
        note_troubles(&self.abandon(), ledger);
    }
}
