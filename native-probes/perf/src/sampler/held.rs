//! The stack copies that wait for a plugin to want them, which it seldom does.

use std::collections::VecDeque;

use hiprofiler_contract::perf::Moment;
use rustc_hash::FxHashMap;

use super::record::Record;

const RECENT_BYTES: usize = 32 << 20;
const LAST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Held {
    /// In order of time.
    recent: VecDeque<Record>,
    /// By thread, the last that has left `recent`. One that has slept for long is still where that shows.
    last: FxHashMap<u32, Record>,
    bytes: [usize; 2],
}

impl Held {
    pub fn add(&mut self, record: Record) {
        self.bytes[0] += record.size();
        self.recent.push_back(record);
    }

    /// Makes room. Until then, all of the last batch can be had.
    pub fn trim(&mut self) {
        while self.bytes[0] > RECENT_BYTES
            && let Some(oldest) = self.recent.pop_front()
        {
            self.bytes[0] -= oldest.size();
            self.bytes[1] += oldest.size();
            self.bytes[1] -= self.last.insert(oldest.tid, oldest).map_or(0, |record| record.size());
        }
        if self.bytes[1] > LAST_BYTES {
            let mut times = Vec::from_iter(self.last.values().map(|record| record.time_ns));
            let (_, &mut middle, _) = times.select_nth_unstable(self.last.len() / 2);
            self.last.retain(|_, record| record.time_ns > middle);
            self.bytes[1] = self.last.values().map(Record::size).sum();
        }
    }

    pub fn get(&self, Moment { tid, time_ns }: Moment) -> Option<&Record> {
        let from = self.recent.partition_point(|record| record.time_ns < time_ns);
        let mut then = self.recent.range(from..).take_while(|record| record.time_ns == time_ns);
        then.find(|record| record.tid == tid).or(self.last.get(&tid).filter(|record| record.time_ns == time_ns))
    }
}
