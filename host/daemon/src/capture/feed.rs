//! Turns a capture's buffers into the pieces of one file, or of several when it is split.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use hiprofiler_htrace::HEADER_SIZE;
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::file_piece::{Begin, End, Piece};
use hiprofiler_protos::v1::{ClockSnapshot, Receipt};
use hiprofiler_seam::BATCH_BYTES;
use tokio::time::Instant;

use super::transit::Transit;
use super::{Capture, own_record};
use crate::{clock, lock};

const RECEIPT_INTERVAL: Duration = Duration::from_secs(5);
/// Kept free under `result_max_size` for each plugin's last gap, and for what its receipt may still gain.
const RESERVE_PER_PLUGIN_BYTES: u64 = 1024;
/// After a read of this much, more is let gather for a moment. Waking the reader and the command costs as much as
/// writing some hundred KiB does.
const FLOOD_BYTES: usize = 128 << 10;
const LINGER: Duration = Duration::from_millis(50);
const FILE_FULL: &str = "the trace reached result_max_size, or the caller's quota";

/// The one reader of a capture.
#[derive(Debug)]
pub struct Feed {
    capture: Arc<Capture>,
    ready: VecDeque<Piece>,
    /// For each lane, how much of its preamble the present file has.
    preamble_sent: Vec<usize>,
    /// For each lane, what it has lately given to the present file.
    in_transit: Vec<Transit>,
    /// While a split is under way, the segment of each lane that belongs to the next file.
    cut: Option<Vec<u64>>,
    file_began_ns: u64,
    file_bytes: u64,
    /// Whether the present file has more than what every file repeats.
    file_has_data: bool,
    /// What has been taken from the lanes since the last wait.
    recent_bytes: usize,
    next_receipt: Instant,
    ended: bool,
}

impl Feed {
    pub fn new(capture: Arc<Capture>) -> Self {
        let mut feed = Self {
            ready: VecDeque::new(),
            preamble_sent: Vec::new(),
            in_transit: Vec::new(),
            cut: None,
            file_began_ns: 0,
            file_bytes: 0,
            file_has_data: false,
            recent_bytes: 0,
            next_receipt: Instant::now(),
            ended: false,
            capture,
        };
        feed.begin_file(feed.capture.began.get().copied().unwrap_or_else(clock::snapshot));
        feed
    }

