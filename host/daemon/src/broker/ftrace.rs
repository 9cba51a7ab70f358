//! The calls of `hiprofiler:ftrace`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_contract::ftrace::{self, Batch, Constant, CpuStatistics, Layout, Options, Thread};
use hiprofiler_contract::{Answer, Violation};
use hiprofiler_ftrace_probe::{Tracer, list_events};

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
        let tracer = self.sources.get::<Tracer>(handle)?;
        let batch = tracer.read()?;
        count_gaps(tracer, &self.ledger);
        if batch.lost_events > 0 {
            self.ledger.count_loss("the kernel's buffer overflowed", "events", batch.lost_events);
        }
        Ok(batch)
    }

    fn tracer_statistics(&mut self, handle: u32) -> Answer<Vec<CpuStatistics>> {
        Ok(self.sources.get::<Tracer>(handle)?.statistics()?)
    }

    fn tracer_living_threads(&mut self, handle: u32) -> Answer<Vec<Thread>> {
        Ok(self.sources.get::<Tracer>(handle)?.living_threads()?)
    }

    fn tracer_find_threads(&mut self, handle: u32, tids: Vec<i32>) -> Answer<Vec<Thread>> {
        Ok(self.sources.get::<Tracer>(handle)?.find_threads(&tids)?)
    }

    fn tracer_constants(&mut self, handle: u32) -> Answer<Vec<Constant>> {
        Ok(self.sources.get::<Tracer>(handle)?.constant_strings()?)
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
