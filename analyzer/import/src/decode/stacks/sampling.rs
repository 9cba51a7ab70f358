//! Follows one recorder's samples in time order, to know how long each wait lasted and where each loss lies.

use hiprofiler_columns::{NULL, Word};
use hiprofiler_stack_format::{Meaning, Unit};
use rustc_hash::FxHashMap;

use crate::decode::Output;
use crate::decode::breaks::OVERFLOW;
use crate::ledger::Dating;
use crate::queue::Item;
use crate::time::TimeRange;

/// A thread is still sampled for a moment after its exit is reported.
const LINGER_NS: i64 = 1_000_000_000;
/// Small enough for sums of a few not to overflow.
const MOST: u64 = 1 << 61;

/// A row of `stack_sample`, less its duration.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub ts: i64,
    /// The same moment, on the recorder's clock.
    pub recorded_ns: u64,
    pub measure: u32,
    pub weight: u64,
    pub stack: u32,
    pub cpu: Option<u32>,
    pub pid: Word,
    pub tid: Word,
    pub thread_name: Word,
}

impl Sample {
    fn push(self, dur: Option<u64>, is_preempted: bool, out: &mut Output) {
        let [weight, recorded] = [self.weight, self.recorded_ns].map(|number| number.min(MOST).cast_signed());
        let (dur, cpu) = (dur.map_or(NULL, |dur| dur.min(MOST).cast_signed()), self.cpu.map_or(NULL, Word::from));
        let words = &[
            dur,
            self.measure.into(),
            weight,
            self.stack.into(),
            cpu,
            self.pid,
            self.tid,
            self.thread_name,
            recorded,
            is_preempted.into(),
        ];
        out.queue.push(self.ts, Item::Row { table: out.samples_table, words });
    }

    /// The trace lasts at least as long as a wait that outlasted its other events.
    fn push_wait(self, dur: u64, is_preempted: bool, out: &mut Output) {
        let end_ts = self.ts.clamp(0, MOST.cast_signed()) + dur.min(MOST).cast_signed();
        out.facts.waits_end_ts = out.facts.waits_end_ts.max(Some(end_ts));
        self.push(Some(dur), is_preempted, out);
    }
}

#[derive(Debug, Default)]
pub struct Sampling {
    /// By tid, the sample with which each thread that is off the CPU left it, and whether it was preempted.
    away: FxHashMap<Word, (Sample, bool)>,
    exited_ts: FxHashMap<Word, i64>,
    /// By CPU, and under `None` for any.
    sampled_ts: FxHashMap<Option<u32>, i64>,
}

impl Sampling {
    pub(in crate::decode) fn sample(&mut self, sample: Sample, out: &mut Output) {
        let Sample { ts, tid, weight, .. } = sample;
        // For a recorder that has no switches, or where one was lost.
        self.switch_in(tid, ts, out);
        self.sampled_ts.extend([(sample.cpu, ts), (None, ts)]);
        out.stacks.note_sampled(sample.stack);
        out.stacks.threads.insert((tid, sample.pid), sample.thread_name);
        let measure = out.stacks.measure_of(sample.measure);
        let has_exited = || self.exited_ts.get(&tid).is_some_and(|&exit| ts.saturating_sub(exit) < LINGER_NS);
        match measure.meaning() {
            // The idle thread does not wait for anything, and a thread that has exited never comes back.
            Meaning::Leaving if tid != 0 && !has_exited() => _ = self.away.insert(tid, (sample, false)),
            Meaning::Leaving | Meaning::Other => sample.push(None, false, out),
            Meaning::Waiting => sample.push_wait(weight, false, out),
            Meaning::Running if measure.unit() == Unit::Nanoseconds => sample.push(Some(weight), false, out),
            Meaning::Running => {
                sample.push(measure.perf_event.and_then(|it| 1_000_000_000_u64.checked_div(it.frequency)), false, out);
            }
        }
    }

    pub(in crate::decode) fn switch_in(&mut self, tid: Word, ts: i64, out: &mut Output) {
        if let Some((left, is_preempted)) = self.away.remove(&tid) {
            left.push(Some(ts.saturating_sub(left.ts).max(0).cast_unsigned()), is_preempted, out);
        }
    }

    pub(in crate::decode) fn preempt(&mut self, tid: Word) {
        self.away.entry(tid).and_modify(|(_, is_preempted)| *is_preempted = true);
    }

    pub(in crate::decode) fn exit(&mut self, tid: Word, ts: i64, out: &mut Output) {
        self.switch_in(tid, ts, out);
        self.exited_ts.insert(tid, ts);
    }

    /// Samples were lost somewhere between a CPU's last one and the report of the loss.
    pub(in crate::decode) fn lose(&mut self, plugin: &str, ts: i64, cpu: Option<u32>, samples: u64, out: &mut Output) {
        let ts = ts.clamp(0, MOST.cast_signed());
        let from = self.sampled_ts.get(&cpu).or(self.sampled_ts.get(&None)).map_or(ts, |&from| from.clamp(0, ts));
        let (cpu, samples) = (cpu.map_or(NULL, Word::from), samples.min(MOST).cast_signed());
        out.stacks.gaps.push([from, ts - from, cpu, samples, out.writer.text(plugin)]);
        out.facts.ledger.date(plugin, OVERFLOW, Dating::Neighbours, TimeRange { from, to: ts });
    }

    /// A sleeping thread makes no records, so its wait goes on until the sampling ended.
    pub(in crate::decode) fn finish(self, end_ts: i64, out: &mut Output) {
        for (left, is_preempted) in self.away.into_values() {
            left.push_wait(end_ts.saturating_sub(left.ts).max(0).cast_unsigned(), is_preempted, out);
        }
    }
}
