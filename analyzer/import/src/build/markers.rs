//! What apps' markers, and the binder calls between apps, do to slices and counters.

use hiprofiler_columns::{NULL, Word};
use hiprofiler_marker_format::{Kind, Marker, plain_name};

use super::builder::{Arrival, Builder};
use super::frames::{Begun, QUEUED};
use super::slices::{self, Title};
use super::tracks::Owner;
use crate::ledger::Skip;
use crate::series::{Home, MARKER_SOURCE as SOURCE, Series};

/// `TF_ONE_WAY`: the caller does not wait.
const ONE_WAY: Word = 1;
/// Calls that are never seen to arrive would otherwise pile up.
const MOST_CALLS_IN_FLIGHT: usize = 100_000;

impl Builder {
    pub(super) fn marker(&mut self, ts: i64, itid: usize, text: Word) {
        let text = self.writer.text_of(text);
        let Some(marker) = Marker::parse(&text) else { return self.unparsed_marker(itid, &text) };
        if marker.kind == Kind::End {
            if !self.slices.end(ts, itid, NULL) {
                self.ledger.unmatched("tracing_mark_write");
            }
            return self.frames.end(ts, itid, self.slices.depth(itid));
        }
        // The kernel's word on the thread's process comes first: in a container, an app knows itself by another pid.
        let pid = marker.pid.unwrap_or(0);
        let ipid = self.threads.join(itid, pid.into());
        let main_thread = self.threads.processes[ipid].main_thread;
        let owner = slices::Owner { main_thread, itid };
        let title = |name, shown, category| Title::of_marker(&marker, name, shown, category, &self.writer);
        let is_matched = match marker.kind {
            Kind::Begin { name, whole } => {
                let (id, depth, tid) = (self.slices.count(), self.slices.depth(itid), self.threads.threads[itid].tid);
                self.begin_slice(ts, itid, title(name, whole, ""));
                if self.slices.count() > id {
                    self.frames.begin(Begun { ts, id, depth, itid, tid, ipid, main_thread }, plain_name(name));
                }
                true
            }
            Kind::Instant { name, track } => {
                self.begin_slice(ts, itid, title(name, name, track));
                self.slices.end(ts, itid, NULL)
            }
            Kind::AsyncBegin { name, id, category } => {
                let key = if text.starts_with('G') { category } else { plain_name(name) };
                let track = if category.is_empty() { plain_name(name) } else { category };
                let is_new =
                    self.slices.begin_async(ts, (pid, key.into(), id), owner, title(name, name, category), track);
                self.threads.threads[itid].slice_count += i64::from(is_new);
                if is_new && plain_name(name) == QUEUED {
                    self.frames.queue(ts, main_thread, id);
                }
                is_new
            }
            Kind::AsyncEnd { name, id } => {
                if plain_name(name) == QUEUED {
                    self.frames.dequeue(ts, main_thread, id);
                }
                self.slices.end_async(ts, &(pid, plain_name(name).into(), id))
            }
            Kind::TrackEnd { track, id, .. } => self.slices.end_async(ts, &(pid, track.into(), id)),
            Kind::Counter { name, value } => {
                self.sample(ts, Series::new(Home::ProcessMeasure, SOURCE, name, ""), Owner::Process(ipid), value);
                true
            }
            Kind::End => true,
        };
        if !is_matched {
            self.ledger.unmatched("tracing_mark_write");
        }
    }

    fn unparsed_marker(&mut self, itid: usize, text: &str) {
        let mut fields = text.trim_end().split('|');
        match (fields.next(), fields.next()) {
            (Some("B"), Some(_)) => self.slices.begin_skipped(itid),
            (Some("S" | "F" | "C" | "G" | "H" | "I" | "N"), Some(pid)) if pid.parse::<u32>().is_ok() => {}
            // Other text is somebody's log line, and stays in `ftrace_print`.
            _ => return,
        }
        self.ledger.skip(SOURCE, Skip::Invalid, 1, "markers", "they lack a name or a whole number");
    }

    pub(super) fn begin_slice(&mut self, ts: i64, itid: usize, title: Title) {
        self.threads.threads[itid].slice_count += 1;
        self.slices.begin(ts, itid, title);
    }

    pub(super) fn binder_sent(&mut self, ts: i64, itid: usize, [id, reply, flags]: [Word; 3]) {
        let arrival = if reply != 0 {
            self.end_binder_slice(ts, itid);
            Arrival::EndsCall
        } else if flags & ONE_WAY != 0 {
            self.begin_binder_slice(ts, itid, "binder transaction async");
            self.end_binder_slice(ts, itid);
            Arrival::IsInstant
        } else {
            self.begin_binder_slice(ts, itid, "binder transaction");
            Arrival::BeginsReply
        };
        if self.binder_in_flight.len() == MOST_CALLS_IN_FLIGHT {
            self.binder_in_flight.clear();
        }
        self.binder_in_flight.insert(id, arrival);
    }

    pub(super) fn binder_received(&mut self, ts: i64, itid: usize, id: Word) {
        match self.binder_in_flight.remove(&id) {
            Some(Arrival::BeginsReply) => self.begin_binder_slice(ts, itid, "binder reply"),
            Some(Arrival::EndsCall) => self.end_binder_slice(ts, itid),
            Some(Arrival::IsInstant) => {
                self.begin_binder_slice(ts, itid, "binder async rcv");
                self.end_binder_slice(ts, itid);
            }
            None => self.ledger.unmatched("binder_transaction_received"),
        }
    }

    fn begin_binder_slice(&mut self, ts: i64, itid: usize, name: &str) {
        self.begin_slice(ts, itid, Title::of_kernel(self.writer.text("binder"), self.writer.text(name)));
    }

    fn end_binder_slice(&mut self, ts: i64, itid: usize) {
        if !self.slices.end(ts, itid, self.writer.text("binder")) {
            self.ledger.unmatched("binder_transaction");
        }
    }
}
