//! The calls of `hiprofiler:recorder`.

use hiprofiler_contract::{Answer, ErrorKind, ProbeError, Violation, recorder};

use super::{Broker, needs};

impl recorder::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        needs(self.declared().snapshots, "asked for a snapshot")
    }

    fn request_snapshot(&mut self, reason: String) -> Answer<bool> {
        if !self.access.granted.snapshots {
            return Err(ProbeError::denied("the plugin was not granted snapshots").into());
        } else if !self.capture.is_flight_recorder() {
            let message = "the capture is not a flight recorder: record with --keep-last";
            return Err(ProbeError::new(ErrorKind::Unsupported, message).into());
        }
        let admitted = self.capture.admit_plugins_snapshot();
        match admitted {
            Ok(()) => {
                self.wanted_snapshot =
                    Some(format!("{}: {}", self.plugin.name(), hiprofiler_text::truncated(&reason, 256)))
            }
            Err(cause) => self.ledger.count_loss(cause, "snapshots", 1),
        }
        Ok(admitted.is_ok())
    }
}
