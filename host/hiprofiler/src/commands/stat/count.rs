//! The counting itself, on the machine that is counted.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hiprofiler_access::{Access, ErrorKind, group};
use hiprofiler_manifest::Capabilities;
use hiprofiler_perf_probe::{Count, Counters, Place, Target};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::seconds::positive_milliseconds;
use hiprofiler_client::launch::Launched;
use hiprofiler_client::messages;
use hiprofiler_client::request::aim::Groups;
use hiprofiler_client::request::processes;

const DEFAULT_EVENTS: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,cpu-cycles,instructions,branch-instructions,branch-misses";
/// For new CPUs, and for new members of a group.
const POLL: Duration = Duration::from_millis(100);
const RESTART_POLL: Duration = Duration::from_millis(10);
const EVERYTHING: &str = "counters = true\nprocesses = ['all']\ntracepoints = ['*/*']";

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// The events, each with :u or :k if wanted. See `hiprofiler list` [default: the clock, switches, migrations,
    /// faults, cycles, instructions and branches]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    /// Events that are on the hardware together, so that their ratios are exact. The same as -e '{A,B}'
    #[arg(long = "group", value_name = "EVENTS")]
    groups: Vec<String>,
    /// How long to count [default: until Ctrl-C, or until the processes have exited]
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    pub duration: Option<u64>,
    /// Also print the counts so far, this often
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    interval: Option<u32>,
    /// These processes, and the threads and children that they start
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// These threads, and those that they start
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pub tid: Vec<u32>,
    /// The processes with this name. With none running, it waits for one
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    #[command(flatten)]
    #[serde(skip_serializing_if = "Groups::is_empty")]
    pub owners: Groups,
    /// The whole system, which is the default
    #[arg(short)]
    all: bool,
    /// Count each thread by itself. One that starts later counts for the thread that started it
    #[arg(long)]
    pub per_thread: bool,
    /// Count each CPU by itself
    #[arg(long)]
    pub per_core: bool,
}

/// The counts from the start until one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Reading {
    pub seconds: f64,
    pub rows: Vec<Row>,
    /// Why events are not permitted, and what the counts leave out.
    pub faults: Vec<String>,
    /// Of the seconds, when they are a mean.
    #[serde(skip)]
    pub spread: Option<Spread>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub runs: usize,
    /// The standard one. A single run has none.
    pub deviation: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    pub event: String,
    pub count: Option<u64>,
    pub state: String,
    pub coverage: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    #[serde(flatten, skip_deserializing)]
    pub spread: Option<Spread>,
}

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
