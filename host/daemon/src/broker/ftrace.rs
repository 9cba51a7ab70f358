//! The calls of `hiprofiler:ftrace`.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_probe::{Batch, Clock, CpuStatistics, Options, Thread, Tracer, list_events};
use hiprofiler_seam::ftrace_reply::{self, Constant, PageSpan};
use hiprofiler_seam::ftrace_request::{self, Open, Request};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::{FtraceReply, FtraceRequest};

use super::sources::Source;
use super::{Answer, Broker, undeclared};
use crate::capture::Ledger;

impl Broker {
    pub(super) fn ftrace(&mut self, FtraceRequest { handle, request }: FtraceRequest, bulk: &mut Vec<u8>) -> Answer {
        let declared = &self.declared().tracepoints;
        let mut reply = FtraceReply::default();
        match request {
            _ if declared.is_empty() => return Err(undeclared("used kernel events")),
            Some(Request::Enable(event)) if !declared.iter().any(|pattern| pattern.matches(&event)) => {
                return Err(undeclared(format_args!("enabled the kernel event {event:?}")));
            }
            Some(Request::ListEvents(_)) => reply.events = list_events(&self.access)?,
            Some(Request::Open(open)) => return self.open_tracer(open),
            Some(Request::GetLayout(_)) => {
                let tracer: &Tracer = self.sources.get(handle)?;
                (reply.text, reply.buffer_kib) = (tracer.page_header()?, tracer.buffer_kib());
            }
            Some(Request::Enable(event)) => reply.text = self.sources.get::<Tracer>(handle)?.enable(&event)?,
            Some(Request::Start(_)) => self.sources.get::<Tracer>(handle)?.start()?,
            Some(Request::Read(_)) => {
                let read = self.sources.get::<Tracer>(handle)?.read(bulk)?;
                if read.lost_events > 0 {
                    self.ledger.count_loss("the kernel's buffer overflowed", "events", read.lost_events);
                }
                reply.batch = Some(batch(read));
            }
            Some(Request::Statistics(_)) => {
                reply.statistics =
                    self.sources.get::<Tracer>(handle)?.statistics()?.into_iter().map(statistics).collect();
            }
            Some(Request::LivingThreads(_)) => {
                reply.threads = threads(self.sources.get::<Tracer>(handle)?.living_threads()?);
            }
            Some(Request::FindThreads(find)) => {
                reply.threads = threads(self.sources.get::<Tracer>(handle)?.find_threads(&find.tids)?);
            }
            Some(Request::Constants(_)) => {
                let constants = self.sources.get::<Tracer>(handle)?.constant_strings()?;
                reply.constants = constants.into_iter().map(|(address, text)| Constant { address, text }).collect();
            }
            None => {}
        }
        Ok(Some(Reply::Ftrace(reply)))
    }

    fn open_tracer(&mut self, open: Open) -> Answer {
        // Each takes kernel memory, which no limit of the worker covers.
        if self.sources.has::<Tracer>() {
            return Err(ProbeError::new(ErrorKind::Invalid, "a plugin may have only one tracer at a time").into());
        }
        let clock = match open.clock() {
            ftrace_request::Clock::Boot => Clock::Boot,
            ftrace_request::Clock::Monotonic => Clock::Monotonic,
            ftrace_request::Clock::Global => Clock::Global,
            ftrace_request::Clock::Local => Clock::Local,
        };
        let tracer =
            Tracer::open(&self.access, Options { buffer_kib: open.buffer_kib, clock, period_ms: open.period_ms })?;
        Ok(Some(Reply::Handle(self.sources.insert(tracer)?)))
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
        ledger.count_loss("the plugin ended before it had read them", "events", self.unread_events().unwrap_or(0));
    }
}

fn batch(Batch { pages, complete_until_ns, lost_events, caught_up, stopped }: Batch) -> ftrace_reply::Batch {
    let pages = pages.into_iter().map(|page| PageSpan { cpu: page.cpu, length: page.length }).collect();
    ftrace_reply::Batch { pages, complete_until_ns, lost_events, caught_up, stopped }
}

fn statistics((cpu, of): (u32, CpuStatistics)) -> ftrace_reply::CpuStatistics {
    ftrace_reply::CpuStatistics {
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

fn threads(threads: Vec<Thread>) -> Vec<ftrace_reply::Thread> {
    threads.into_iter().map(|it| ftrace_reply::Thread { tid: it.tid, tgid: it.tgid, name: it.name.into() }).collect()
}
