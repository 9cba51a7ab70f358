//! Counts events, without samples.

use std::ops::Range;

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;

use crate::events::Selector;
use crate::groups::{Member, members};
use crate::kernel::{self, Descriptor, Subject};
use crate::{Result, Target, machine};
use hiprofiler_access::task;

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
    places: Vec<Place>,
    events: Vec<Counter>,
    is_launch: bool,
}

#[derive(Debug)]
struct Counter {
    name: String,
    group: usize,
    /// One for each place, unless it is a thread that had ended or a CPU of another kind.
    descriptors: Result<Vec<Option<Descriptor>>>,
}

impl Counter {
    fn at(&self, place: usize) -> Option<&Descriptor> {
        self.descriptors.as_ref().ok()?[place].as_ref()
    }

    fn read(&self, places: Range<usize>) -> Result<Count> {
        let readings: std::result::Result<Vec<_>, _> =
            places.filter_map(|place| self.at(place)).map(Descriptor::read).collect();
        let (value, coverage) = scaled(&readings.map_err(|errno| ProbeError::from_io("read a counter", errno))?);
        let fault = self.descriptors.as_ref().err().cloned();
        Ok(Count { event: self.name.clone(), value: value.filter(|_| fault.is_none()), coverage, fault })
    }
}

impl Counters {
    /// An event that does not work here gets a fault in its count.
    pub fn open(access: &Access, events: &[String], target: &Target) -> Result<Self> {
        if !access.granted.counters {
            return Err(ProbeError::denied("the plugin was not granted counters"));
        }
        let members = members(events)?;
        let found = if target.is_system_wide(access)? { None } else { Some(target.find(access)?) };
        let places: Vec<_> = match &found {
            None => machine::cpus("online").into_iter().map(|cpu| (None, Place::Cpu(cpu))).collect(),
            Some(found) => {
                let threads = found.iter().flat_map(|it| it.threads().into_iter().map(move |tid| (it, tid)));
                threads.map(|(it, tid)| (Some(it), Place::Thread(tid, task::comm(tid).unwrap_or_default()))).collect()
            }
        };
        if places.is_empty() {
            return Err(ProbeError::new(ErrorKind::NotFound, "there is no such process, or none that may be observed"));
        }
        let mut counters = Vec::<Counter>::new();
        for Member { name, group, .. } in members {
            let (name, selector) = match Selector::parse(&name, access) {
                Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
                asked => match asked.clone().and_then(|asked| asked.tried(|_| {})) {
                    Ok(narrowed) if Ok(&narrowed) != asked.as_ref() => (format!("{name}:u"), Ok(narrowed)),
                    tried => (name, tried),
                },
            };
            let mut descriptors = Vec::new();
            for (selector, (process, place)) in selector.iter().cycle().zip(&places) {
                let (subject, cpu, is_there) = match *place {
                    Place::Cpu(cpu) => (Subject::Everyone, Some(cpu), None),
                    Place::Thread(tid, _) => (Subject::Thread(tid), None, process.map(|it| move || it.still_has(tid))),
                };
                let leader = counters.iter().filter(|it| it.group == group).find_map(|it| it.at(descriptors.len()));
                let attributes = attributes(selector, access, target, subject);
                descriptors.push(match Descriptor::open_under(leader, attributes, subject, cpu) {
                    Ok(opened) if is_there.is_none_or(|is_there| is_there()) => Some(opened),
                    Ok(_) | Err(Errno::SRCH | Errno::NOENT) => None,
                    Err(Errno::INVAL) if leader.is_some() => return Err(kernel::group_failure(&name)),
                    Err(errno) => return Err(kernel::open_failure(subject, errno)),
                });
            }
            counters.push(Counter { name, group, descriptors: selector.map(|_| descriptors) });
        }
        let is_launch = matches!(target, Target::Launch(_));
        if !is_launch {
            for descriptor in counters.iter().flat_map(|counter| counter.descriptors.iter().flatten().flatten()) {
                descriptor.set_enabled(true).map_err(|errno| ProbeError::from_io("start a counter", errno))?;
            }
        }
        Ok(Self { places: places.into_iter().map(|(_, place)| place).collect(), events: counters, is_launch })
    }

