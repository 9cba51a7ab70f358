//! Opens a plan's events on its subjects.

use hiprofiler_access::ProbeError;
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::plan::{CHANNELS, Channel, Opening, Plan};
use super::queue::Queue;
use super::record::{Record, Writer};
use crate::Result;
use crate::kernel::{self, Descriptor, Subject};
use crate::target::Found;

/// A second listing finds the threads that began while the first ones were being opened.
const LISTINGS: usize = 2;

#[derive(Default)]
pub struct Attachments {
    /// By the process that they were opened on or, for the whole system, by the CPU.
    events: FxHashMap<u32, Vec<(Channel, Descriptor)>>,
    /// Of the events that have been closed.
    lost_earlier: [u64; CHANNELS.len()],
    count: u32,
    /// A thread that began meanwhile may have inherited events too. Only one attachment's records count for it.
    owners: FxHashMap<u32, u32>,
}

impl Attachments {
    /// For the whole system. The new events are disabled, and replace any that the CPU had.
    pub fn attach_cpu(&mut self, plan: &Plan, queue: &Queue, cpu: u32) -> Result<()> {
        queue.add_rings(plan, cpu)?;
        let opened = self.open_on(&[cpu], plan, &plan.openings, queue, Subject::Everyone)?;
        add_losses(&mut self.lost_earlier, &self.events.insert(cpu, opened).unwrap_or_default());
        Ok(())
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.events.contains_key(&pid)
    }

    /// The new events are disabled. After a failure, none of them is kept.
    pub fn attach_process(&mut self, plan: &Plan, queue: &Queue, process: &Found) -> Result<()> {
        let (mut events, mut owners) = (Vec::new(), FxHashMap::default());
        for tid in (0..LISTINGS).flat_map(|_| process.threads()) {
            if let std::collections::hash_map::Entry::Vacant(owner) = owners.entry(tid) {
                let opened = self.open(plan, &plan.openings, queue, Subject::Thread(tid))?;
                if process.still_has(tid) {
                    owner.insert(self.count);
                    events.extend(opened);
                }
            }
        }
        self.events.entry(process.pid).or_default().extend(events);
        self.owners.extend(owners);
        Ok(())
    }

    /// Follows the mappings of the process's threads that are not sampled. Call it after every `attach_process`.
    pub fn attach_bystanders(&mut self, plan: &Plan, queue: &Queue, process: &Found) -> Result<()> {
        let tasks: Vec<_> = plan.openings.iter().filter(|it| it.channel == Channel::Tasks).copied().collect();
        for tid in process.all_threads() {
            if !self.owners.contains_key(&tid) {
                let opened = self.open(plan, &tasks, queue, Subject::Thread(tid))?;
                if process.still_has(tid) {
                    self.owners.insert(tid, self.count);
                    self.events.entry(process.pid).or_default().extend(opened);
                }
            }
        }
        Ok(())
    }

    fn open(
        &mut self,
        plan: &Plan,
        openings: &[Opening],
        queue: &Queue,
        subject: Subject,
    ) -> Result<Vec<(Channel, Descriptor)>> {
        self.count += 1;
        self.open_on(&plan.cpus, plan, openings, queue, subject)
    }

    fn open_on(
        &self,
        cpus: &[u32],
        plan: &Plan,
        openings: &[Opening],
        queue: &Queue,
        subject: Subject,
    ) -> Result<Vec<(Channel, Descriptor)>> {
        // The leaders are indexes into `opened`, by group and CPU.
        let (mut opened, mut leaders) = (Vec::<(Channel, Descriptor)>::new(), FxHashMap::<_, usize>::default());
        let pairs = openings.iter().flat_map(|opening| cpus.iter().map(move |&cpu| (opening, cpu)));
        for (opening, cpu) in pairs.filter(|&(opening, cpu)| plan.is_opened_on(opening, cpu)) {
            let leader = opening.group.and_then(|group| leaders.get(&(group, cpu))).map(|&index| &opened[index].1);
            let descriptor = match Descriptor::open_under(leader, opening.attributes, subject, Some(cpu)) {
                Ok(descriptor) => descriptor,
                // A thread that has ended, or a CPU that has gone offline.
                Err(Errno::SRCH | Errno::NOENT | Errno::NODEV) => continue,
                Err(Errno::INVAL) if leader.is_some() => {
                    return Err(kernel::group_failure(&plan.events[opening.event].name));
                }
                Err(errno) => return Err(kernel::open_failure(subject, errno)),
            };
            let failed = |errno| ProbeError::from_io("connect an event to its buffer", errno);
            let mut shared = queue.lock();
            descriptor
                .write_to(shared.ring(opening.channel, cpu).ok_or(Errno::NOENT).map_err(failed)?)
                .map_err(failed)?;
            let writer = Writer::new(self.count, opening.event, &opening.attributes);
            shared.writers.insert(descriptor.id().map_err(failed)?, writer);
            if let Some(group) = opening.group {
                leaders.entry((group, cpu)).or_insert(opened.len());
            }
            opened.push((opening.channel, descriptor));
        }
        Ok(opened)
    }

    pub fn set_enabled(&self, enabled: bool, wanted: impl Fn(Channel) -> bool) {
        for (_, descriptor) in self.events.values().flatten().filter(|(channel, _)| wanted(*channel)) {
            // Fails only for an event whose thread has ended.
            let _ = descriptor.set_enabled(enabled);
        }
    }

    /// Whether a record repeats what another attachment says.
    pub fn is_duplicate(&mut self, record: &Record) -> bool {
        self.count > 1
            && record.attachment != 0
            && *self.owners.entry(record.tid).or_insert(record.attachment) != record.attachment
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.owners.remove(&tid);
    }

    /// For each channel, all that found no room, including what no record has reported yet.
    pub fn lost(&self) -> [u64; CHANNELS.len()] {
        let mut lost = self.lost_earlier;
        self.events.values().for_each(|events| add_losses(&mut lost, events));
        lost
    }

    /// Frees the descriptors of the processes that have gone, once their children have too.
    pub fn close_ended(&mut self, is_gone: impl Fn(u32) -> bool) {
        let has_ended = |&pid: &u32, events: &mut Vec<(Channel, Descriptor)>| {
            is_gone(pid) && events.iter().all(|(_, descriptor)| descriptor.has_ended())
        };
        self.events.extract_if(has_ended).for_each(|(_, events)| add_losses(&mut self.lost_earlier, &events));
    }

    /// Also takes the events off the threads that inherited them.
    pub fn close(&mut self) {
        self.events.clear();
    }
}

fn add_losses(lost: &mut [u64], events: &[(Channel, Descriptor)]) {
    for (channel, descriptor) in events {
        lost[*channel as usize] += descriptor.read().map_or(0, |[_count, lost]| lost);
    }
}
