//! The calls of `hiprofiler:ftrace`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_contract::ftrace::{self, Batch, Constant, CpuStatistics, Layout, Options, PageSpan, Thread};
use hiprofiler_contract::{Answer, Violation};
use hiprofiler_ftrace_probe::{self as probe, Tracer, list_events};

use super::sources::Source;
use super::{Broker, needs};
use crate::capture::Ledger;

impl ftrace::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        needs(!self.declared().tracepoints.is_empty(), "used kernel events")
    }

    fn list_events(&mut self) -> Answer<Vec<String>> {
        Ok(list_events(&self.access)?)
    }

    fn tracer_open(&mut self, options: Options) -> Answer<u32> {
        self.sources.refuse_a_second::<Tracer>("tracer")?;
        let clock = match options.clock {
            ftrace::Clock::Boot => probe::Clock::Boot,
            ftrace::Clock::Monotonic => probe::Clock::Monotonic,
            ftrace::Clock::Global => probe::Clock::Global,
            ftrace::Clock::Local => probe::Clock::Local,
        };
        let options = probe::Options { buffer_kib: options.buffer_kib, clock, period_ms: options.period_ms };
        self.sources.insert(Tracer::open(&self.access, options)?)
    }

    fn tracer_get_layout(&mut self, handle: u32) -> Answer<Layout> {
        let tracer = self.sources.get::<Tracer>(handle)?;
        Ok(Layout { page_header: tracer.page_header()?, buffer_kib: tracer.buffer_kib() })
    }

    fn tracer_enable(&mut self, handle: u32, event: String) -> Answer<String> {
        let is_declared = self.declared().tracepoints.iter().any(|pattern| pattern.matches(&event));
        needs(is_declared, format_args!("enabled the kernel event {event:?}"))?;
        Ok(self.sources.get::<Tracer>(handle)?.enable(&event)?)
    }

    fn tracer_start(&mut self, handle: u32) -> Answer<()> {
        Ok(self.sources.get::<Tracer>(handle)?.start()?)
    }

    fn tracer_read(&mut self, handle: u32) -> Answer<Batch> {
        let mut bytes = Vec::with_capacity(1 << 20);
        let tracer = self.sources.get::<Tracer>(handle)?;
        let batch = tracer.read(&mut bytes)?;
        count_gaps(tracer, &self.ledger);
        if batch.lost_events > 0 {
            self.ledger.count_loss("the kernel's buffer overflowed", "events", batch.lost_events);
        }
        let probe::Batch { pages, complete_until_ns, lost_events, caught_up, stopped } = batch;
        let pages = pages.into_iter().map(|page| PageSpan { cpu: page.cpu, length: page.length }).collect();
        Ok(Batch { bytes, pages, complete_until_ns, lost_events, caught_up, stopped })
    }

    fn tracer_statistics(&mut self, handle: u32) -> Answer<Vec<CpuStatistics>> {
        Ok(self.sources.get::<Tracer>(handle)?.statistics()?.into_iter().map(statistics).collect())
    }

    fn tracer_living_threads(&mut self, handle: u32) -> Answer<Vec<Thread>> {
        Ok(self.sources.get::<Tracer>(handle)?.living_threads()?.into_iter().map(thread).collect())
    }

    fn tracer_find_threads(&mut self, handle: u32, tids: Vec<i32>) -> Answer<Vec<Thread>> {
        Ok(self.sources.get::<Tracer>(handle)?.find_threads(&tids)?.into_iter().map(thread).collect())
    }

    fn tracer_constants(&mut self, handle: u32) -> Answer<Vec<Constant>> {
        let constants = self.sources.get::<Tracer>(handle)?.constant_strings()?;
        Ok(constants.into_iter().map(|(address, text)| Constant { address, text }).collect())
    }
}

fn count_gaps(tracer: &mut Tracer, ledger: &Ledger) {
    for (cause, unit, count) in tracer.take_gaps().into_iter().filter(|gap| gap.2 > 0) {
        ledger.count_loss(cause, unit, count);
    }
}

impl Source for Tracer {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Tracer::descriptors(self).collect()
    }

    fn due(&self) -> Option<Instant> {
        self.deadline()
    }

    fn flush(&mut self) {
        Tracer::flush(self).unwrap_or_else(|error| tracing::warn!("{error}"));
    }

    fn stop(&mut self) {
        Tracer::stop(self).unwrap_or_else(|error| tracing::warn!("{error}"));
    }

    fn close(&mut self, ledger: &Ledger) {
        Source::stop(self);
        count_gaps(self, ledger);
        ledger.count_loss("the plugin ended before it had read them", "events", self.unread_events().unwrap_or(0));
    }
}

fn statistics((cpu, of): (u32, probe::CpuStatistics)) -> CpuStatistics {
    CpuStatistics {
        cpu,
        entries: of.entries,
        overrun: of.overrun,
        commit_overrun: of.commit_overrun,
        bytes: of.bytes,
        oldest_event_ns: of.oldest_event_ns,
        now_ns: of.now_ns,
        dropped_events: of.dropped_events,
        read_events: of.read_events,
    }
}

fn thread(probe::Thread { tid, tgid, name }: probe::Thread) -> Thread {
    Thread { tid, tgid, name }
}
