//! Settles what will be sampled: the options, less what the grant or this machine does not allow.

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_perf_abi::{self as sys, perf_event_attr};
use hiprofiler_stacks::{Arch, Stacks};

use super::dispatchers::FRAMES_TO_CALLER;
use super::{CallGraph, Event, Options};
use crate::events::{Family, Selector};
use crate::groups::{Member, members};
use crate::kernel::{self, Descriptor, Subject};
use crate::probes::{FIRST_SITE, Probes};
use crate::{Result, Target, cpus, target};

const DEFAULT_FREQUENCY: u32 = 4000;
/// The kernel's timer for the clock events fires no sooner, whatever period it is given.
const LEAST_CLOCK_PERIOD_NS: u64 = 10_000;
pub const MOST_STACK_BYTES: u32 = 65528;
const MOST_SPARSE_HERTZ: u32 = 50;
const MOST_PAGES: u32 = 1024;
const MOST_SYMBOL_FOLDERS: usize = 16;
const NOT_HARDWARE: [u32; 2] = [sys::PERF_TYPE_SOFTWARE, sys::PERF_TYPE_TRACEPOINT];
/// hiperf's name. The software event fires at the same moments, and needs no tracefs.
const OFF_CPU_EVENT: &str = "sched:sched_switch";

/// Each CPU has a ring for each of these, so that a flood of samples costs no mapping, and each loss has its unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Tasks,
    Switches,
    Samples,
    Hits,
}

pub const CHANNELS: [Channel; 4] = [Channel::Tasks, Channel::Switches, Channel::Samples, Channel::Hits];

/// One `perf_event_attr`, to be opened on every CPU for every subject.
#[derive(Clone, Copy)]
pub struct Opening {
    pub channel: Channel,
    /// For samples, an index into the plan's events. For hits, `FIRST_SITE` plus one into the probes' events.
    pub event: usize,
    /// Neighbours with the same number are opened as one group.
    pub group: Option<usize>,
    pub attributes: perf_event_attr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Alone,
    InGroup(usize),
    OffCpu,
}

pub struct Plan {
    pub options: Options,
    pub events: Vec<Event>,
    pub openings: Vec<Opening>,
    pub off_cpu_event: Option<usize>,
    pub is_system_wide: bool,
    /// Whether samples are so few that a process is looked at only once it has one. See `urgency`.
    pub is_sparse: bool,
    /// Those that may come to run the target: the online ones, and the offline ones that take its events.
    pub cpus: Vec<u32>,
    /// The events, by their indexes, that a CPU's kind of core cannot take.
    lacking: Vec<(usize, u32)>,
    pub sees_kernel: bool,
    pub probes: Probes,
    /// The events that each process needs a copy of. See `anchors`.
    pub anchors: Vec<(usize, perf_event_attr)>,
}

impl Plan {
    pub fn new(access: &Access, mut options: Options, stacks: &mut Stacks, warnings: &mut Vec<String>) -> Result<Self> {
        check(access, &options)?;
        let is_system_wide = target::is_system_wide(&options.target, access)?;
        if is_system_wide && !hiprofiler_access::task::proc_has_kernel_ids() {
            warnings
                .push("processes outside this container have pid 0, and no names or stacks: record on the host".into());
        }
        let sees_kernel = access.granted.kernel_addresses && access.check_system_wide("").is_ok();
        if options.raw && !(sees_kernel && access.granted.sees_all_processes()) {
            warnings.push("tracepoints' payloads are left out: they need kernel addresses and all processes".into());
            options.raw = false;
        }
        options.kernel_frames &= sees_kernel;
        fill_in_defaults(&mut options, warnings)?;
        let (events, openings, off_cpu_event) = (Vec::new(), Vec::new(), None);
        let (cpus, lacking) = (cpus::online(), Vec::new());
        let targets = if options.probes.is_empty() { Vec::new() } else { target::find(&options.target, access)? };
        let pids = Vec::from_iter(targets.iter().map(|process| process.pid));
        let probes = Probes::new(access, &options.probes, (&pids, options.target != Target::All), stacks, warnings)?;
        let anchors = Vec::new();
        let mut plan = Self {
            options,
            events,
            openings,
            off_cpu_event,
            is_system_wide,
            is_sparse: false,
            cpus,
            lacking,
            sees_kernel,
            probes,
            anchors,
        };
        plan.add_companion(Channel::Tasks, |attributes| {
            attributes.set_mmap(1);
            attributes.set_mmap2(1);
            attributes.set_comm(1);
            attributes.set_comm_exec(1);
            attributes.set_task(1);
        });
        if plan.options.probes.is_empty() || !plan.options.events.is_empty() {
            plan.add_events(access, warnings)?;
        }
        plan.add_probes();
        plan.keep_probes_in_place();
        if plan.options.off_cpu {
            plan.add_off_cpu(warnings);
        }
        // A narrower grant must be checked while each process lives.
        plan.is_sparse = plan.only_samples()
            && access.granted.sees_all_processes()
            && plan.events.iter().all(|event| (1..=MOST_SPARSE_HERTZ).contains(&event.frequency));
        let hardware = || plan.openings.iter().filter(|it| !NOT_HARDWARE.contains(&it.attributes.type_));
        let takes_all = |&cpu: &u32| !hardware().any(|opening| cpus::lacks(cpu, opening.attributes));
        let offline = cpus::present().into_iter().filter(|cpu| !plan.cpus.contains(cpu));
        let offline = Vec::from_iter(offline.filter(takes_all));
        plan.cpus.extend(offline);
        Ok(plan)
    }

