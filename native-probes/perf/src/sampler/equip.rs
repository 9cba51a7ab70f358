//! Puts the [`Copier`] on a sampler's events.

use hiprofiler_perf_abi as sys;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;

use super::opened::Events;
use super::plan::{Channel, Opening, silent_event};
use super::queue::Queue;
use super::record::{COPY, Writer};
use crate::copier::{Copier, Hook, Watches};
use crate::kernel::{Descriptor, Subject};

pub struct Equipment {
    copier: Copier,
    /// The channels whose events have a program, and the events that take its output there, by CPU.
    channels: FxHashSet<Channel>,
    outputs: FxHashMap<(Channel, u32), Descriptor>,
}

impl Equipment {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self { copier: Copier::new()?, channels: FxHashSet::default(), outputs: FxHashMap::default() })
    }

    /// For an event that has just been opened, since only the threads that start later inherit a program. Returns the
    /// tracepoint that is to get one when there is something to watch.
    pub fn equip(&mut self, event: &Descriptor, opening: &Opening) -> Result<Option<u64>, Errno> {
        let Opening { channel, attributes, .. } = *opening;
        if attributes.sample_stack_user == 0 {
            return Ok(None);
        } else if attributes.type_ == sys::PERF_TYPE_TRACEPOINT {
            return Ok(Some(attributes.config));
        }
        self.channels.insert(channel);
        self.copier.equip(event, channel as usize, Hook::Counter).map(|()| None)
    }

    /// Costs nothing until there is a watch.
    pub fn follow(&mut self, watches: &mut Watches, events: &mut Events, queue: &Queue) -> Result<(), Errno> {
        self.copier.follow(watches);
        if watches.is_empty() {
            return Ok(());
        }
        // A tracepoint's program lasts as long as the one event that brought it.
        let carriers = events.by_owner.values().flatten().filter(|it| it.carries_program);
        let mut served = FxHashSet::from_iter(carriers.filter_map(|it| it.tracepoint));
        for event in
            events.by_owner.values_mut().flatten().filter(|it| it.tracepoint.is_some_and(|id| served.insert(id)))
        {
            let mut equip = |hook| self.copier.equip(&event.descriptor, event.channel as usize, hook);
            equip(Hook::Tracepoint).or_else(|_| equip(Hook::DynamicProbe))?;
            event.carries_program = true;
            self.channels.insert(event.channel);
        }
        let mut shared = queue.lock();
        for (channel, cpu) in shared.places() {
            if !self.channels.contains(&channel) || self.outputs.contains_key(&(channel, cpu)) {
                continue;
            }
            let mut attributes = silent_event();
            attributes.config = sys::PERF_COUNT_SW_BPF_OUTPUT.into();
            attributes.sample_type |= u64::from(sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_RAW);
            attributes.sample_period = 1;
            attributes.set_disabled(0);
            let output = match Descriptor::open(attributes, Subject::Everyone, Some(cpu)) {
                // It is offline.
                Err(Errno::NODEV) => continue,
                output => output?,
            };
            output.write_to(shared.ring(channel, cpu).ok_or(Errno::NOENT)?)?;
            shared.writers.insert(output.id()?, Writer::new(0, COPY, &attributes));
            self.copier.set_output(channel as usize, cpu, &output)?;
            self.outputs.insert((channel, cpu), output);
        }
        Ok(())
    }

    /// An event on a CPU does not outlast its absence.
    pub fn renew(&mut self, cpu: u32) {
        self.outputs.retain(|&(_, on), _| on != cpu);
    }
}
