//! Opens a plan's events on its subjects.

use std::sync::{Arc, Mutex, MutexGuard};

use hiprofiler_access::ProbeError;
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::equip::Equipment;
use super::opened::{Events, Opened, lock};
use super::plan::{Channel, Opening, Plan};
use super::queue::Queue;
use super::record::{Record, Writer};
use crate::Result;
use crate::kernel::{self, Descriptor, Subject};
use crate::target::Found;

/// A second listing finds the threads that began while the first ones were being opened.
const LISTINGS: usize = 2;

#[derive(Default)]
pub struct Attachments {
    pub events: Arc<Mutex<Events>>,
    /// Or why the kernel refused. `None` without stack copies.
    pub equipment: Option<std::result::Result<Equipment, Errno>>,
    count: u32,
    /// A thread that began meanwhile may have inherited events too. Only one attachment's records count for it.
    owners: FxHashMap<u32, u32>,
}

impl Attachments {
    /// For the whole system. The new events are disabled, and replace any that the CPU had.
    pub fn attach_cpu(&mut self, plan: &Plan, queue: &Queue, cpu: u32) -> Result<()> {
        queue.add_rings(plan, cpu)?;
        self.equipment.iter_mut().flatten().for_each(|equipment| equipment.renew(cpu));
        let opened = self.open_on(&[cpu], plan, &plan.openings, queue, Subject::Everyone)?;
        let mut events = self.lock();
        let replaced = events.by_owner.insert(cpu, opened).unwrap_or_default();
        events.retire(&replaced);
        Ok(())
    }

    /// Beside those of a target, the events that fire in any thread. They are enabled.
    pub fn attach_everywhere(&mut self, plan: &Plan, queue: &Queue) -> Result<()> {
        let opened = self.open_on(&crate::cpus::online(), plan, &plan.openings, queue, Subject::Everyone)?;
        opened.iter().for_each(|it| _ = it.descriptor.set_enabled(true));
        self.lock().by_owner.insert(0, opened);
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, Events> {
        lock(&self.events)
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.lock().by_owner.contains_key(&pid)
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
        self.lock().by_owner.entry(process.pid).or_default().extend(events);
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
                    self.lock().by_owner.entry(process.pid).or_default().extend(opened);
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, plan: &Plan, openings: &[Opening], queue: &Queue, subject: Subject) -> Result<Vec<Opened>> {
        self.count += 1;
        self.open_on(&plan.cpus, plan, openings, queue, subject)
    }

    fn open_on(
        &mut self,
        cpus: &[u32],
        plan: &Plan,
        openings: &[Opening],
        queue: &Queue,
        subject: Subject,
    ) -> Result<Vec<Opened>> {
        // The leaders are indexes into `opened`, by group and CPU.
        let (mut opened, mut leaders) = (Vec::<Opened>::new(), FxHashMap::<_, usize>::default());
        let pairs = openings.iter().flat_map(|opening| cpus.iter().map(move |&cpu| (opening, cpu)));
        for (opening, cpu) in pairs.filter(|&(opening, cpu)| plan.is_opened_on(opening, cpu)) {
            let event = plan.probe_event(opening.event).filter(|_| opening.channel == Channel::Hits);
            let (probe, is_everywhere) = (event.map(|it| it.probe), event.is_some_and(|it| it.is_everywhere));
            let is_off = probe.is_some_and(|probe| self.lock().is_off(probe));
            if is_off || (!plan.is_system_wide && is_everywhere != (subject == Subject::Everyone)) {
                continue;
            }
            let leader =
                opening.group.and_then(|group| leaders.get(&(group, cpu))).map(|&index| &opened[index].descriptor);
            let descriptor = match Descriptor::open_under(leader, opening.attributes, subject, Some(cpu)) {
                Ok(descriptor) => descriptor,
                // A thread that has ended, or a CPU that has gone offline.
                Err(Errno::SRCH | Errno::NOENT | Errno::NODEV) => continue,
                Err(Errno::INVAL) if leader.is_some() => {
                    return Err(kernel::group_failure(&plan.events[opening.event].name));
                }
                Err(errno)
                    if let Some(probe) = probe
                        && !kernel::is_refusal(errno)
                        && errno != Errno::MFILE =>
                {
                    return Err(ProbeError::from_io(format_args!("put in {}", plan.probes.budgets[probe].0), errno));
                }
                Err(errno) => return Err(kernel::open_failure(subject, errno)),
            };
            let failed = |errno| ProbeError::from_io("connect an event to its buffer", errno);
            let mut shared = queue.lock();
            descriptor
                .write_to(shared.ring(opening.channel, cpu).ok_or(Errno::NOENT).map_err(failed)?)
                .map_err(failed)?;
            let writer = Writer::new(if is_everywhere { 0 } else { self.count }, opening.event, &opening.attributes);
            shared.writers.insert(descriptor.id().map_err(failed)?, writer);
            if let Some(group) = opening.group {
                leaders.entry((group, cpu)).or_insert(opened.len());
            }
            let equipped = self.equipment.iter_mut().flatten().next().map(|it| it.equip(&descriptor, opening));
            let tracepoint = equipped.transpose().inspect_err(|&errno| self.equipment = Some(Err(errno)));
            let tracepoint = tracepoint.ok().flatten().flatten();
            opened.push(Opened { channel: opening.channel, probe, descriptor, tracepoint, carries_program: false });
        }
        Ok(opened)
    }

    pub fn set_enabled(&self, enabled: bool, wanted: impl Fn(Channel) -> bool) {
        for Opened { descriptor, .. } in self.lock().by_owner.values().flatten().filter(|it| wanted(it.channel)) {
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

    /// Frees the descriptors of the processes that have gone, once their children have too.
    pub fn close_ended(&mut self, is_gone: impl Fn(u32) -> bool) {
        let has_ended =
            |&pid: &u32, events: &mut Vec<Opened>| is_gone(pid) && events.iter().all(|it| it.descriptor.has_ended());
        let mut events = self.lock();
        let ended = Vec::from_iter(events.by_owner.extract_if(has_ended).flat_map(|(_, ended)| ended));
        events.retire(&ended);
    }

    /// Also takes the events off the threads that inherited them, and the probes out of their code.
    pub fn close(&mut self) {
        let mut events = self.lock();
        events.anchors.clear();
        let all = Vec::from_iter(events.by_owner.drain().flat_map(|(_, opened)| opened));
        events.retire(&all);
    }
}
