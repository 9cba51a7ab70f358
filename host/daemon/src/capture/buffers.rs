//! The lanes of one capture together: when each plugin should end its segment, and what a flight recorder keeps.

use bytes::Bytes;
use hiprofiler_protos::upstream::profiler_session_config::buffer_config::Policy;
use hiprofiler_protos::v1::{Gap, KeepLast};

use super::Plan;
use super::lane::Lane;

/// A buffer holds about this many segments, so that dropping one frees a small share of it.
const SEGMENTS_PER_BUFFER: usize = 8;
/// What a reader that lingers is woken for.
const GATHERED_BYTES: usize = 1536 << 10;

#[derive(Debug)]
pub struct Buffers {
    pub lanes: Vec<Lane>,
    keep_last: Option<KeepLast>,
    period_ns: Option<u64>,
    /// For each lane, the segment that a snapshot or a split waits for it to reach.
    wanted_segments: Vec<u64>,
    /// Set once nothing more will be read, with the cause that later records are counted under.
    pub closed: Option<&'static str>,
    /// Set when a wait for the reader has timed out, and cleared by its next read.
    pub reader_stalled: bool,
    /// Set while the reader waits for records to gather.
    pub reader_lingers: bool,
}

impl Buffers {
    pub fn new(plan: &Plan) -> Self {
        let lanes = plan.seats.iter().map(|seat| {
            let (capacity, policy) = match plan.keep_last {
                Some(KeepLast { bytes: 0, .. }) => (seat.buffer_bytes, Policy::Recycle),
                Some(KeepLast { bytes, .. }) => (bytes as usize, Policy::Recycle),
                None => (seat.buffer_bytes, seat.policy),
            };
            let mut lane = Lane::new(seat.plugin.name(), seat.ledger.clone(), capacity, policy);
            let manifest = &seat.plugin.package.manifest;
            let is_stacks =
                |stream: &&str| manifest.all_streams().any(|it| it == (*stream, hiprofiler_stack_format::MESSAGE));
            let stream = manifest.section.as_ref().map(|section| section.stream.as_str()).filter(is_stacks);
            lane.flattened = stream.filter(|_| !plan.is_compact).map(|stream| manifest.record_name(stream));
            lane
        });
        Self {
            lanes: lanes.collect(),
            keep_last: plan.keep_last,
            period_ns: plan.period_ns,
            wanted_segments: vec![0; plan.seats.len()],
            closed: None,
            reader_stalled: false,
            reader_lingers: false,
        }
    }

    /// Whether it is worth giving the reader a moment before this record causes a loss.
    pub fn should_wait(&self, lane: usize, frame: &[u8]) -> bool {
        let lane = &self.lanes[lane];
        self.keep_last.is_none() && !self.reader_stalled && lane.dropping.is_none() && !lane.has_room_for(frame)
    }

    /// Whether to wake the reader for what this lane has just been given.
    pub fn is_worth_reading(&self, lane: usize) -> bool {
        let lane = &self.lanes[lane];
        !self.reader_lingers || lane.bytes >= GATHERED_BYTES.min(lane.capacity / SEGMENTS_PER_BUFFER)
    }

    pub fn push(&mut self, lane: usize, frame: Bytes, time_ns: u64) {
        if let Some(cause) = self.closed {
            return self.lanes[lane].drop_newest(&frame, time_ns, cause);
        }
        if let Some(keep_last) = self.keep_last {
            self.expire(time_ns);
            while !self.lanes[lane].has_room_for(&frame) && self.expire_for_room(lane) {}
            // The largest lane gives way, so that a busy plugin does not cost a quiet one its history.
            while keep_last.bytes != 0 && (self.queued_bytes() + frame.len()) as u64 > keep_last.bytes {
                let largest = (0..self.lanes.len()).max_by_key(|&index| self.lanes[index].bytes).unwrap_or(lane);
                if !self.expire_for_room(largest) {
                    break;
                }
            }
        }
        self.lanes[lane].push(frame, time_ns);
    }

