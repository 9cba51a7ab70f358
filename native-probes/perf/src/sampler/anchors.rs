//! Keeps uprobes in a process whose parent or first threads have ended.
//!
//! The kernel leaves a uprobe only in processes where some event's first thread lives. But to switch faster, it swaps the
//! events of two threads that inherited the same ones, so a survivor may hold only those of the dead. From Linux 6.12,
//! one kind of event forbids the swap. Before, each process gets an anchor: an idle event that is not inherited, and so
//! is never swapped.

use hiprofiler_access::{clock::boot_ns, task};
use hiprofiler_perf_abi::PERF_SAMPLE_READ;
use rustc_hash::FxHashMap;

use super::opened::Opened;
use super::plan::{Channel, Plan};
use super::record::{Body, Record};
use super::{Happening, Loss, Sampler};
use crate::kernel::{Descriptor, Subject};

const MAY_BE_BARE: &str =
    "before Linux 6.12, a process can be without its probes for a moment when its parent or a thread ends";

/// The new processes that had no anchor yet at the time of the latest record. Each has its parent, and when it got one.
#[derive(Default)]
pub(super) struct Unanchored(FxHashMap<u32, (u32, u64)>);

impl Unanchored {
    /// How many of them this thread's end may have left without probes.
    fn harmed_by_exit(&mut self, pid: u32, tid: u32, time_ns: u64) -> u64 {
        self.0.retain(|&process, &mut (_, until_ns)| until_ns > time_ns && process != tid);
        self.0.extract_if(|&process, &mut (parent, _)| pid == process || pid == parent).count() as u64
    }
}

impl Plan {
    pub(super) fn keep_probes_in_place(&mut self) {
        let of_program = |it: &super::plan::Opening| {
            let event =
                self.probe_event(it.event).filter(|event| event.is_in_program && it.channel == Channel::Hits)?;
            let mut attributes = it.attributes;
            attributes.set_inherit(0);
            attributes.set_enable_on_exec(0);
            Some((event.probe, attributes))
        };
        let anchors = Vec::from_iter(self.openings.iter().filter(|_| !self.is_system_wide).filter_map(of_program));
        let Some(tasks) = self.openings.iter_mut().find(|it| it.channel == Channel::Tasks && !anchors.is_empty())
        else {
            return;
        };
        let mut forbidding = tasks.attributes;
        forbidding.sample_type |= u64::from(PERF_SAMPLE_READ);
        match Descriptor::open(forbidding, Subject::ThisThread, None) {
            Ok(_) => tasks.attributes = forbidding,
            Err(_) => self.anchors = anchors,
        }
    }
}

impl Sampler {
    pub(super) fn follow_with_anchors(&mut self, batch: &[Record]) {
        let mut may_be_bare = false;
        for record in batch.iter().filter(|_| !self.plan.anchors.is_empty() && !self.is_stopped) {
            let Body::Task { pid, tid, what } = &record.body else { continue };
            let holder = self.attachments.lock().anchors.get(pid).map(|it| it.0);
            let is_needed = match what {
                Happening::Forked(_) => holder.is_none(),
                Happening::Exited(_) => holder == Some(*tid),
                _ => matches!(what, Happening::Executed(_)),
            };
            let is_anchored_anew = is_needed && self.anchor(*pid);
            match what {
                Happening::Forked(parent) if parent.pid != *pid && self.observer.is_showing(*pid) => {
                    self.unanchored.0.insert(*pid, (parent.pid, boot_ns()));
                }
                Happening::Exited(_) => {
                    let count = self.unanchored.harmed_by_exit(*pid, *tid, record.time_ns).max(is_anchored_anew.into());
                    let loss = Loss { cause: MAY_BE_BARE, unit: "stretches of calls", count };
                    self.observer.losses.extend((count > 0).then_some(loss));
                    may_be_bare |= count > 0;
                }
                _ => {}
            }
        }
        if may_be_bare {
            self.restore_probes();
        }
    }

    /// An anchor brings no probe back to a process whose new thread has inherited an event. But the first event of any
    /// other process makes the kernel go over them all.
    fn restore_probes(&self) {
        let events = self.attachments.lock();
        for &(_, attributes) in self.plan.anchors.iter().filter(|it| !events.is_off(it.0)) {
            _ = Descriptor::open(attributes, Subject::ThisThread, None);
        }
    }

    /// Replaces the process's anchors, and returns whether it has any. One that has ended keeps none.
    pub(super) fn anchor(&self, pid: u32) -> bool {
        let mut events = self.attachments.lock();
        let on_thread = |tid| {
            let open = |&(probe, attributes): &(usize, _)| {
                let descriptor = Descriptor::open(attributes, Subject::Thread(tid), None).ok()?;
                Some(Opened {
                    channel: Channel::Hits,
                    probe: Some(probe),
                    descriptor,
                    tracepoint: None,
                    carries_program: false,
                })
            };
            (tid, self.plan.anchors.iter().filter(|it| !events.is_off(it.0)).filter_map(open).collect())
        };
        let is_wanted = !self.plan.anchors.is_empty() && self.observer.is_showing(pid);
        match is_wanted.then(|| task::living_thread(pid)).flatten().map(on_thread) {
            Some(anchors) => events.anchors.insert(pid, anchors),
            None => events.anchors.remove(&pid),
        };
        events.anchors.get(&pid).is_some_and(|it| !it.1.is_empty())
    }
}

#[test]
fn only_the_end_of_a_parent_or_a_thread_before_the_anchor_is_a_loss() {
    let harmed = |exits: &[(u32, u32, u64)]| {
        let mut unanchored = Unanchored([(20, (10, 100))].into_iter().collect());
        exits.iter().map(|&(pid, tid, time_ns)| unanchored.harmed_by_exit(pid, tid, time_ns)).sum::<u64>()
    };
    assert_eq!([harmed(&[(10, 10, 99)]), harmed(&[(20, 21, 98), (10, 10, 99)])], [1, 1]);
    assert_eq!([harmed(&[(10, 10, 101)]), harmed(&[(30, 30, 99)]), harmed(&[(20, 20, 98), (10, 10, 99)])], [0; 3]);
}
