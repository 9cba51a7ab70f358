//! Counts events, without samples.

mod tally;
#[cfg(test)]
mod tests;

use hiprofiler_access::{Access, ErrorKind, ProbeError, task};
use hiprofiler_perf_abi::{self as sys, perf_event_attr};
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use crate::cpus::{self, Hotplug};
use crate::events::Selector;
use crate::groups::{Member, members};
use crate::kernel::{self, Descriptor, Subject};
use crate::target::Found;
use crate::{Result, Target};
use tally::{Tally, scaled};

/// One event's count.
#[derive(Debug, Clone, PartialEq)]
pub struct Count {
    /// As it was asked for, with `:u` if only user space could be counted.
    pub event: String,
    /// Scaled up for the time that it had to share the hardware. `None` when it has not run, or cannot.
    pub value: Option<u64>,
    /// The share of the time that it ran.
    pub coverage: f64,
    /// Why it cannot run.
    pub fault: Option<ProbeError>,
}

/// Where a part of a count was taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// When the whole system is counted.
    Cpu(u32),
    /// With its name. The threads and children that it starts count as its own.
    Thread(u32, String),
}

/// Counts from the moment that it is opened, for the target's present threads and those that they start.
#[derive(Debug)]
pub struct Counters {
    access: Access,
    events: Vec<Event>,
    /// Each with a tally for each event.
    places: Vec<(Place, Vec<Tally>)>,
    /// When the whole system is counted.
    hotplug: Option<Hotplug>,
    /// Before Linux 5.13 a counter that new threads inherit goes to children too. Where those may be outside the grant
    /// nothing is inherited, and these processes are watched for new threads.
    watched: Option<Vec<Found>>,
    is_launch: bool,
    warnings: Vec<String>,
}

#[derive(Debug)]
struct Event {
    name: String,
    group: usize,
    selector: Result<Selector>,
    /// Whether a thread needs it once for each CPU, since it or its group belongs to a kind of core.
    is_split: bool,
    /// The CPUs whose kind of core cannot count it.
    lacking: Vec<u32>,
    is_lack_told: bool,
}

impl Counters {
    /// An event that does not work here gets a fault in its count.
    pub fn open(access: &Access, events: &[String], target: &Target) -> Result<Self> {
        let are_mixed = cpus::are_mixed();
        let mut threads_only = Selector::silent().attributes();
        threads_only.set_inherit(1);
        threads_only.set_inherit_thread(1);
        let can_inherit = Descriptor::open(threads_only, Subject::ThisThread, None).err() != Some(Errno::INVAL);
        Self::open_on(access, events, target, can_inherit, |selector| {
            let lacking =
                || cpus::present().into_iter().filter(|&cpu| cpus::lacks(cpu, selector.attributes())).collect();
            (are_mixed && selector.is_hardware()).then(lacking)
        })
    }

    /// `lacking` gives the CPUs that lack an event, or `None` if it does not depend on the kind of core.
    fn open_on(
        access: &Access,
        names: &[String],
        target: &Target,
        can_inherit_in_threads: bool,
        lacking: impl Fn(&Selector) -> Option<Vec<u32>>,
    ) -> Result<Self> {
        if !access.granted.counters {
            return Err(ProbeError::denied("the plugin was not granted counters"));
        }
        let mut events = Vec::<Event>::new();
        for Member { name, group, .. } in members(&crate::expand(names, access)?)? {
            let (name, selector) = match Selector::parse(&name, access) {
                Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
                asked => match asked.clone().and_then(|asked| asked.tried(|_| {})) {
                    Ok(narrowed) if Ok(&narrowed) != asked.as_ref() => (format!("{name}:u"), Ok(narrowed)),
                    tried => (name, tried),
                },
            };
            let lacking = selector.as_ref().ok().and_then(&lacking);
            let (is_split, lacking) = (lacking.is_some(), lacking.unwrap_or_default());
            events.push(Event { name, group, selector, is_split, lacking, is_lack_told: false });
        }
        for group in events.chunk_by_mut(|one, next| one.group == next.group) {
            let is_split = group.iter().any(|event| event.is_split);
            group.iter_mut().for_each(|event| event.is_split = is_split);
        }
        let (access, is_launch) = (access.clone(), matches!(target, Target::Launch(_)));
        let watched = (!can_inherit_in_threads && !access.granted.sees_all_processes()).then(Vec::new);
        let late = "before Linux 5.13 a new thread is counted only from the next reading: grant all processes to count it whole";
        let warnings = Vec::from_iter(watched.is_some().then(|| late.into()));
        let mut counters = Self { access, events, places: Vec::new(), hotplug: None, watched, is_launch, warnings };
        if !crate::target::is_system_wide(target, &counters.access)? {
            counters.move_to(target)?;
        } else if counters.events.iter().any(|event| event.selector.is_ok()) {
            counters.hotplug = Some(Hotplug::new());
            counters.follow_cpus()?;
            counters.warnings.clear();
        }
        Ok(counters)
    }

