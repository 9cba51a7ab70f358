//! Takes a plugin's records, under its quota, and puts each in an envelope that the plugin has no say in.

use std::sync::Arc;

use hiprofiler_htrace::Envelope;
use hiprofiler_sandbox::Violation;
use hiprofiler_seam::{MAX_RECORD_BYTES, Write};

use crate::capture::{Allowance, Capture, Ledger, Seat};
use crate::clock::StampClock;

const MAX_PREAMBLE_BYTES: usize = 64 << 20;
/// A plugin may write this many seconds' worth at once.
const BURST_SECONDS: f64 = 4.0;

pub struct Records {
    capture: Arc<Capture>,
    lane: usize,
    ledger: Arc<Ledger>,
    /// By stream.
    names: Vec<String>,
    clock: StampClock,
    mib_per_s: u32,
    allowance: Allowance,
    preamble_bytes: usize,
}

impl Records {
    pub fn new(capture: Arc<Capture>, lane: usize, seat: &Seat) -> Self {
        let manifest = &seat.plugin.package.manifest;
        let mib_per_s = seat.plugin.granted.output_mib_per_s;
        let bytes_per_s = f64::from(mib_per_s) * f64::from(1 << 20);
        Self {
            capture,
            lane,
            ledger: seat.ledger.clone(),
            names: manifest.all_outputs().map(|output| manifest.record_name(output)).collect(),
            clock: seat.clock,
            mib_per_s,
            allowance: Allowance::new(bytes_per_s, (bytes_per_s * BURST_SECONDS).max(MAX_RECORD_BYTES as f64 + 1024.0)),
            preamble_bytes: 0,
        }
    }

    pub fn begin(&mut self, write: Write, size: usize) -> Result<Vec<u8>, Violation> {
        let name = self
            .names
            .get(write.stream as usize)
            .ok_or_else(|| Violation("it wrote to a stream that it does not have".into()))?;
        let frame = Envelope { name, stamp: Some(self.clock.stamp()), ..Envelope::default() }.frame_start(size);
        // Envelopes count, or empty records would be free.
        let cost = frame.len() + size;
        if write.preamble {
            self.preamble_bytes += cost;
            if self.preamble_bytes > MAX_PREAMBLE_BYTES {
                return Err(Violation(format!("its preamble is over the limit of {} MiB", MAX_PREAMBLE_BYTES >> 20)));
            }
        } else if self.allowance.spend(cost as f64).is_some() {
            let limit = self.mib_per_s;
            return Err(Violation(format!(
                "it wrote faster than its limit of {limit} MiB a second (`output_mib_per_s`)"
            )));
        }
        Ok(frame)
    }

    pub fn end(&mut self, write: Write, frame: Vec<u8>) {
        self.ledger.count_record(frame.len());
        self.capture.store(self.lane, frame.into(), write.preamble);
    }
}
