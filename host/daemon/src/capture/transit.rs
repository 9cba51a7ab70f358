//! The records that may still be on their way to a reader.
//!
//! `FetchData` has no acknowledgement, and a client's library buffers what its program has not read. So when a call
//! breaks, all that can be known is the most that was lost.

use hiprofiler_protos::v1::Gap;

/// The flow-control windows of gRPC's libraries grow to about this.
const WINDOW_BYTES: u64 = 16 << 20;
const CAUSE: &str = "they were sent on a FetchData call that broke, and may not have arrived";

/// One plugin's last one to two windows of records.
#[derive(Debug, Clone, Default)]
pub struct Transit {
    older: Gap,
    newer: Gap,
    segment: u64,
}

impl Transit {
    pub fn add(&mut self, bytes: usize, time_ns: u64, segment: u64) {
        if self.newer.bytes >= WINDOW_BYTES {
            self.older = std::mem::take(&mut self.newer);
        }
        let Gap { from_ns, to_ns, records, bytes: total, .. } = &mut self.newer;
        if *records == 0 {
            *from_ns = time_ns;
        }
        (*to_ns, *records, *total, self.segment) = (time_ns, *records + 1, *total + bytes as u64, segment);
    }

    /// All of them, and the segment of the last.
    pub fn into_gap(self) -> Option<(Gap, u64)> {
        let Self { older, newer, segment } = self;
        let from_ns = if older.records == 0 { newer.from_ns } else { older.from_ns };
        let (records, bytes) = (older.records + newer.records, older.bytes + newer.bytes);
        (records != 0).then(|| (Gap { cause: CAUSE.into(), from_ns, records, bytes, ..newer }, segment))
    }
}
