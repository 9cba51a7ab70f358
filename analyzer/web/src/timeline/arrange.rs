//! Puts lanes in groups, and both in the order of the page: what most likely matters comes first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hiprofiler_analysis::pages::services;
use hiprofiler_analysis::reports::frames::Listed;
use hiprofiler_import::{Trace, tables};

use super::{Group, Kind, Lane};

/// How many processes are open at first.
const OPEN_PROCESSES: usize = 6;
/// A plugin with more lanes than this is closed at first, if it would push a profiled process off the screen.
const MOST_OPEN_LANES: usize = 4;
/// How the names of the kernel's threads begin. A trace seldom has their parent, which would say so for certain.
const KERNEL_THREADS: &str = "kworker/ ksoftirqd/ migration/ rcu_ rcuo rcuc/ cpuhp/ idle_inject/ irq/ watchdog jbd2/ \
                              kthreadd kcompactd kswapd khugepaged khungtaskd kauditd kblockd kdevtmpfs swapper";
/// A thread that ran for less than one part in this many of the trace is idle.
const LEAST_BUSY: i64 = 100;

/// What a lane belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner<'a> {
    Losses,
    Cpus,
    Logs,
    Plugin(&'a str),
    /// By ipid.
    Process(usize),
    /// A process that only samples tell of, by pid and name.
    Sampled(i64, &'a str),
}

/// Why a process is worth a look, from the strongest reason down.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Interest {
    late_frames: usize,
    has_frames: bool,
    has_heap: bool,
    is_more_than_idle_kernel: bool,
    slices: usize,
    samples: usize,
    has_counters: bool,
    running_ns: i64,
    rows: usize,
}

impl Interest {
    fn of(trace: &Trace, (group, lanes): &(Group, Vec<Lane>), frames: &[Listed]) -> Self {
        let of = |kinds: &'static [Kind]| lanes.iter().filter(move |lane| kinds.contains(&lane.kind));
        let own_frames = || of(&[Kind::Frames]).flat_map(|lane| &lane.rows[0]).map(|&row| &frames[row as usize]);
        let turns = of(&[Kind::Activity]).flat_map(|lane| &lane.rows[0]);
        let tables::SchedSlice { dur, .. } = trace.table();
        let running_ns = turns.filter_map(|&row| dur.int(row as usize)).fold(0, i64::saturating_add);
        let is_kernel = KERNEL_THREADS.split_whitespace().any(|start| group.name.starts_with(start));
        Self {
            is_more_than_idle_kernel: !is_kernel || running_ns > trace.span().duration() / LEAST_BUSY,
            running_ns,
            late_frames: own_frames().filter(|frame| frame.is_late).count(),
            has_frames: own_frames().next().is_some(),
            has_heap: of(&[Kind::Heap]).next().is_some(),
            slices: of(&[Kind::Slices, Kind::Async, Kind::PluginSlices]).map(Lane::size).sum(),
            samples: of(&[Kind::Samples]).map(Lane::size).sum(),
            has_counters: of(&[Kind::Counter]).next().is_some(),
            rows: lanes.iter().map(Lane::size).sum(),
        }
    }

    /// A process that was only scheduled is a bystander.
    fn is_recorded(&self) -> bool {
        self.has_heap || self.has_counters || self.slices + self.samples > 0
    }
}

pub fn arrange(trace: &Trace, frames: &[Listed], lanes: Vec<(Owner<'_>, Lane)>) -> (Vec<Group>, Vec<Lane>) {
    let mut by_owner = BTreeMap::<_, Vec<Lane>>::new();
    for (owner, lane) in lanes {
        by_owner.entry(owner).or_default().push(lane);
    }
    let (known, exits, services) = (trace.processes(), exits(trace), services(trace));
    let (mut system, mut processes) = (Vec::new(), Vec::new());
    for (owner, mut lanes) in by_owner {
        let (name, pid, end) = match owner {
            Owner::Losses => ("Lost data", None, None),
            Owner::Cpus => ("CPUs", None, None),
            Owner::Logs => ("System log", None, None),
            Owner::Plugin(name) => (name, None, None),
            Owner::Process(ipid) => (known[ipid].name, Some(known[ipid].pid), exits[ipid]),
            Owner::Sampled(pid, name) => (name, Some(pid), None),
        };
        let is_open = pid.is_none() && (!matches!(owner, Owner::Plugin(_)) || lanes.len() <= MOST_OPEN_LANES);
        let group =
            Group { name: name.into(), pid, service: pid.and_then(|pid| services.get(&pid)).cloned(), end, is_open };
        sort_lanes(&mut lanes, pid);
        if pid.is_some() { processes.push((group, lanes)) } else { system.push((group, lanes)) }
    }
    processes.sort_by_cached_key(|process| Reverse(Interest::of(trace, process, frames)));
    let are_few = processes.len() <= OPEN_PROCESSES;
    for process in processes.iter_mut().take(OPEN_PROCESSES) {
        process.0.is_open = are_few || Interest::of(trace, process, frames).is_recorded();
    }

    let is_app = |interest: Interest| interest.has_heap || interest.has_frames || interest.samples > 0;
    if !processes.iter().any(|process| is_app(Interest::of(trace, process, frames))) {
        system.iter_mut().for_each(|(group, _)| group.is_open = true);
    }

    // A service's processes follow the first of them.
    let mut firsts = BTreeMap::new();
    let mut processes = Vec::from_iter(processes.into_iter().enumerate().map(|(place, process)| {
        (process.0.service.clone().map_or(place, |service| *firsts.entry(service).or_insert(place)), process)
    }));
    processes.sort_by_key(|(place, _)| *place);

    let (mut groups, mut all) = (Vec::new(), Vec::new());
    for (group, lanes) in system.into_iter().chain(processes.into_iter().map(|(_, process)| process)) {
        all.extend(lanes.into_iter().map(|lane| Lane { group: groups.len(), ..lane }));
        groups.push(group);
    }
    (groups, all)
}

/// A thread's lanes stay together. The main thread is first, and then come those with slices.
fn sort_lanes(lanes: &mut [Lane], pid: Option<i64>) {
    let mut marked: Vec<_> = lanes.iter().filter(|lane| lane.kind == Kind::Slices).map(|lane| lane.itid).collect();
    marked.sort_unstable();
    lanes.sort_by_cached_key(|lane| {
        let is_of_thread = lane.tid.is_some() && lane.kind != Kind::Frames;
        let thread =
            is_of_thread.then(|| (lane.tid != pid, marked.binary_search(&lane.itid).is_err(), lane.tid, lane.itid));
        let is_of_cpu_detail = lane.cpu.is_some() && lane.kind != Kind::Cpu;
        let section = if is_of_thread { Kind::State } else { lane.kind };
        (is_of_cpu_detail, section, thread, lane.cpu, lane.kind, lane.source.clone(), lane.name.clone(), lane.tid)
    });
}

/// By ipid: when its last thread exited, if all did.
fn exits(trace: &Trace) -> Vec<Option<i64>> {
    let (tables::Thread { ipid, end_ts: end, .. }, start) = (trace.table(), trace.span().from);
    let mut latest = vec![None; trace.rows::<tables::Process>()];
    for row in 0..trace.rows::<tables::Thread>() {
        let slot = &mut latest[ipid.word(row) as usize];
        *slot = Some(end.int(row).unwrap_or(i64::MAX)).max(*slot);
    }
    latest.into_iter().map(|end| end.filter(|&end| end != i64::MAX).map(|end| end.saturating_sub(start))).collect()
}
