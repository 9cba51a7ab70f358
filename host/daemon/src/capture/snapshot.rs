//! Snapshots of a flight recorder. One shares the buffers' records, so taking it copies and interrupts nothing.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::file_piece::{Begin, End, Piece};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::Status;

use super::feed::into_pieces;
use super::{Capture, own_record};
use crate::{clock, lock};

/// How long a snapshot waits for the plugins to hand over what they hold. It goes ahead without those that do not.
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
/// A snapshot keeps its records alive until it has been read, so this bounds what slow readers cost.
const MAX_UNREAD: usize = 2;

/// The pieces of one whole file.
pub struct Snapshot {
    pieces: Box<dyn Iterator<Item = Piece> + Send>,
    _slot: OwnedSemaphorePermit,
}

impl Iterator for Snapshot {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        self.pieces.next()
    }
}

/// The reasons for which plugins want snapshots.
pub type SnapshotRequests = mpsc::Receiver<String>;

#[derive(Debug)]
pub struct Channel {
    requests: mpsc::Sender<String>,
    receiver: Mutex<Option<SnapshotRequests>>,
    slots: Arc<Semaphore>,
    last: Mutex<Option<Instant>>,
    by_plugins: AtomicU32,
}

impl Default for Channel {
    fn default() -> Self {
        let (requests, receiver) = mpsc::channel(1);
        Self {
            requests,
            receiver: Mutex::new(Some(receiver)),
            slots: Arc::new(Semaphore::new(MAX_UNREAD)),
            last: Mutex::default(),
            by_plugins: AtomicU32::new(0),
        }
    }
}

impl Capture {
    /// For the one who writes the snapshots that plugins ask for.
    pub fn snapshot_requests(&self) -> Option<SnapshotRequests> {
        lock(&self.snapshots.receiver).take()
    }

    /// Applies the limit on how often snapshots are taken, and counts this one as taken.
    pub fn admit_snapshot(&self) -> Result<(), Status> {
        let least = Duration::from_millis(self.limits().snapshot_interval_ms.get().into());
        let mut last = lock(&self.snapshots.last);
        if let Some(wait) = last.and_then(|last| least.checked_sub(last.elapsed())) {
            let wait = wait.as_millis() + 1;
            return Err(Status::resource_exhausted(format!(
                "the last snapshot was too recent: try again in {wait} ms"
            )));
        }
        *last = Some(Instant::now());
        Ok(())
    }

    /// As [`admit_snapshot`](Self::admit_snapshot), with a limit in number too, since nobody watches the disk fill.
    pub fn admit_plugins_snapshot(&self) -> Result<(), &'static str> {
        if self.snapshots.by_plugins.load(Ordering::Relaxed) >= self.limits().snapshots_by_plugins.get() {
            return Err("the capture had reached the limit `snapshots_by_plugins`");
        }
        self.admit_snapshot().map_err(|_| "the last snapshot was too recent")?;
        self.snapshots.by_plugins.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Passes on a plugin's wish, which has been admitted.
    pub(super) fn request_snapshot(&self, lane: usize, reason: String) {
        if self.snapshots.requests.try_send(reason).is_err() {
            self.plan.seats[lane].ledger.count_loss("earlier snapshots were still being written", "snapshots", 1);
        }
    }

    pub async fn snapshot(&self, reason: String) -> Result<Snapshot, Status> {
        let slot = self.snapshots.slots.clone().try_acquire_owned();
        let slot =
            slot.map_err(|_| Status::resource_exhausted("earlier snapshots are still being read: try again later"))?;
        let (asked_ns, mut changes) = (clock::boot_ns(), self.changed.subscribe());
        let cut = self.request_cut();
        let flushed = changes.wait_for(|()| lock(&self.buffers).has_reached(&cut));
        let _ = tokio::time::timeout(FLUSH_PATIENCE, flushed).await.map(drop);

        let mut buffers = lock(&self.buffers);
        buffers.expire(asked_ns);
        let preambles: Vec<_> = buffers.lanes.iter().flat_map(|lane| lane.preamble.iter().cloned()).collect();
        let mut kept: Vec<_> = buffers.lanes.iter().flat_map(|lane| lane.peek_all()).collect();
        let is_late = |lane: usize| !buffers.lanes[lane].finished && buffers.lanes[lane].segment < cut[lane];
        let late: Vec<_> = (0..cut.len()).filter(|&lane| is_late(lane)).collect();
        drop(buffers);
        let mut receipt = self.receipt(false);
        receipt.processes = self.all_processes();
        for lane in late {
            let plugin = self.plan.seats[lane].plugin.name();
            receipt.warnings.push(format!("{plugin} was too busy to hand over its newest records for this snapshot"));
        }
        // Stable, and each lane is in order already.
        kept.sort_by_key(|&(time_ns, _)| time_ns);
        let clocks = clock::snapshot_at(kept.first().map_or(asked_ns, |&(time_ns, _)| time_ns));
        let kept = kept.into_iter().map(|(_, record)| record).collect();
        let records = [
            self.head(),
            preambles,
            self.crowded_out_records(),
            kept,
            vec![own_record(record_name::RECEIPT, &receipt)],
        ]
        .concat();

        let begin = Piece::Begin(Begin { clocks: Some(clocks), reason, repeated_bytes: 0 });
        let end = Piece::End(End { duration_ns: clock::boot_ns() - clocks.boot });
        Ok(Snapshot { pieces: Box::new([begin].into_iter().chain(into_pieces(records)).chain([end])), _slot: slot })
    }
}