    pub fn only_samples(&self) -> bool {
        self.options.probes.is_empty() && !self.options.off_cpu && !self.options.lazy_stacks
    }

    /// A sample on a chosen CPU needs what its thread mapped, and when it woke, on any other.
    pub fn has_ring(&self, channel: Channel, cpu: u32) -> bool {
        let is_chosen = channel != Channel::Samples || self.is_chosen(cpu);
        is_chosen && self.openings.iter().any(|opening| opening.channel == channel)
    }

    pub fn is_opened_on(&self, opening: &Opening, cpu: u32) -> bool {
        opening.channel != Channel::Samples || (self.is_chosen(cpu) && !self.lacking.contains(&(opening.event, cpu)))
    }

    fn is_chosen(&self, cpu: u32) -> bool {
        self.options.cpus.is_empty() || self.options.cpus.contains(&cpu)
    }

    fn add_events(&mut self, access: &Access, warnings: &mut Vec<String>) -> Result<()> {
        let mut faults = Vec::new();
        for Member { name, group, is_grouped } in members(&crate::expand(&self.options.events, access)?)? {
            let role = if is_grouped { Role::InGroup(group) } else { Role::Alone };
            let added = Selector::parse(&name, access).and_then(|asked| {
                match (self.add(asked.clone(), role, warnings), asked.fallback()) {
                    (Err(error), Some(clock)) if error.kind == ErrorKind::Unsupported => {
                        warnings.push(format!("{error}, so {} is sampled in its place", clock.name));
                        self.add(clock, role, warnings)
                    }
                    (added, _) => added,
                }
            });
            match added {
                Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
                added => faults.extend(added.err()),
            }
        }
        if let Some(first) = faults.first().filter(|_| self.events.is_empty()) {
            let all: Vec<&str> = faults.iter().map(|fault| fault.message.as_str()).collect();
            return Err(ProbeError::new(first.kind, all.join("; ")));
        }
        warnings.extend(faults.iter().map(|fault| format!("{fault}. It is left out")));
        Ok(())
    }

    /// The event of a probe that an opening or a sample is of, by its `event`.
    pub fn probe_event(&self, event: usize) -> Option<&crate::probes::Event> {
        self.probes.events.get(event.checked_sub(FIRST_SITE)?)
    }

    /// Probes count as such.
    pub fn is_tracepoint(&self, event: usize) -> bool {
        self.probe_event(event).is_some()
            || self.events.get(event).is_some_and(|it| it.kind == sys::PERF_TYPE_TRACEPOINT)
    }

    fn add_probes(&mut self) {
        for (index, event) in self.probes.events.clone().into_iter().enumerate() {
            let selector = Selector { family: Family::Tracepoint, config: event.id, ..Selector::software("", 0) };
            let (mut attributes, call_graph) =
                (selector.attributes(), if event.has_stack { self.options.call_graph } else { CallGraph::None });
            self.ask_for_samples(&mut attributes, call_graph, (0, 1), true);
            let opening = self.push(Channel::Hits, None, attributes);
            opening.event = FIRST_SITE + index;
            if event.is_everywhere {
                opening.attributes.set_inherit(0);
                opening.attributes.set_enable_on_exec(0);
            }
        }
    }

    fn add_off_cpu(&mut self, warnings: &mut Vec<String>) {
        self.add_companion(Channel::Switches, |attributes| attributes.set_context_switch(1));
        let switches = Selector::software(OFF_CPU_EVENT, sys::PERF_COUNT_SW_CONTEXT_SWITCHES);
        let asked_for = self.events.iter().position(|event| event.name == OFF_CPU_EVENT);
        match asked_for.map_or_else(|| self.add(switches, Role::OffCpu, warnings), Ok) {
            Ok(index) => self.off_cpu_event = Some(index),
            Err(error) => warnings.push(format!("time off the CPU will have no stacks, since {error}")),
        }
    }