    /// Goes on with other processes in place of the present ones, whose counts are kept.
    pub fn move_to(&mut self, target: &Target) -> Result<()> {
        let found = crate::target::find(target, &self.access)?;
        let threads = Vec::from_iter(found.iter().flat_map(|it| it.threads().into_iter().map(move |tid| (it, tid))));
        if threads.is_empty() {
            return Err(ProbeError::new(ErrorKind::NotFound, "there is no such process, or none that may be observed"));
        }
        // A new process may have inherited the old counters.
        self.places.iter_mut().flat_map(|(_, tallies)| tallies).try_for_each(Tally::retire)?;
        self.add_threads(threads, !self.is_launch)?;
        self.watched = self.watched.take().map(|_| found);
        Ok(())
    }

    fn add_threads(&mut self, threads: Vec<(&Found, u32)>, starts: bool) -> Result<()> {
        let (first, present) = (self.places.len(), cpus::present());
        for (process, tid) in threads {
            let mut tallies = self.no_tallies();
            self.open_at(Subject::Thread(tid), &present, &mut tallies)?;
            let tallies = if process.still_has(tid) { tallies } else { self.no_tallies() };
            self.places.push((Place::Thread(tid, task::comm(tid).unwrap_or_default()), tallies));
        }
        self.places[first..].iter().filter(|_| starts).try_for_each(|(_, tallies)| start(tallies))
    }

    fn follow_threads(&mut self) -> Result<()> {
        let Some(watched) = self.watched.as_mut().map(std::mem::take) else { return Ok(()) };
        let mut threads =
            FxHashMap::from_iter(watched.iter().flat_map(|it| it.threads().into_iter().map(move |tid| (tid, it))));
        for (place, tallies) in &mut self.places {
            // Those that have ended give their descriptors back.
            if matches!(place, Place::Thread(tid, _) if threads.remove(tid).is_none()) {
                tallies.iter_mut().try_for_each(Tally::retire)?;
            }
        }
        let added = self.add_threads(threads.into_iter().map(|(tid, it)| (it, tid)).collect(), true);
        self.watched = Some(watched);
        added
    }

    /// When the whole system is counted, takes in the CPUs that have come online. Each reading does too, but a CPU is
    /// not counted until then, so call it often.
    pub fn follow_cpus(&mut self) -> Result<()> {
        let Some((arrived, since)) = self.hotplug.as_mut().map(Hotplug::arrivals).transpose()? else { return Ok(()) };
        for &cpu in &arrived {
            let place = Place::Cpu(cpu);
            let index = self.places.partition_point(|(other, _)| matches!(*other, Place::Cpu(other) if other < cpu));
            if self.places.get(index).is_none_or(|(other, _)| *other != place) {
                self.places.insert(index, (place, self.no_tallies()));
            }
            self.places[index].1.iter_mut().try_for_each(Tally::retire)?;
            let mut tallies = std::mem::take(&mut self.places[index].1);
            let opened = self.open_at(Subject::Everyone, &[cpu], &mut tallies).and_then(|()| start(&tallies));
            self.places[index].1 = tallies;
            opened?;
        }
        if !arrived.is_empty() {
            let (cpus, ms) = (cpus::in_words(&arrived), since.as_millis() + 1);
            self.warnings.push(format!("{cpus} came online, and went uncounted for up to {ms} ms"));
        }
        Ok(())
    }

    fn no_tallies(&self) -> Vec<Tally> {
        self.events.iter().map(|_| Tally::default()).collect()
    }

