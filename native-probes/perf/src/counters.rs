//! Counts events, without samples.

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;

use crate::events::{MOST_EVENTS, Selector};
use crate::kernel::{self, Descriptor, Subject};
use crate::{Result, Target, machine};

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

/// Counts from the moment that it is opened, for the target's present threads and those that they start.
#[derive(Debug)]
pub struct Counters(Vec<(String, Result<Vec<Descriptor>>)>);

impl Counters {
    /// An event that does not work here gets a fault in its count.
    pub fn open(access: &Access, events: &[String], target: &Target) -> Result<Self> {
        if !access.granted.counters {
            return Err(ProbeError::denied("the plugin was not granted counters"));
        } else if !(1..=MOST_EVENTS).contains(&events.len()) {
            return Err(ProbeError::new(ErrorKind::Invalid, format!("name from 1 to {MOST_EVENTS} events")));
        }
        let found = if target.is_system_wide(access)? { None } else { Some(target.find(access)?) };
        let places: Vec<_> = match &found {
            None => machine::cpus("online").into_iter().map(|cpu| (None, Subject::Everyone, Some(cpu))).collect(),
            Some(found) => {
                let threads = found.iter().flat_map(|it| it.threads().into_iter().map(move |tid| (it, tid)));
                threads.map(|(process, tid)| (Some((process, tid)), Subject::Thread(tid), None)).collect()
            }
        };
        if places.is_empty() {
            return Err(ProbeError::new(ErrorKind::NotFound, "there is no such process, or none that may be observed"));
        }
        let mut counters = Vec::new();
        for name in events {
            let (name, selector) = match Selector::parse(name, access) {
                Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
                asked => match asked.clone().and_then(|asked| asked.tried(|_| {})) {
                    Ok(narrowed) if Ok(&narrowed) != asked.as_ref() => (format!("{name}:u"), Ok(narrowed)),
                    tried => (name.clone(), tried),
                },
            };
            let mut descriptors = Vec::new();
            for (selector, &(thread, subject, cpu)) in selector.iter().cycle().zip(&places) {
                match Descriptor::open(attributes(selector, access, target, subject), subject, cpu) {
                    Ok(opened) if thread.is_none_or(|(process, tid)| process.still_has(tid)) => {
                        descriptors.push(opened)
                    }
                    // A thread that has ended, or a CPU of another kind.
                    Ok(_) | Err(Errno::SRCH | Errno::NOENT) => {}
                    Err(errno) => return Err(kernel::open_failure(subject, errno)),
                }
            }
            counters.push((name, selector.map(|_| descriptors)));
        }
        if !matches!(target, Target::Launch(_)) {
            for descriptor in counters.iter().flat_map(|(_, opened)| opened.iter().flatten()) {
                descriptor.set_enabled(true).map_err(|errno| ProbeError::from_io("start a counter", errno))?;
            }
        }
        Ok(Self(counters))
    }

    /// In the order of the events.
    pub fn read(&self) -> Result<Vec<Count>> {
        let count = |(event, opened): &(String, Result<Vec<Descriptor>>)| {
            let readings: std::result::Result<Vec<_>, _> = opened.iter().flatten().map(Descriptor::read).collect();
            let (value, coverage) = scaled(&readings.map_err(|errno| ProbeError::from_io("read a counter", errno))?);
            let fault = opened.as_ref().err().cloned();
            Ok(Count { event: event.clone(), value: value.filter(|_| fault.is_none()), coverage, fault })
        };
        self.0.iter().map(count).collect()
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
}