    /// Returns its index.
    fn add(&mut self, asked: Selector, role: Role, warnings: &mut Vec<String>) -> Result<usize> {
        let is_tracepoint = asked.family == Family::Tracepoint;
        let clocks = [sys::PERF_COUNT_SW_CPU_CLOCK, sys::PERF_COUNT_SW_TASK_CLOCK].map(u64::from);
        let is_clock = asked.family == Family::Software && clocks.contains(&asked.config);
        let (frequency, period) = match self.options.period {
            _ if role == Role::OffCpu || (self.options.off_cpu && asked.name == OFF_CPU_EVENT) => (0, 1),
            0 if is_tracepoint => (0, 1),
            0 => (self.options.frequency, 0),
            // One long sleep would be thousands of periods, and the kernel throttles all but a few.
            2.. if asked.carries_a_count() => {
                warnings.push(format!("{} has no period: each event is sampled, with its nanoseconds", asked.name));
                (0, 1)
            }
            ..LEAST_CLOCK_PERIOD_NS if is_clock => {
                let name = &asked.name;
                warnings
                    .push(format!("{name} is sampled every {LEAST_CLOCK_PERIOD_NS} ns, the kernel's shortest period"));
                (0, LEAST_CLOCK_PERIOD_NS)
            }
            period => (0, period),
        };
        let raw = self.options.raw && is_tracepoint;
        let sampling = |attributes: &mut perf_event_attr| {
            self.ask_for_samples(attributes, self.options.call_graph, (frequency, period), raw);
            if is_tracepoint && self.sees_kernel && self.options.call_graph == CallGraph::None {
                ask_for_caller(attributes);
            }
        };
        let selector = asked.clone().tried(sampling)?;
        if selector != asked {
            let warning = format!("only user space is sampled. For the kernel too, {}", kernel::remedy(1));
            warnings.extend((!warnings.contains(&warning)).then_some(warning));
        }
        let mut attributes = selector.attributes();
        sampling(&mut attributes);
        let is_uneven = selector.is_hardware() && cpus::are_mixed();
        let lacks = |&cpu: &u32| is_uneven && self.is_chosen(cpu) && cpus::lacks(cpu, attributes);
        let lacking = Vec::from_iter(self.cpus.iter().copied().filter(lacks));
        if !lacking.is_empty() {
            let fault = format!("{} is not supported on {}", selector.name, cpus::in_words(&lacking));
            // A profile of the cycles of some cores alone would pass for that of the program.
            if selector.fallback().is_some() {
                return Err(ProbeError::new(ErrorKind::Unsupported, fault));
            }
            warnings.push(format!("{fault}, so it has no samples there"));
        }
        let Selector { name, family, config, user, kernel } = selector;
        let mut event = Event { name, kind: family as u32, config, frequency, period, user, kernel, raw };
        let is_same = |other: &Event| Event { name: other.name.clone(), ..event.clone() } == *other;
        if let Some(index) = self.events.iter().position(is_same).filter(|_| role == Role::Alone) {
            return Ok(index);
        }
        // Readers add up the events that share a name.
        if let earlier @ 1.. = self.events.iter().filter(|other| is_same(other)).count() {
            event.name += &format!("#{}", earlier + 1);
        }
        self.push(Channel::Samples, if let Role::InGroup(group) = role { Some(group) } else { None }, attributes);
        self.lacking.extend(lacking.into_iter().map(|cpu| (self.events.len(), cpu)));
        self.events.push(event);
        Ok(self.events.len() - 1)
    }

    fn ask_for_samples(
        &self,
        attributes: &mut perf_event_attr,
        call_graph: CallGraph,
        (frequency, period): (u32, u64),
        raw: bool,
    ) {
        ask_for_identity(attributes);
        attributes.sample_period = period.max(frequency.into());
        attributes.set_freq((frequency != 0).into());
        // Asked for its period, a software event with a fixed one is sampled every time, and gives the count it carries.
        let parts = [
            (sys::PERF_SAMPLE_IP, true),
            (sys::PERF_SAMPLE_PERIOD, frequency != 0 || period == 1),
            (sys::PERF_SAMPLE_CALLCHAIN, call_graph != CallGraph::None),
            (sys::PERF_SAMPLE_RAW, raw),
        ];
        attributes.sample_type |= parts.into_iter().filter(|part| part.1).map(|part| u64::from(part.0)).sum::<u64>();
        // Recent kernels refuse an ordinary user the kernel's frames, even for an event that never happens there.
        attributes.set_exclude_callchain_kernel(attributes.exclude_kernel() | u64::from(!self.options.kernel_frames));
        if call_graph == CallGraph::Dwarf {
            attributes.set_exclude_callchain_user(1);
            ask_for_user_stack(attributes, self.options.stack_bytes);
        }
    }

