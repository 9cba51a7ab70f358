//! The counting itself, on the machine that is counted.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hiprofiler_access::{Access, ErrorKind, group};
use hiprofiler_manifest::Capabilities;
use hiprofiler_perf_probe::{Count, Counters, Place, Target};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::request::{Reading, Request, Row};
use hiprofiler_client::launch::Launched;
use hiprofiler_client::messages;
use hiprofiler_client::request::processes;

const DEFAULT_EVENTS: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,cpu-cycles,instructions,branch-instructions,branch-misses";
/// For new CPUs, and for new members of a group.
const POLL: Duration = Duration::from_millis(100);
const RESTART_POLL: Duration = Duration::from_millis(10);
const EVERYTHING: &str = "counters = true\nprocesses = ['all']\ntracepoints = ['*/*']";

/// Counts until the request is done or `stop` is ready, and shows each reading.
pub async fn count(
    request: &Request,
    launched: Option<&mut Launched>,
    stop: impl Future<Output = ()>,
    show: &mut dyn FnMut(Reading) -> Result<()>,
) -> Result<()> {
    // After the launch, so that the command keeps its own limit.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let mut stop = pin!(stop);
    let mut pids = match (&launched, &request.app) {
        (Some(launched), _) => vec![launched.pid() as i32],
        (None, Some(name)) => tokio::select! {
            pids = processes::launch_of(name) => pids,
            () = &mut stop => bail!("{name} did not start, so nothing was counted"),
        },
        (None, None) => request.pid.clone(),
    };
    let name = if launched.is_some() { None } else { request.owners.name(&pids)? };
    let group = name.as_deref().map(group::parse).transpose()?;
    group.iter().try_for_each(group::check)?;
    let mut members = BTreeSet::from_iter(group.iter().flat_map(group::members));
    let target = match &launched {
        Some(launched) => Target::Launch(launched.pid()),
        None if let Some(name) = name => Target::Group(name),
        None if !request.tid.is_empty() => Target::Threads(request.tid.clone()),
        None if pids.is_empty() => Target::All,
        None => Target::Processes(pids.iter().map(|&pid| pid as u32).collect()),
    };
    let mut exited = Box::pin(processes::all_exited(&pids)?);
    let mut threads_ended = pin!(processes::threads_ended(&request.tid));
    let access = Access { granted: Capabilities::from_toml(EVERYTHING)?, guest: None };
    let groups = request.groups.iter().map(|events| format!("{{{events}}}"));
    let mut events = Vec::from_iter(request.events.iter().cloned().chain(groups));
    events.extend(events.is_empty().then(|| DEFAULT_EVENTS.into()));
    let mut counters = Counters::open(&access, &events, &target)?;
    let began = Instant::now();
    let faults: Option<Vec<_>> = counters.read()?.into_iter().map(|count| Some(count.fault?.message)).collect();
    ensure!(faults.is_none(), "nothing can be counted: {}", faults.unwrap_or_default().join("; "));
    match launched {
        Some(launched) => launched.release()?,
        None if request.duration.is_none() => messages::note("Counting. Ctrl-C to stop"),
        None => {}
    }
    let mut over = pin!(tokio::time::sleep(request.duration.map_or(Duration::MAX, Duration::from_millis)));
    let interval = request.interval.map_or(Duration::MAX, |ms| Duration::from_millis(ms.into()));
    let mut next_shown = pin!(tokio::time::sleep(interval));
    let (mut is_app_down, mut warnings, mut polls) = (false, Vec::new(), tokio::time::interval(POLL));
    loop {
        let is_last = tokio::select! {
            biased;
            () = &mut threads_ended => true,
            () = &mut over => true,
            () = &mut stop => true,
            () = &mut exited, if !is_app_down => {
                is_app_down = request.app.is_some();
                if is_app_down {
                    continue;
                }
                true
            }
            () = &mut next_shown => false,
            heirs = heirs_of(request, &pids), if is_app_down => {
                let target = Target::Processes(heirs.iter().map(|&pid| pid as u32).collect());
                match (processes::all_exited(&heirs), heirs.is_empty()) {
                    (_, true) => true,
                    (Ok(ended), _) => {
                        move_if_any(&mut counters, &target)?;
                        (pids, exited, is_app_down) = (heirs, Box::pin(ended), false);
                        continue;
                    }
                    // One has gone already.
                    (Err(_), _) => continue,
                }
            }
            _ = polls.tick(), if target == Target::All || group.is_some() => {
                counters.follow_cpus()?;
                let earlier = std::mem::replace(&mut members, group.iter().flat_map(group::members).collect());
                // A member's child has inherited the counters, and one that came from outside has none.
                let is_child = |&pid: &u32| group::parent_of(pid).is_none_or(|parent| members.contains(&parent));
                if !members.difference(&earlier).all(is_child) {
                    move_if_any(&mut counters, &target)?;
                }
                continue;
            }
        };
        let mut reading = read(&mut counters, request.per_thread || request.per_core, began)?;
        warnings.extend(counters.take_warnings());
        reading.faults.extend(warnings.iter().cloned());
        show(reading)?;
        if is_last {
            return Ok(());
        }
        let until_next = interval.as_nanos() - began.elapsed().as_nanos() % interval.as_nanos();
        next_shown.set(tokio::time::sleep(Duration::from_nanos_u128(until_next)));
    }
}

fn move_if_any(counters: &mut Counters, target: &Target) -> Result<()> {
    match counters.move_to(target) {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
        moved => Ok(moved?),
    }
}

/// The app's processes, once those that were counted have exited. With a duration to fill, it waits for a restart.
async fn heirs_of(request: &Request, exited: &[i32]) -> Vec<i32> {
    loop {
        let mut heirs = request.app.as_deref().map(processes::named).unwrap_or_default();
        heirs.retain(|pid| !exited.contains(pid));
        if !heirs.is_empty() || request.duration.is_none() {
            return heirs;
        }
        tokio::time::sleep(RESTART_POLL).await;
    }
}

fn read(counters: &mut Counters, is_split: bool, began: Instant) -> Result<Reading> {
    let (totals, seconds) = (counters.read()?, began.elapsed().as_secs_f64());
    let faults = totals.iter().filter_map(|count| count.fault.as_ref()).filter(|it| it.kind != ErrorKind::Unsupported);
    let faults = faults.map(|fault| fault.message.clone()).collect();
    let mut rows = Vec::from_iter(totals.iter().filter(|_| !is_split).map(row));
    for (place, counts) in if is_split { counters.read_each()? } else { Vec::new() } {
        rows.extend(counts.iter().map(|count| match &place {
            &Place::Cpu(cpu) => Row { cpu: Some(cpu), ..row(count) },
            Place::Thread(tid, name) => Row { tid: Some(*tid), thread: Some(name.clone()), ..row(count) },
        }));
    }
    Ok(Reading { seconds, rows, faults, spread: None })
}

fn row(count: &Count) -> Row {
    let state = match (&count.fault, count.value) {
        (Some(fault), _) if fault.kind == ErrorKind::Unsupported => "not supported",
        (Some(_), _) => "not permitted",
        (None, None) => "not counted",
        (None, Some(_)) => "counted",
    };
    let coverage = count.value.map(|_| count.coverage);
    Row { event: count.event.clone(), count: count.value, state: state.into(), coverage, ..Row::default() }
}
