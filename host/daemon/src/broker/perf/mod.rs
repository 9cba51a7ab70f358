//! The calls of `hiprofiler:perf`.

mod folders;
mod replies;

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_perf_probe::{CallGraph, Counters, Machine, Options, Sampler, Target, members, tracepoint_of};
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_seam::perf_request::{self, OpenCounters, OpenSampler, Request, target::Kind};
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::{PerfReply, PerfRequest};
use hiprofiler_stacks::{Detail, FileId, Location};

use super::sources::Source;
use super::{Answer, Broker, Refusal, undeclared};
use crate::capture::Ledger;

impl Broker {
    pub(super) fn perf(&mut self, PerfRequest { handle, request }: PerfRequest) -> Answer {
        let mut reply = PerfReply::default();
        match request {
            _ if !self.declared().samples && !self.declared().counters => {
                return Err(undeclared("used the perf probe"));
            }
            Some(Request::GetMachine(_)) if !self.access.granted.samples && !self.access.granted.counters => {
                return Err(ProbeError::denied("the plugin was granted neither samples nor counters").into());
            }
            Some(Request::GetMachine(_)) => reply.machine = Some(replies::machine(Machine::read())),
            Some(Request::OpenSampler(open)) => return self.open_sampler(open),
            Some(Request::OpenCounters(open)) => return self.open_counters(open),
            Some(Request::ReadCounters(_)) => {
                reply.counts = self.sources.get::<Counters>(handle)?.read()?.into_iter().map(replies::count).collect();
            }
            Some(request) => {
                let sampler = self.sources.get::<Sampler>(handle)?;
                let served = serve_sampler(sampler, request, &mut reply);
                note_in_receipt(sampler, &self.ledger);
                served?;
            }
            None => {}
        }
        Ok(Some(Reply::Perf(reply)))
    }

    fn open_sampler(&mut self, open: OpenSampler) -> Answer {
        let call_graph = match open.call_graph() {
            perf_request::CallGraph::None => CallGraph::None,
            perf_request::CallGraph::FramePointers => CallGraph::FramePointers,
            perf_request::CallGraph::Dwarf => CallGraph::Dwarf,
        };
        self.check_tracepoints(&open.events)?;
        if !self.declared().samples {
            return Err(undeclared("took samples"));
        } else if call_graph != CallGraph::None && !self.declared().stacks {
            return Err(undeclared("asked for call stacks"));
        } else if self.sources.has::<Sampler>() {
            // Each takes kernel memory, a thread and a helper, which no limit of the worker covers.
            return Err(ProbeError::new(ErrorKind::Invalid, "a plugin may have only one sampler at a time").into());
        }
        self.check_symbol_folders(&open.symbol_folders)?;
        let options = Options {
            events: open.events,
            target: target(open.target),
            frequency: open.frequency,
            period: open.period,
            call_graph,
            stack_bytes: open.stack_bytes,
            kernel_frames: open.kernel_frames,
            off_cpu: open.off_cpu,
            raw: open.raw,
            inherit: open.inherit,
            cpus: open.cpus,
            buffer_pages: open.buffer_pages,
            exclude_profiler: open.exclude_profiler,
            symbol_folders: open.symbol_folders,
        };
        let mut sampler = Sampler::open(&self.access, options)?;
        note_in_receipt(&mut sampler, &self.ledger);
        Ok(Some(Reply::Handle(self.sources.insert(sampler)?)))
    }

    fn open_counters(&mut self, open: OpenCounters) -> Answer {
        self.check_tracepoints(&open.events)?;
        if !self.declared().counters {
            return Err(undeclared("opened counters"));
        }
        let counters = Counters::open(&self.access, &open.events, &target(open.target))?;
        Ok(Some(Reply::Handle(self.sources.insert(counters)?)))
    }

    fn check_symbol_folders(&self, asked: &[String]) -> Result<(), ProbeError> {
        if self.plugin.built_in || asked.is_empty() || folders::are_named(asked, &self.plugin.package, &self.config) {
            return Ok(());
        }
        Err(ProbeError::denied(
            "the plugin asked for a folder with symbols that its config does not name by its whole path",
        ))
    }

    fn check_tracepoints(&self, events: &[String]) -> Result<(), Refusal> {
        let is_declared = |event: &String| self.declared().tracepoints.iter().any(|pattern| pattern.matches(event));
        match members(events)?.iter().filter_map(|event| tracepoint_of(&event.name)).find(|event| !is_declared(event)) {
            Some(event) => Err(undeclared(format_args!("opened the kernel event {event:?}"))),
            None => Ok(()),
        }
    }
}

fn serve_sampler(sampler: &mut Sampler, request: Request, reply: &mut PerfReply) -> Result<(), ProbeError> {
    match request {
        Request::Events(_) => reply.events = sampler.events().iter().cloned().map(replies::event).collect(),
        Request::Read(_) => reply.entries = sampler.read()?.into_iter().map(replies::entry).collect(),
        Request::Stop(_) => sampler.stop(),
        Request::GetFile(file) => reply.file = Some(replies::file(sampler.file(FileId(file)))),
        Request::Names(asked) => {
            let location = |(&file, &offset)| Location { file: FileId(file), offset };
            let locations: Vec<_> = asked.files.iter().zip(&asked.offsets).map(location).collect();
            let detail = if asked.with_lines { Detail::Lines } else { Detail::Symbols };
            reply.names = sampler.names(&locations, detail)?.into_iter().map(replies::name).collect();
        }
        Request::GetMachine(_) | Request::OpenSampler(_) | Request::OpenCounters(_) | Request::ReadCounters(_) => {}
    }
    Ok(())
}

/// Not left to the plugin, which could keep it from the user.
fn note_in_receipt(sampler: &mut Sampler, ledger: &Ledger) {
    sampler.take_warnings().iter().for_each(|warning| ledger.log(Level::Warning, warning));
    sampler.take_losses().iter().for_each(|loss| ledger.count_loss(loss.cause, loss.unit, loss.count));
}

fn target(target: Option<perf_request::Target>) -> Target {
    let target = target.unwrap_or_default();
    match target.kind() {
        Kind::All => Target::All,
        Kind::Processes => Target::Processes(target.ids),
        Kind::Threads => Target::Threads(target.ids),
        Kind::Named => Target::Named(target.name),
        Kind::Launch => Target::Launch(target.ids.first().copied().unwrap_or(0)),
    }
}

impl Source for Sampler {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.descriptor()]
    }

    fn due(&self) -> Option<Instant> {
        Sampler::due(self)
    }

    fn flush(&mut self) {
        Sampler::flush(self);
    }

    fn stop(&mut self) {
        Sampler::stop(self);
    }

    fn close(&mut self, ledger: &Ledger) {
        let cpu_time = Sampler::close(self);
        ledger.update(|receipt| receipt.cpu_ns += cpu_time.as_nanos() as u64);
        note_in_receipt(self, ledger);
    }
}

/// Counters never wake their plugin.
impl Source for Counters {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn due(&self) -> Option<Instant> {
        None
    }

    fn flush(&mut self) {}

    fn stop(&mut self) {}
}
