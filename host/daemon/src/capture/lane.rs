//! The records of one plugin that wait to be read.
//!
//! A record may use ids that an earlier one in its segment defined. So a segment may lose its end, or all that is
//! left of it, and never its middle: once a record is dropped, so is the rest of its segment.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use hiprofiler_htrace::{Envelope, LENGTH_SIZE};
use hiprofiler_protos::record_name;
use hiprofiler_protos::upstream::profiler_session_config::buffer_config::Policy;
use hiprofiler_protos::v1::Gap;

use super::{Ledger, own_record};

/// What a waiting record costs beyond its bytes.
const ENTRY_OVERHEAD_BYTES: usize = 128;
const BUFFER_FULL: &str = "the reader fell behind, and the plugin's buffer was full";
const MEMORY_FULL: &str = "the flight recorder's memory was full";
const BEGINNING_UNSURE: &str = "they need earlier records, which were sent on a FetchData call that broke";

#[derive(Debug)]
pub struct Entry {
    pub frame: Bytes,
    pub segment: u64,
    pub time_ns: u64,
    gap_before: Option<Box<Gap>>,
}

#[derive(Debug)]
pub struct Lane {
    plugin: String,
    ledger: Arc<Ledger>,
    pub capacity: usize,
    /// The name of its records of stacks that will become a perf.data section.
    pub flattened: Option<String>,
    policy: Policy,
    pub preamble: Vec<Bytes>,
    pub queue: VecDeque<Entry>,
    /// The cost of the queue.
    pub bytes: usize,
    /// The segment being written, with what it has cost and when it got its first record.
    pub segment: u64,
    pub segment_bytes: usize,
    pub segment_began_ns: Option<u64>,
    /// Set, with the cause, when the present segment has lost a record.
    pub dropping: Option<&'static str>,
    /// What is missing after the last record in the queue.
    gap_at_end: Option<Box<Gap>>,
    /// What a flight recorder had to let go of while it was young enough to keep, oldest first.
    crowded_out: VecDeque<Gap>,
    pub finished: bool,
}

impl Lane {
    pub fn new(plugin: &str, ledger: Arc<Ledger>, capacity: usize, policy: Policy) -> Self {
        Self {
            plugin: plugin.to_owned(),
            ledger,
            capacity,
            flattened: None,
            policy,
            preamble: Vec::new(),
            queue: VecDeque::new(),
            bytes: 0,
            segment: 0,
            segment_bytes: 0,
            segment_began_ns: None,
            dropping: None,
            gap_at_end: None,
            crowded_out: VecDeque::new(),
            finished: false,
        }
    }

    /// A record larger than the whole buffer is admitted alone, or it could never be.
    pub fn has_room_for(&self, frame: &[u8]) -> bool {
        self.queue.is_empty() || self.bytes + self.cost(frame) <= self.capacity
    }

    /// Queues a record, or drops records as the policy says.
    pub fn push(&mut self, frame: Bytes, time_ns: u64) {
        while self.dropping.is_none() && !self.has_room_for(&frame) {
            match self.queue.front() {
                Some(oldest) if self.policy == Policy::Recycle && oldest.segment < self.segment => {
                    self.drop_oldest_segment(BUFFER_FULL);
                }
                _ => self.dropping = Some(BUFFER_FULL),
            }
        }
        if let Some(cause) = self.dropping {
            return self.drop_newest(&frame, time_ns, cause);
        }
        let cost = self.cost(&frame);
        self.bytes += cost;
        self.segment_bytes += cost;
        self.segment_began_ns.get_or_insert(time_ns);
        self.queue.push_back(Entry { frame, segment: self.segment, time_ns, gap_before: self.gap_at_end.take() });
    }

    pub fn end_segment(&mut self) {
        self.segment += 1;
        (self.segment_bytes, self.segment_began_ns, self.dropping) = (0, None, None);
    }

    /// Takes the oldest record, or first the gap before it.
    pub fn pop(&mut self) -> Option<Bytes> {
        match self.queue.front_mut()?.gap_before.take() {
            Some(gap) => Some(own_record(record_name::GAP, &*gap)),
            None => self.take_front().map(|entry| entry.frame),
        }
    }

    /// The record for the gap at the end, once nothing more can follow it.
    pub fn pop_last_gap(&mut self) -> Option<Bytes> {
        self.gap_at_end.take().map(|gap| own_record(record_name::GAP, &*gap))
    }