    /// Lets go of what a flight recorder no longer needs in order to cover its time.
    pub fn expire(&mut self, now_ns: u64) {
        let Some(window_ns) = self.window_ns() else { return };
        self.lanes.iter_mut().for_each(|lane| lane.expire_before(now_ns.saturating_sub(window_ns)));
    }

    /// What the plugins lack of the time that a flight recorder was asked to keep.
    pub fn crowded_out(&self) -> Vec<Gap> {
        self.lanes.iter().filter_map(Lane::crowded_out).collect()
    }

    /// Asks every plugin to end its segment. Returns the segment that each will then be in.
    pub fn request_cut(&mut self) -> Vec<u64> {
        self.wanted_segments = self.lanes.iter().map(|lane| lane.segment + 1).collect();
        self.wanted_segments.clone()
    }

    /// Keeps a plugin that is slow to reach a split from overflowing those that wait for it. A lane that is filling
    /// up goes on in the old file, and is asked again once the others are there. Returns whether any was asked.
    pub fn steer_cut(&mut self, cut: &mut [u64]) -> bool {
        const POSTPONED: u64 = u64::MAX;
        let is_late =
            |(lane, &segment): (&Lane, &u64)| segment != POSTPONED && !lane.finished && lane.segment < segment;
        let any_is_late = self.lanes.iter().zip(&*cut).any(is_late);
        let mut asked = false;
        for ((lane, segment), wanted) in self.lanes.iter().zip(cut).zip(&mut self.wanted_segments) {
            if any_is_late && lane.segment >= *segment && lane.bytes > lane.capacity / 2 {
                *segment = POSTPONED;
            } else if !any_is_late && *segment == POSTPONED {
                (*segment, *wanted, asked) = (lane.segment + 1, lane.segment + 1, true);
            }
        }
        asked
    }

    pub fn has_reached(&self, cut: &[u64]) -> bool {
        self.lanes.iter().zip(cut).all(|(lane, &segment)| lane.finished || lane.segment >= segment)
    }

    pub fn is_cut_wanted(&self, lane: usize) -> bool {
        self.lanes[lane].segment < self.wanted_segments[lane]
    }

    pub fn is_segment_due(&self, lane: usize, now_ns: u64) -> bool {
        let lane = &self.lanes[lane];
        let age_ns = lane.segment_began_ns.map(|began| now_ns.saturating_sub(began));
        let is_old =
            age_ns.zip(self.window_ns()).is_some_and(|(age, window)| age >= window / SEGMENTS_PER_BUFFER as u64);
        let is_past_period =
            lane.segment_began_ns.zip(self.period_ns).is_some_and(|(began, period)| began / period < now_ns / period);
        lane.dropping.is_some() || is_old || is_past_period || lane.segment_bytes > lane.capacity / SEGMENTS_PER_BUFFER
    }

    pub fn queued_bytes(&self) -> usize {
        self.lanes.iter().map(|lane| lane.bytes).sum()
    }

    pub fn all_finished(&self) -> bool {
        self.lanes.iter().all(|lane| lane.finished)
    }

    /// Drops what waits, and counts it as lost.
    pub fn drop_all(&mut self, cause: &'static str) {
        self.lanes.iter_mut().for_each(|lane| lane.drop_all(cause));
    }

    fn expire_for_room(&mut self, lane: usize) -> bool {
        let has_ended_segment = self.lanes[lane].oldest_segment_ended_ns().is_some();
        match self.window_ns() {
            _ if !has_ended_segment => {}
            Some(window_ns) => self.lanes[lane].crowd_out_oldest_segment(window_ns),
            None => self.lanes[lane].expire_oldest_segment(),
        }
        has_ended_segment
    }

    fn window_ns(&self) -> Option<u64> {
        self.keep_last.map(|keep_last| keep_last.milliseconds.saturating_mul(1_000_000)).filter(|&window| window != 0)
    }
}