    fn add_companion(&mut self, channel: Channel, ask: fn(&mut perf_event_attr)) {
        let mut attributes = silent_event();
        ask(&mut attributes);
        self.push(channel, None, attributes);
    }

    fn push(&mut self, channel: Channel, group: Option<usize>, mut attributes: perf_event_attr) -> &mut Opening {
        // Before Linux 6.0, losses at the very end go uncounted.
        let counting_losses = perf_event_attr { read_format: sys::PERF_FORMAT_LOST.into(), ..silent_event() };
        if Descriptor::open(counting_losses, Subject::ThisThread, None).is_ok() {
            attributes.read_format = counting_losses.read_format;
        }
        // A thread that is not sampled may still map code that a sampled one runs.
        attributes.set_inherit(((self.options.inherit || channel == Channel::Tasks) && !self.is_system_wide).into());
        attributes.set_enable_on_exec(matches!(self.options.target, Target::Launch(_)).into());
        self.openings.push_mut(Opening { channel, event: self.events.len(), group, attributes })
    }
}

/// Counts nothing, and can share a ring with the others.
pub fn silent_event() -> perf_event_attr {
    let mut attributes = Selector::silent().attributes();
    ask_for_identity(&mut attributes);
    attributes
}

fn ask_for_identity(attributes: &mut perf_event_attr) {
    attributes.sample_type =
        u64::from(sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_CPU);
    attributes.set_sample_id_all(1);
    // Tracepoints and hardware events refuse CLOCK_BOOTTIME.
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
}

/// See `dispatchers`.
fn ask_for_caller(attributes: &mut perf_event_attr) {
    attributes.sample_type |= u64::from(sys::PERF_SAMPLE_CALLCHAIN);
    attributes.sample_max_stack = FRAMES_TO_CALLER;
    attributes.set_exclude_callchain_kernel(attributes.exclude_kernel());
    attributes.set_exclude_callchain_user(1);
}

pub fn ask_for_user_stack(attributes: &mut perf_event_attr, bytes: u32) {
    attributes.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
    attributes.sample_regs_user = Arch::HOST.perf_register_mask();
    attributes.sample_stack_user = bytes;
}

fn check(access: &Access, options: &Options) -> Result<()> {
    let Options { stack_bytes, buffer_pages: pages, .. } = *options;
    let fault = if !access.granted.samples {
        return Err(ProbeError::denied("the plugin was not granted samples"));
    } else if options.call_graph != CallGraph::None && !access.granted.stacks {
        return Err(ProbeError::denied("the plugin was not granted stacks"));
    } else if stack_bytes > MOST_STACK_BYTES || stack_bytes % 8 != 0 {
        format!("the stack size is {stack_bytes}, and must be a multiple of 8 up to {MOST_STACK_BYTES}")
    } else if pages > MOST_PAGES || (pages != 0 && !pages.is_power_of_two()) {
        format!("the buffer has {pages} pages, and must have a power of two up to {MOST_PAGES}")
    } else if options.period > i64::MAX as u64 {
        format!("the period must be at most {}", i64::MAX)
    } else if options.symbol_folders.len() > MOST_SYMBOL_FOLDERS {
        format!("name at most {MOST_SYMBOL_FOLDERS} folders with symbols")
    } else {
        return Ok(());
    };
    Err(ProbeError::new(ErrorKind::Invalid, fault))
}

fn fill_in_defaults(options: &mut Options, warnings: &mut Vec<String>) -> Result<()> {
    let or = |value: u32, default: u32| if value == 0 { default } else { value };
    options.stack_bytes = or(options.stack_bytes, MOST_STACK_BYTES);
    options.frequency = or(options.frequency, DEFAULT_FREQUENCY);
    let most = kernel::setting("perf_event_max_sample_rate").and_then(|most| u32::try_from(most).ok());
    if let Some(most) = most.filter(|&most| options.period == 0 && options.frequency > most) {
        warnings.push(format!("sampling at {most} Hz, the limit in the sysctl kernel.perf_event_max_sample_rate"));
        options.frequency = most;
    }

    options.cpus.sort_unstable();
    options.cpus.dedup();
    let online = cpus::online();
    match options.cpus.iter().find(|cpu| !online.contains(cpu)) {
        Some(cpu) => Err(ProbeError::new(ErrorKind::Invalid, format!("CPU {cpu} is not online"))),
        None => Ok(()),
    }
}