    /// The next piece, or `None` after the last file's end. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<Piece> {
        let mut changes = self.capture.changed.subscribe();
        loop {
            self.refill();
            if !self.ready.is_empty() || self.ended {
                return self.ready.pop_front();
            }
            if self.capture.is_flight_recorder() {
                self.capture.finished().await;
            } else {
                let lingers = std::mem::take(&mut self.recent_bytes) >= FLOOD_BYTES;
                lock(&self.capture.buffers).reader_lingers = lingers;
                let until = if lingers { Instant::now() + LINGER } else { self.next_receipt };
                let _ = tokio::time::timeout_at(until, changes.changed()).await;
            }
        }
    }

    /// Offers `take` the next piece, if that is records and is here already. Returns whether it took them.
    pub fn offer_next_records(&mut self, take: impl FnOnce(&[u8]) -> bool) -> bool {
        self.refill();
        self.ready.pop_front_if(|piece| matches!(piece, Piece::Records(records) if take(records))).is_some()
    }

    /// Counts what a reader that has gone may not have got, and begins a file that the next can decode alone.
    pub fn start_over(&mut self) {
        self.capture.change(|buffers| {
            for (lane, transit) in buffers.lanes.iter_mut().zip(self.in_transit.drain(..)) {
                transit.into_gap().into_iter().for_each(|(gap, segment)| lane.lose_taken(gap, segment));
            }
        });
        self.capture.request_cut();
        self.ready.clear();
        self.ended = false;
        self.begin_file(clock::snapshot());
    }

    fn refill(&mut self) {
        if !self.ready.is_empty() || self.ended {
            return;
        }
        // Asked first: only then do empty lanes mean that nothing more will come.
        let finished = self.capture.is_finished();
        if self.capture.is_flight_recorder() && !finished {
            return;
        }
        if self.cut.as_mut().is_some_and(|cut| lock(&self.capture.buffers).steer_cut(cut)) {
            self.capture.ring_all();
        }
        let cut_is_reached = self.cut.as_ref().is_some_and(|cut| lock(&self.capture.buffers).has_reached(cut));
        let (records, overflowed) = self.take_records();
        let took_any = !records.is_empty();
        // Taken after the records and sent before them, so that none comes ahead of its process.
        let processes = self.capture.take_processes();
        if !processes.is_empty() {
            self.emit(vec![own_record(record_name::PROCESSES, &Receipt { processes, ..Receipt::default() })]);
        }
        self.emit(records);
        if overflowed {
            self.capture.stop_because(FILE_FULL);
            self.capture.abandon(FILE_FULL);
        } else if took_any {
            self.consider_split();
        } else if cut_is_reached && (!finished || lock(&self.capture.buffers).queued_bytes() > 0) {
            let clocks = clock::snapshot();
            self.end_file(false, clocks.boot);
            self.begin_file(clocks);
        } else if finished {
            let gaps = lock(&self.capture.buffers).lanes.iter_mut().filter_map(|lane| lane.pop_last_gap()).collect();
            self.emit([self.capture.crowded_out_records(), gaps].concat());
            self.end_file(true, self.capture.stopped_ns.get().copied().unwrap_or_default());
            self.ended = true;
        }
        if !self.ended && Instant::now() >= self.next_receipt {
            let receipt = self.capture.receipt_record(false);
            // Each repeats the logs, so a large one comes less often: receipts add at most about 1 KiB a second.
            self.next_receipt = Instant::now() + RECEIPT_INTERVAL.max(Duration::from_millis(receipt.len() as u64));
            if receipt.len() as u64 <= self.room_left() {
                self.emit(vec![receipt]);
                self.file_has_data = true;
                self.consider_split();
            }
        }
    }

    /// About one batch, preambles first and then oldest first. Also says whether the next record cannot fit.
    fn take_records(&mut self) -> (Vec<Bytes>, bool) {
        let room = self.room_left();
        let mut buffers = lock(&self.capture.buffers);
        (buffers.reader_stalled, buffers.reader_lingers) = (false, false);
        buffers.expire(self.capture.stopped_ns.get().copied().unwrap_or_default());
        let (mut records, mut bytes, mut overflowed) = (Vec::new(), 0, false);
        while bytes < BATCH_BYTES && buffers.closed.is_none() {
            let lanes = &mut buffers.lanes;
            let unsent_preamble =
                (0..lanes.len()).find(|&index| self.preamble_sent[index] < lanes[index].preamble.len());
            let in_this_file = |index: usize, segment| self.cut.as_ref().is_none_or(|cut| segment < cut[index]);
            let oldest = (0..lanes.len())
                .filter_map(|index| lanes[index].queue.front().map(|entry| (index, entry)))
                .filter(|&(index, entry)| in_this_file(index, entry.segment))
                .min_by_key(|(_, entry)| entry.time_ns);
            let (index, size) = match (unsent_preamble, oldest) {
                (Some(index), _) => (index, lanes[index].preamble[self.preamble_sent[index]].len()),
                (None, Some((index, entry))) => (index, entry.frame.len() + lanes[index].growth_of(&entry.frame)),
                (None, None) => break,
            };
            if (bytes + size) as u64 > room {
                overflowed = true;
                for ((lane, sent), seat) in lanes.iter().zip(&self.preamble_sent).zip(&self.capture.plan.seats) {
                    seat.ledger.count_loss(FILE_FULL, "records", (lane.preamble.len() - sent) as u64);
                }
                break;
            }
            let record = if unsent_preamble.is_some() {
                self.preamble_sent[index] += 1;
                Some(lanes[index].preamble[self.preamble_sent[index] - 1].clone())
            } else {
                self.file_has_data = true;
                let (waiting, next) = (lanes[index].queue.len(), &lanes[index].queue[0]);
                let (time_ns, segment, record) = (next.time_ns, next.segment, lanes[index].pop());
                // Otherwise it was the gap before that record.
                if lanes[index].queue.len() < waiting {
                    self.in_transit[index].add(size, time_ns, segment);
                }
                record
            };
            let growth = record.as_ref().map_or(0, |record| lanes[index].growth_of(record));
            self.file_bytes += growth as u64;
            self.capture.fed_bytes.fetch_add(growth as u64, Ordering::Relaxed);
            bytes += record.as_ref().map_or(0, Bytes::len) + growth;
            records.extend(record);
        }
        drop(buffers);
        self.recent_bytes += bytes;
        self.capture.room.notify_all();
        (records, overflowed)
    }

    /// What `result_max_size` leaves once the final receipt has its place.
    fn room_left(&self) -> u64 {
        self.capture.plan.max_bytes.map_or(u64::MAX, |most| {
            let reserve = RESERVE_PER_PLUGIN_BYTES * (1 + self.capture.plan.seats.len() as u64);
            most.saturating_sub(self.capture.fed_bytes() + self.capture.receipt_record(true).len() as u64 + reserve)
        })
    }

    fn consider_split(&mut self) {
        let Some(limit) = self.capture.plan.split_at_bytes.filter(|_| self.cut.is_none() && self.file_has_data) else {
            return;
        };
        // What is queued now goes into this file whatever happens, since a cut can only lie ahead.
        if self.file_bytes + lock(&self.capture.buffers).queued_bytes() as u64 >= limit {
            self.cut = Some(self.capture.request_cut());
        }
    }

    fn begin_file(&mut self, clocks: ClockSnapshot) {
        let head = [self.capture.head(), vec![self.capture.receipt_record(false)]].concat();
        let buffers = lock(&self.capture.buffers);
        let repeated = buffers.lanes.iter().zip(&self.preamble_sent).flat_map(|(lane, &sent)| &lane.preamble[..sent]);
        let repeated_bytes = head.iter().chain(repeated).map(|record| record.len() as u64).sum();
        drop(buffers);
        self.preamble_sent = vec![0; self.capture.plan.seats.len()];
        self.in_transit = vec![Transit::default(); self.capture.plan.seats.len()];
        (self.cut, self.file_began_ns, self.file_bytes, self.file_has_data) =
            (None, clocks.boot, HEADER_SIZE as u64, false);
        self.capture.fed_bytes.fetch_add(HEADER_SIZE as u64, Ordering::Relaxed);
        self.next_receipt = Instant::now() + RECEIPT_INTERVAL;
        self.ready.push_back(Piece::Begin(Begin { clocks: Some(clocks), reason: String::new(), repeated_bytes }));
        self.emit(head);
    }

    fn end_file(&mut self, is_last: bool, end_ns: u64) {
        self.emit(vec![self.capture.receipt_record(is_last)]);
        self.ready.push_back(Piece::End(End { duration_ns: end_ns.saturating_sub(self.file_began_ns) }));
    }

    fn emit(&mut self, records: Vec<Bytes>) {
        let bytes: u64 = records.iter().map(|record| record.len() as u64).sum();
        self.file_bytes += bytes;
        self.capture.fed_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.ready.extend(into_pieces(records));
    }
}

/// Joins small records, so that each costs no message and no write of its own. Large ones are not copied.
pub(super) fn into_pieces(records: Vec<Bytes>) -> impl Iterator<Item = Piece> {
    const SMALL_BYTES: usize = 32 << 10;
    let mut records = records.into_iter().peekable();
    std::iter::from_fn(move || {
        let first = records.next()?;
        if first.len() >= SMALL_BYTES {
            return Some(Piece::Records(first));
        }
        let mut joined = first.to_vec();
        while let Some(next) = records.next_if(|next| next.len() < SMALL_BYTES && joined.len() < BATCH_BYTES) {
            joined.extend_from_slice(&next);
        }
        Some(Piece::Records(joined.into()))
    })
}