    /// In the order of the events.
    pub fn read(&self) -> Result<Vec<Count>> {
        self.events.iter().map(|counter| counter.read(0..self.places.len())).collect()
    }

    /// The same, for each thread or CPU by itself.
    pub fn read_each(&self) -> Result<Vec<(Place, Vec<Count>)>> {
        let at = |index: usize| self.events.iter().map(|it| it.read(index..index + 1)).collect::<Result<_>>();
        let named = |place: &Place| match *place {
            // It had the launcher's name when it was opened.
            Place::Thread(tid, _) if self.is_launch => Place::Thread(tid, task::comm(tid).unwrap_or_default()),
            _ => place.clone(),
        };
        self.places.iter().enumerate().map(|(index, place)| Ok((named(place), at(index)?))).collect()
    }
}

fn attributes(selector: &Selector, access: &Access, target: &Target, subject: Subject) -> sys::perf_event_attr {
    let mut attributes = selector.attributes();
    attributes.read_format = (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attributes.set_inherit((subject != Subject::Everyone).into());
    // A child could be outside the grant, and its count cannot be taken out again.
    attributes.set_inherit_thread((!access.granted.sees_all_processes()).into());
    attributes.set_enable_on_exec(matches!(target, Target::Launch(_)).into());
    attributes
}

/// The estimate and the coverage, from readings of count, time enabled and time running.
fn scaled(readings: &[[u64; 3]]) -> (Option<u64>, f64) {
    let sum = |index: usize| readings.iter().map(|reading| u128::from(reading[index])).sum::<u128>();
    let ran = readings.iter().map(|reading| reading.map(u128::from)).filter(|&[_, _, running]| running > 0);
    let (estimate, enabled_where_it_ran) = ran
        .fold((0, 0), |(total, time), [count, enabled, running]| (total + count * enabled / running, time + enabled));
    match sum(1) {
        _ if readings.is_empty() => (None, 0.0),
        // The target never ran, so zero is the truth.
        0 => (Some(0), 1.0),
        _ if enabled_where_it_ran == 0 => (None, 0.0),
        enabled => {
            let whole = estimate.saturating_mul(enabled) / enabled_where_it_ran;
            (Some(whole.try_into().unwrap_or(u64::MAX)), sum(2) as f64 / enabled as f64)
        }
    }
}

#[test]
fn a_multiplexed_count_is_scaled_and_one_that_never_ran_is_not_zero() {
    assert_eq!(scaled(&[[100, 40, 10], [7, 60, 60]]), (Some(407), 0.7));
    assert_eq!(scaled(&[[100, 50, 50], [0, 50, 0]]), (Some(200), 0.5));
    assert_eq!(scaled(&[[0, 40, 0]]), (None, 0.0));
    assert_eq!(scaled(&[[0, 0, 0]]), (Some(0), 1.0));
    assert_eq!(scaled(&[]), (None, 0.0));
}

#[test]
fn a_member_counts_only_while_its_leader_does() {
    let granted = hiprofiler_manifest::Capabilities::from_toml("counters = true\nprocesses = ['all']").unwrap();
    let (events, this) = (["{page-faults,task-clock}".into(), "task-clock".into()], rustix::thread::gettid());
    let target = Target::Threads(vec![this.as_raw_pid() as u32]);
    let counters = Counters::open(&Access { granted, guest: None }, &events, &target).unwrap();
    hiprofiler_skip::require!(counters.events[0].at(0).is_some(), "it needs the right to count events");
    counters.events[0].at(0).unwrap().set_enabled(false).unwrap();
    let raw = || [1, 2].map(|event| counters.events[event].at(0).unwrap().read::<3>().unwrap()[0]);
    let ([member, loner], [member_later, loner_later]) = (raw(), raw());
    assert!(member > 0 && member_later == member && loner_later > loner);
}
