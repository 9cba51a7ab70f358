//! The calls of `hiprofiler:markers`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_contract::{Answer, Violation, markers};
use hiprofiler_markers_probe::{Batch, Marker, MarkerProbe, Options};
use hiprofiler_protos::v1::log_line::Level;

use super::sources::Source;
use super::{Broker, needs};
use crate::capture::Ledger;

/// Set to 1, it makes the daemon read `trace_marker` as on a kernel that cannot copy it.
const NO_COPY_VARIABLE: &str = "HIPROFILER_NO_COPY_TRACE_MARKER";

/// Each costs a search of /proc, two threads and a kernel buffer, which no quota of the plugin's covers.
const MAX_OPENS: u32 = 8;

impl markers::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        needs(self.declared().markers, "read markers")
    }

    fn reader_open(&mut self, options: Options) -> Answer<u32> {
        self.marker_opens += 1;
        if self.marker_opens > MAX_OPENS {
            return Err(Violation(format!("it opened markers more than its limit of {MAX_OPENS} times")).into());
        }
        let without_copy = std::env::var_os(NO_COPY_VARIABLE).is_some_and(|value| value == "1");
        self.sources.insert(MarkerProbe::open_with(&self.access, options, without_copy)?)
    }

    fn reader_read(&mut self, handle: u32) -> Answer<Vec<Marker>> {
        let batch = self.sources.get::<MarkerProbe>(handle)?.read();
        note_troubles(&batch, &self.ledger);
        Ok(batch.markers)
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