    /// All that [`pop`](Self::pop) would yield, each with its time, leaving the queue as it is.
    pub fn peek_all(&self) -> impl Iterator<Item = (u64, Bytes)> {
        let gap_record =
            |gap: &Option<Box<Gap>>| gap.as_deref().map(|gap| (gap.from_ns, own_record(record_name::GAP, gap)));
        let records = move |entry: &Entry| {
            gap_record(&entry.gap_before).into_iter().chain([(entry.time_ns, entry.frame.clone())])
        };
        self.queue.iter().flat_map(records).chain(gap_record(&self.gap_at_end))
    }

    /// When the oldest segment got its last record, unless it is the one being written.
    pub fn oldest_segment_ended_ns(&self) -> Option<u64> {
        let oldest = self.queue.front().map(|entry| entry.segment).filter(|&oldest| oldest < self.segment)?;
        Some(self.queue[self.queue.partition_point(|entry| entry.segment == oldest) - 1].time_ns)
    }

    /// Lets the oldest segment go because it is no longer wanted, which is not a loss.
    pub fn expire_oldest_segment(&mut self) {
        if let Some(gone) = self.take_oldest_segment("") {
            self.ledger.update(|receipt| receipt.expired_records += gone.1);
        }
    }

    /// Lets the oldest segment go before its time. That is a loss for as long as it is within `window_ns` of now.
    pub fn crowd_out_oldest_segment(&mut self, window_ns: u64) {
        /// Bounds the length of the list.
        const STEPS_PER_WINDOW: u64 = 64;
        let Some((gap, records)) = self.take_oldest_segment(MEMORY_FULL) else { return };
        let gap = Gap { records, cause: MEMORY_FULL.into(), ..*gap };
        let earlier = self.crowded_out.pop_back_if(|last| gap.to_ns - last.from_ns < window_ns / STEPS_PER_WINDOW);
        self.crowded_out.push_back(*joined(earlier.map(Box::new), gap.into()));
    }

    /// Lets go of the segments that ended before this time.
    pub fn expire_before(&mut self, time_ns: u64) {
        while let Some(gap) = self.crowded_out.pop_front_if(|gap| gap.to_ns < time_ns) {
            self.ledger.update(|receipt| receipt.expired_records += gap.records);
        }
        while self.oldest_segment_ended_ns().is_some_and(|ended| ended < time_ns) {
            self.expire_oldest_segment();
        }
    }

    /// What a flight recorder lacks of the time that it was asked to keep.
    pub fn crowded_out(&self) -> Option<Gap> {
        self.crowded_out.iter().fold(None, |all, gap| Some(joined(all, gap.clone().into()))).map(|gap| *gap)
    }

    /// Counts records that were taken and may not have arrived, and drops the rest of the last one's segment.
    pub fn lose_taken(&mut self, taken: Gap, last_segment: u64) {
        if self.queue.front().is_some_and(|next| next.segment == last_segment) {
            self.drop_oldest_segment(BEGINNING_UNSURE);
        }
        if self.segment == last_segment {
            self.dropping = Some(BEGINNING_UNSURE);
        }
        self.lose_before_queue(taken.records, Gap { plugin: self.plugin.clone(), ..taken }.into());
    }

    pub fn drop_all(&mut self, cause: &'static str) {
        if self.queue.back().is_some_and(|newest| newest.segment == self.segment) {
            self.dropping = Some(cause);
        }
        while !self.queue.is_empty() {
            self.drop_oldest_segment(cause);
        }
    }

    pub fn drop_newest(&mut self, frame: &[u8], time_ns: u64, cause: &str) {
        self.ledger.count_loss(cause, "records", 1);
        self.gap_at_end = Some(joined(self.gap_at_end.take(), self.gap_of(frame, time_ns, cause)));
    }

    fn drop_oldest_segment(&mut self, cause: &str) {
        let Some((gap, records)) = self.take_oldest_segment(cause) else { return };
        self.lose_before_queue(records, Gap { cause: cause.into(), ..*gap }.into());
    }

    fn lose_before_queue(&mut self, uncounted_records: u64, gap: Box<Gap>) {
        self.ledger.count_loss(&gap.cause, "records", uncounted_records);
        let after = self.queue.front_mut().map_or(&mut self.gap_at_end, |next| &mut next.gap_before);
        *after = Some(match after.take() {
            Some(later) => joined(Some(gap), later),
            None => gap,
        });
    }