    /// The new events are disabled.
    fn open_at(&self, subject: Subject, cpus: &[u32], tallies: &mut [Tally]) -> Result<()> {
        let is_everyone = subject == Subject::Everyone;
        for cpu in cpus.iter().copied().map(Some).chain([None]) {
            // The group, and the event that leads it on this CPU.
            let mut lead: Option<(usize, usize)> = None;
            for (index, event) in self.events.iter().enumerate() {
                let Some(selector) =
                    event.selector.as_ref().ok().filter(|_| cpu.is_some() == (event.is_split || is_everyone))
                else {
                    continue;
                };
                let is_lacking = cpu.is_some_and(|cpu| event.lacking.contains(&cpu));
                let leader = lead.filter(|&(group, _)| group == event.group && !is_lacking);
                let leader = leader.and_then(|(_, leader)| tallies[leader].parts.last());
                let attributes =
                    self.attributes(&if is_lacking { Selector::silent() } else { selector.clone() }, subject);
                match Descriptor::open_under(leader, attributes, subject, cpu) {
                    Ok(opened) if is_lacking => tallies[index].stand_ins.push(opened),
                    Ok(opened) => {
                        lead = if leader.is_some() { lead } else { Some((event.group, index)) };
                        tallies[index].parts.push(opened);
                    }
                    // A thread that has ended, or a CPU that has gone offline.
                    Err(Errno::SRCH | Errno::NOENT | Errno::NODEV) => {}
                    Err(Errno::INVAL) if leader.is_some() => return Err(kernel::group_failure(&event.name)),
                    Err(errno) => return Err(kernel::open_failure(subject, errno)),
                }
            }
        }
        Ok(())
    }

    fn attributes(&self, selector: &Selector, subject: Subject) -> perf_event_attr {
        let mut attributes = selector.attributes();
        attributes.read_format = (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        let inherits = subject != Subject::Everyone && self.watched.is_none();
        attributes.set_inherit(inherits.into());
        // A child could be outside the grant, and its count cannot be taken out again.
        attributes.set_inherit_thread((inherits && !self.access.granted.sees_all_processes()).into());
        attributes.set_enable_on_exec(self.is_launch.into());
        attributes
    }

    /// In the order of the events.
    pub fn read(&mut self) -> Result<Vec<Count>> {
        self.follow_cpus()?;
        self.follow_threads()?;
        self.counts(&self.places)
    }

    /// The same, for each thread or CPU by itself.
    pub fn read_each(&self) -> Result<Vec<(Place, Vec<Count>)>> {
        let named = |place: &Place| match *place {
            // It had the launcher's name when it was opened.
            Place::Thread(tid, _) if self.is_launch => Place::Thread(tid, task::comm(tid).unwrap_or_default()),
            _ => place.clone(),
        };
        self.places.chunks(1).map(|place| Ok((named(&place[0].0), self.counts(place)?))).collect()
    }

    fn counts(&self, places: &[(Place, Vec<Tally>)]) -> Result<Vec<Count>> {
        let count = |(index, event): (usize, &Event)| {
            let readings = places.iter().filter_map(|(_, tallies)| tallies[index].read().transpose());
            let (value, coverage) = scaled(&readings.collect::<Result<Vec<_>>>()?);
            Ok(Count { event: event.name.clone(), value, coverage, fault: event.selector.clone().err() })
        };
        self.events.iter().enumerate().map(count).collect()
    }

    /// What the counts leave out. Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        for event in self.events.iter_mut().filter(|event| !event.is_lack_told && !event.lacking.is_empty()) {
            let lacking = Vec::from_iter(cpus::online().into_iter().filter(|cpu| event.lacking.contains(cpu)));
            if !lacking.is_empty() {
                event.is_lack_told = true;
                let (name, cpus) = (&event.name, cpus::in_words(&lacking));
                self.warnings.push(format!("{name} leaves out {cpus}, whose kind of core cannot count it"));
            }
        }
        std::mem::take(&mut self.warnings)
    }
}

fn start(tallies: &[Tally]) -> Result<()> {
    let mut descriptors = tallies.iter().flat_map(|tally| tally.stand_ins.iter().chain(&tally.parts));
    descriptors.try_for_each(|it| it.set_enabled(true)).map_err(|errno| ProbeError::from_io("start a counter", errno))
}
