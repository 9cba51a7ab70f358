//! How long runnable threads wait for a CPU. An example of a streaming plugin: it reads every context switch, and
//! writes one small histogram for each sample interval.

use std::collections::HashMap;

use hiprofiler_sdk::ftrace::{Event, Tracer};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin};

use messages::runqueue_latency::{Bucket, Config, Histogram, Wait};

hiprofiler_sdk::include_messages!();

const IDLE: i64 = 0;
/// The bits of `prev_state` that say why a thread cannot run. One that was preempted has none of them.
const BLOCKED: i64 = 0xff;

struct RunQueueLatency {
    tracer: Tracer,
    waits: Waits,
}

impl Plugin for RunQueueLatency {
    type Config = Config;
    type Report = Histogram;

    fn start(config: Config) -> Result<Self> {
        let tracer = Tracer::record(&["sched/sched_switch", "sched/sched_wakeup", "sched/sched_wakeup_new"])?;
        Ok(Self { tracer, waits: Waits { config, ..Waits::default() } })
    }

    fn report(&mut self, why: Wake) -> Result<Option<Histogram>> {
        if self.tracer.fetch()?.lost_events > 0 {
            // Their ends may be among the lost events.
            self.waits.runnable_since_ns.clear();
        }
        self.tracer.deliver(false, |event| _ = self.waits.follow(event));
        Ok(if why == Wake::Interval { self.waits.take_histogram() } else { None })
    }

    fn checkpoint(&mut self) -> Result<()> {
        if let Some(histogram) = self.waits.take_histogram() {
            Output::main().write(&histogram);
        }
        Ok(())
    }
}

/// The counting, which calls nothing of the host and so can be tested natively.
#[derive(Default)]
struct Waits {
    config: Config,
    runnable_since_ns: HashMap<i64, u64>,
    /// Has every bucket up to the longest wait's.
    histogram: Histogram,
}

impl Waits {
    /// `None` when the event ends no wait.
    fn follow(&mut self, event: &Event) -> Option<()> {
        if event.name() != "sched/sched_switch" {
            self.runnable_since_ns.entry(event.integer("pid")?).or_insert(event.timestamp_ns);
            return None;
        }
        let (previous, next) = (event.integer("prev_pid")?, event.integer("next_pid")?);
        if previous != IDLE && event.integer("prev_state")? & BLOCKED == 0 {
            self.runnable_since_ns.insert(previous, event.timestamp_ns);
        } else {
            // A thread can be woken before it has left the CPU, which begins no wait.
            self.runnable_since_ns.remove(&previous);
        }
        let start_ns = self.runnable_since_ns.remove(&next)?;
        let (name, wanted) = (event.text("next_comm")?, &self.config.thread_names);
        if wanted.is_empty() || wanted.iter().any(|wanted| *wanted == name) {
            self.count(start_ns, event.timestamp_ns.saturating_sub(start_ns), next as i32, &name);
        }
        Some(())
    }

    fn count(&mut self, start_ns: u64, duration_ns: u64, tid: i32, thread_name: &str) {
        let Histogram { buckets, waits, total_ns, longest } = &mut self.histogram;
        let index = (duration_ns / 1000).checked_ilog2().map_or(0, |log| log as usize + 1);
        buckets.extend((buckets.len()..=index).map(|index| Bucket { below_us: 1 << index, waits: 0 }));
        buckets[index].waits += 1;
        *waits += 1;
        *total_ns += duration_ns;
        if longest.as_ref().is_none_or(|longest| duration_ns > longest.duration_ns) {
            *longest = Some(Wait { start_ns, duration_ns, tid, thread_name: thread_name.into() });
        }
    }

    fn take_histogram(&mut self) -> Option<Histogram> {
        let mut histogram = std::mem::take(&mut self.histogram);
        histogram.buckets.retain(|bucket| bucket.waits > 0);
        (histogram.waits > 0).then_some(histogram)
    }
}

export_plugin!(RunQueueLatency);

#[cfg(test)]
mod tests {
    use hiprofiler_sdk::ftrace::format::{Common, EventFormat};
    use hiprofiler_sdk::ftrace::{Constants, EventType};

    use super::*;

    fn follow(waits: &mut Waits, time_us: u64, name: &str, fields: &[(&str, u8)]) {
        let line = |(at, (field, _)): (usize, &(&str, u8))| format!("field:u8 {field}; offset:{}; size:1;\n", 9 + at);
        let lines: String = fields.iter().enumerate().map(line).collect();
        let text = format!("name: e\nID: 1\nfield:char next_comm[1]; offset:8; size:1;\n{lines}");
        let kind = &EventType { index: 0, name: name.into(), format: EventFormat::parse(&text, 8).unwrap() };
        let data: Vec<u8> = [0; 8].into_iter().chain([b'x']).chain(fields.iter().map(|field| field.1)).collect();
        let (common, constants) = (Common::read(&data).unwrap(), &Constants::new());
        waits.follow(&Event { kind, cpu: 0, timestamp_ns: time_us * 1000, common, data: &data, constants });
    }

    #[test]
    fn a_wait_begins_at_a_wakeup_or_a_preemption() {
        let mut waits = Waits::default();
        let switch = |from, state, to| [("prev_pid", from), ("prev_state", state), ("next_pid", to)];
        follow(&mut waits, 10, "sched/sched_wakeup", &[("pid", 2)]);
        follow(&mut waits, 13, "sched/sched_switch", &switch(1, 0, 2));
        follow(&mut waits, 20, "sched/sched_wakeup", &[("pid", 2)]);
        follow(&mut waits, 113, "sched/sched_switch", &switch(2, 1, 1));
        follow(&mut waits, 900, "sched/sched_switch", &switch(1, 1, 2));
        let histogram = Histogram {
            buckets: vec![Bucket { below_us: 4, waits: 1 }, Bucket { below_us: 128, waits: 1 }],
            waits: 2,
            total_ns: 103_000,
            longest: Some(Wait { start_ns: 13_000, duration_ns: 100_000, tid: 1, thread_name: "x".into() }),
        };
        assert_eq!((waits.take_histogram(), waits.take_histogram()), (Some(histogram), None));
    }
}