    /// Returns the gap that it leaves, which includes earlier ones inside it, and its own count of records.
    fn take_oldest_segment(&mut self, cause: &str) -> Option<(Box<Gap>, u64)> {
        let segment = self.queue.front()?.segment;
        let (mut gap, mut records) = (None, 0);
        while self.queue.front().is_some_and(|entry| entry.segment == segment) {
            let entry = self.take_front()?;
            for part in entry.gap_before.into_iter().chain([self.gap_of(&entry.frame, entry.time_ns, cause)]) {
                gap = Some(joined(gap, part));
            }
            records += 1;
        }
        Some((gap?, records))
    }

    fn take_front(&mut self) -> Option<Entry> {
        self.queue.pop_front().inspect(|entry| self.bytes -= self.cost(&entry.frame))
    }

    fn cost(&self, frame: &[u8]) -> usize {
        frame.len() + self.growth_of(frame) + ENTRY_OVERHEAD_BYTES
    }

    /// How much longer a record says that it will be in a finished file.
    pub fn growth_of(&self, frame: &[u8]) -> usize {
        let record = self
            .flattened
            .as_ref()
            .and_then(|name| Envelope::parse(&frame[LENGTH_SIZE..]).filter(|it| it.name == name));
        record.map_or(0, |record| hiprofiler_stack_format::flat_bytes_of(record.data) as usize)
    }

    fn gap_of(&self, frame: &[u8], time_ns: u64, cause: &str) -> Box<Gap> {
        let (plugin, cause) = (self.plugin.clone(), cause.to_owned());
        Box::new(Gap { plugin, cause, from_ns: time_ns, to_ns: time_ns, records: 1, bytes: frame.len() as u64 })
    }
}

fn joined(earlier: Option<Box<Gap>>, later: Box<Gap>) -> Box<Gap> {
    let Some(mut gap) = earlier else { return later };
    gap.to_ns = later.to_ns;
    gap.records += later.records;
    gap.bytes += later.bytes;
    gap
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// Room for four records. `|` ends a segment, `<` reads one record, `!` drops all, and a letter is a record.
    fn run(policy: Policy, script: &str) -> (String, u64) {
        let ledger = Arc::new(Ledger::with_receipt(Default::default(), &Default::default()));
        let frame = |name: char| Bytes::from(Envelope { name: &name.to_string(), ..Envelope::default() }.to_frame());
        let mut lane = Lane::new("p", ledger.clone(), 4 * (frame('a').len() + ENTRY_OVERHEAD_BYTES), policy);
        let mut read = Vec::new();
        for step in script.chars() {
            match step {
                '|' => lane.end_segment(),
                '!' => lane.drop_all(""),
                '<' => read.extend(lane.pop()),
                name => lane.push(frame(name), 0),
            }
        }
        let peeked: Vec<_> = lane.peek_all().map(|(_, frame)| frame.len()).collect();
        let rest: Vec<_> = std::iter::from_fn(|| lane.pop().or_else(|| lane.pop_last_gap())).collect();
        assert_eq!(peeked.len(), rest.len());
        let shown = read.iter().chain(&rest).map(|frame| match Envelope::parse(&frame[LENGTH_SIZE..]).unwrap() {
            Envelope { name: record_name::GAP, data, .. } => Gap::decode(data).unwrap().records.to_string(),
            record => record.name.to_owned(),
        });
        (shown.collect(), ledger.receipt().losses.iter().map(|loss| loss.count).sum())
    }

    #[test]
    fn recycle_drops_the_oldest_segments_whole() {
        assert_eq!(run(Policy::Recycle, "ab|cd|e"), ("2cde".into(), 2));
        assert_eq!(run(Policy::Recycle, "ab|cd|ef|gh"), ("4efgh".into(), 4));
    }

    #[test]
    fn recycle_drops_only_the_unread_end_of_a_segment() {
        assert_eq!(run(Policy::Recycle, "abc<|def"), ("a2def".into(), 2));
    }

    #[test]
    fn flatten_drops_the_newest() {
        assert_eq!(run(Policy::Flatten, "ab|cd|ef|g"), ("abcd3".into(), 3));
    }

    #[test]
    fn a_segment_that_lost_a_record_does_not_resume() {
        for policy in [Policy::Flatten, Policy::Recycle] {
            assert_eq!(run(policy, "abcde<<f|g"), ("abcd2g".into(), 2));
            assert_eq!(run(policy, "ab!c|d"), ("3d".into(), 3));
        }
    }
}
