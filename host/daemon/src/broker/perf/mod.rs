//! The calls of `hiprofiler:perf`.

mod folders;
mod replies;

use std::os::fd::BorrowedFd;
use std::time::Instant;

use hiprofiler_contract::perf::{self, CallGraph, Count, Entry, Event, File, Location, Machine, Name, Options, Target};
use hiprofiler_contract::{Answer, ProbeError, Violation};
use hiprofiler_manifest::Spec;
use hiprofiler_perf_probe::{Counters, Sampler, members, tracepoint_of};
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_stacks::{Detail, FileId};

use super::sources::Source;
use super::unwinder::Hosted;
use super::{Broker, needs, undeclared};
use crate::capture::{Ledger, Seat};

impl perf::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        needs(self.declared().samples || self.declared().counters, "used the perf probe")
    }

    fn get_machine(&mut self) -> Answer<Machine> {
        if !self.access.granted.samples && !self.access.granted.counters {
            return Err(ProbeError::denied("the plugin was granted neither samples nor counters").into());
        }
        Ok(hiprofiler_perf_probe::machine())
    }

    fn sampler_open(&mut self, options: Options) -> Answer<u32> {
        if !options.events.is_empty() {
            self.check_tracepoints(&options.events)?;
        }
        options.probes.iter().try_for_each(|probe| self.check_probe(probe))?;
        needs(self.declared().samples, "took samples")?;
        needs(self.declared().stacks || options.call_graph == CallGraph::None, "asked for call stacks")?;
        self.sources.refuse_a_second::<Sampler>("sampler")?;
        self.check_symbol_folders(&options.symbol_folders)?;
        let is_wanted = options.runtimes && options.call_graph == CallGraph::Dwarf && self.access.granted.stacks;
        let seats = if is_wanted { self.capture.unwinder_seats(&self.catalog) } else { &[] };
        let hosted =
            |seat: &Seat| Hosted::new(&self.capture, &self.catalog, seat.clone(), self.capture.unwinders.take_tap());
        let mut sampler =
            Sampler::open(&self.access, options, seats.iter().map(|it| Box::new(hosted(it)) as _).collect())?;
        note_in_receipt(&mut sampler, &self.ledger);
        self.sources.insert(sampler)
    }

    fn sampler_events(&mut self, handle: u32) -> Answer<Vec<Event>> {
        self.with_sampler(handle, |sampler| Ok(sampler.events().to_vec()))
    }

    fn sampler_read(&mut self, handle: u32) -> Answer<Vec<Entry>> {
        self.with_sampler(handle, |sampler| Ok(sampler.read()?))
    }

    fn sampler_stop(&mut self, handle: u32) -> Answer<()> {
        self.with_sampler(handle, |sampler| {
            sampler.stop();
            Ok(())
        })
    }

    fn sampler_get_file(&mut self, handle: u32, file: u32) -> Answer<File> {
        self.with_sampler(handle, |sampler| Ok(replies::file(&sampler.file(FileId(file)))))
    }

    fn sampler_names(&mut self, handle: u32, locations: Vec<Location>, with_lines: bool) -> Answer<Vec<Name>> {
        let location = |Location { file, offset }| hiprofiler_stacks::Location { file: FileId(file), offset };
        let locations: Vec<_> = locations.into_iter().map(location).collect();
        let detail = if with_lines { Detail::Lines } else { Detail::Symbols };
        self.with_sampler(handle, |it| Ok(it.names(&locations, detail)?.into_iter().map(replies::name).collect()))
    }

    fn sampler_get_probes(&mut self, handle: u32) -> Answer<perf::Probes> {
        self.with_sampler(handle, |sampler| Ok(sampler.probes().clone()))
    }

    fn sampler_unwind(&mut self, handle: u32, moments: Vec<perf::Moment>) -> Answer<Vec<Option<perf::Sample>>> {
        self.with_sampler(handle, |sampler| Ok(sampler.unwind(&moments)?))
    }

    fn sampler_find_sleepers(&mut self, handle: u32, tids: Vec<u32>) -> Answer<()> {
        self.with_sampler(handle, |sampler| Ok(sampler.find_sleepers(&tids)?))
    }

    fn sampler_get_paths(&mut self, handle: u32, descriptors: Vec<perf::Descriptor>) -> Answer<Vec<String>> {
        needs(self.declared().arguments, "asked for the paths of open files")?;
        self.with_sampler(handle, |sampler| Ok(sampler.paths(&descriptors)?))
    }

    fn counters_open(&mut self, events: Vec<String>, target: Target) -> Answer<u32> {
        self.check_tracepoints(&events)?;
        needs(self.declared().counters, "opened counters")?;
        self.sources.insert(Counters::open(&self.access, &events, &target)?)
    }

    fn counters_read(&mut self, handle: u32) -> Answer<Vec<Count>> {
        let counters = self.sources.get::<Counters>(handle)?;
        let counts = counters.read()?;
        counters.take_warnings().iter().for_each(|warning| self.ledger.log(Level::Warning, warning));
        Ok(counts.into_iter().map(replies::count).collect())
    }
}

impl Broker {
    fn with_sampler<T>(&mut self, handle: u32, call: impl FnOnce(&mut Sampler) -> Answer<T>) -> Answer<T> {
        let sampler = self.sources.get::<Sampler>(handle)?;
        let answer = call(sampler);
        note_in_receipt(sampler, &self.ledger);
        self.capture.note_processes(std::collections::BTreeSet::from_iter(sampler.take_new_processes()));
        answer
    }

    fn check_symbol_folders(&self, asked: &[String]) -> Result<(), ProbeError> {
        if self.plugin.built_in || asked.is_empty() || folders::are_named(asked, &self.plugin.package, &self.config) {
            return Ok(());
        }
        Err(ProbeError::denied(
            "the plugin asked for a folder with symbols that its config does not name by its whole path",
        ))
    }

    /// What a probe stands for is known only once it is found, and is checked against the grant then.
    fn check_probe(&self, probe: &perf::Probe) -> Result<(), Violation> {
        needs(self.declared().arguments || !(probe.arguments || probe.text_argument.is_some()), "asked for arguments")?;
        match probe.spec.parse() {
            Ok(Spec::Tracepoint { .. }) => needs(!self.declared().tracepoints.is_empty(), "probed a kernel event"),
            Ok(_) => needs(!self.declared().probes.is_empty(), "put in a probe"),
            Err(_) => Ok(()),
        }
    }

    fn check_tracepoints(&self, events: &[String]) -> Answer<()> {
        let is_declared = |event: &String| self.declared().tracepoints.iter().any(|pattern| pattern.matches(event));
        match members(events)?.iter().filter_map(|event| tracepoint_of(&event.name)).find(|event| !is_declared(event)) {
            Some(event) => Err(undeclared(format_args!("opened the kernel event {event:?}")).into()),
            None => Ok(()),
        }
    }
}

/// Not left to the plugin, which could keep it from the user.
fn note_in_receipt(sampler: &mut Sampler, ledger: &Ledger) {
    sampler.take_warnings().iter().for_each(|warning| ledger.log(Level::Warning, warning));
    sampler.take_losses().iter().for_each(|loss| ledger.count_loss(loss.cause, loss.unit, loss.count));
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
