//! The events that are open, and a thread that closes those of a probe that fires too often.
//!
//! It is a thread of its own, since a plugin that is slow or stuck must not keep a target slow.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hiprofiler_access::ProbeError;
use rustc_hash::FxHashMap;

use super::plan::{CHANNELS, Channel};
use crate::Result;
use crate::kernel::Descriptor;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// However many descriptors there are, a look waits this many times as long as the last one took.
const LOOK_PAUSES: u32 = 50;
/// A probe may use this many seconds of its budget at once.
const BURST_SECONDS: f64 = 10.0;

pub struct Opened {
    pub channel: Channel,
    pub probe: Option<usize>,
    pub descriptor: Descriptor,
    /// The id of its tracepoint, if it takes stacks, and whether the copier's program came there with it.
    pub tracepoint: Option<u64>,
    pub carries_program: bool,
}

#[derive(Default)]
pub struct Events {
    /// By the process that they were opened on or, for the whole system, by the CPU.
    pub by_owner: FxHashMap<u32, Vec<Opened>>,
    /// By process, with the thread that holds them.
    pub anchors: FxHashMap<u32, (u32, Vec<Opened>)>,
    /// Of the events that have been closed: for each channel what found no room, and each probe's hits.
    pub lost: [u64; CHANNELS.len()],
    pub hits: FxHashMap<usize, u64>,
    off: Vec<usize>,
    /// For the user, one for each probe that has been switched off.
    pub notices: Vec<String>,
}

pub fn lock(events: &Mutex<Events>) -> MutexGuard<'_, Events> {
    events.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Events {
    /// Keeps the counts of events that are about to be closed.
    pub fn retire(&mut self, events: &[Opened]) {
        for Opened { channel, probe, descriptor, .. } in events {
            let [count, lost] = descriptor.read().unwrap_or_default();
            self.lost[*channel as usize] += lost;
            probe.iter().for_each(|&probe| *self.hits.entry(probe).or_default() += count);
        }
    }

    pub fn is_off(&self, probe: usize) -> bool {
        self.off.contains(&probe)
    }

    fn all_hits(&self) -> FxHashMap<usize, u64> {
        let mut hits = self.hits.clone();
        for (probe, it) in self.by_owner.values().flatten().filter_map(|it| Some((it.probe?, &it.descriptor))) {
            *hits.entry(probe).or_default() += it.read().map_or(0, |[count, _lost]| count);
        }
        hits
    }

    /// Only closing its events takes a probe out of the code.
    fn switch_off(&mut self, probe: usize, notice: String) -> Vec<Opened> {
        let closing = Vec::from_iter(
            self.by_owner
                .values_mut()
                .chain(self.anchors.values_mut().map(|it| &mut it.1))
                .flat_map(|all| all.extract_if(.., move |it| it.probe == Some(probe))),
        );
        closing.iter().for_each(|it| _ = it.descriptor.set_enabled(false));
        self.retire(&closing);
        self.off.push(probe);
        self.notices.push(notice);
        closing
    }
}

/// Watches until it is dropped.
pub struct Watch(Option<(Sender<()>, JoinHandle<()>)>);

impl Watch {
    /// `budgets` has each probe's spelling and its hits a second.
    pub fn start(events: &Arc<Mutex<Events>>, budgets: &[(String, u32)]) -> Result<Self> {
        if budgets.is_empty() {
            return Ok(Self(None));
        }
        let ((quit, has_quit), events, budgets) = (channel(), events.clone(), budgets.to_vec());
        let watch = move || {
            // For each probe: its hits so far, and how many of them its budget has yet to pay for.
            let (mut accounts, began) = (vec![(0, 0.0); budgets.len()], Instant::now());
            let (mut looked, mut pause) = (began, LOOK_INTERVAL);
            while has_quit.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let seconds = std::mem::replace(&mut looked, Instant::now()).elapsed().as_secs_f64();
                let all_hits = lock(&events).all_hits();
                pause = LOOK_INTERVAL.max(LOOK_PAUSES * looked.elapsed());
                for (probe, hits) in all_hits {
                    let ((spec, budget), (earlier, debt)) = (&budgets[probe], &mut accounts[probe]);
                    let new = hits.saturating_sub(std::mem::replace(earlier, hits)) as f64;
                    *debt = f64::max(*debt + new - seconds * f64::from(*budget), 0.0);
                    if *debt > BURST_SECONDS * f64::from(*budget) && !lock(&events).is_off(probe) {
                        let (rate, after) = (new / seconds, began.elapsed().as_secs_f64());
                        let notice = format!(
                            "{spec} was switched off after {after:.1} s, as it fired {rate:.0} times a second and its \
                             budget is {budget}: probe less, or raise --probe-budget"
                        );
                        let closing = lock(&events).switch_off(probe, notice);
                        drop(closing);
                    }
                }
            }
        };
        let thread = std::thread::Builder::new().name("probe-budget".into()).spawn(watch);
        Ok(Self(Some((quit, thread.map_err(|error| ProbeError::from_io("start a thread", error))?))))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((quit, thread)) = self.0.take() {
            drop(quit);
            _ = thread.join();
        }
    }
}
