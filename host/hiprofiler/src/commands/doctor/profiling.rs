//! CPU sampling and heap profiling, each tried on a process or thread of our own.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hiprofiler_heap_probe::{HeapProbe, Kind};
use hiprofiler_perf_probe::{CallGraph, Counters, Happening, Sampler, Target};
use hiprofiler_stacks::Stacks;

use super::{Finding, Outcome, as_root, granted, is_root, may_trace_any_process, sysctl};
use hiprofiler_client::launch::Launched;

const PATIENCE: Duration = Duration::from_secs(20);
const PARANOID: &str = "kernel.perf_event_paranoid";
const YAMA: &str = "kernel.yama.ptrace_scope";

fn setting(name: &str) -> Option<i32> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

/// The sysctl that lifts a refusal, or else sudo, when the sysctl is not what stands in the way.
fn step(name: &str, most: i32) -> String {
    if !is_root() && setting(name).is_some_and(|now| now > most) { sysctl(name, most) } else { as_root() }
}

fn this_thread() -> Target {
    Target::Threads(vec![rustix::thread::gettid().as_raw_nonzero().get() as u32])
}

pub fn sampling() -> Outcome {
    let access =
        granted("samples = true\nstacks = true\ncounters = true\nkernel_addresses = true\nprocesses = ['all']")?;
    let events = vec!["cpu-clock".to_owned()];
    let options = hiprofiler_perf_probe::Options {
        events: events.clone(),
        target: this_thread(),
        frequency: 200,
        call_graph: CallGraph::Dwarf,
        ..Default::default()
    };
    let mut sampler = Sampler::open(&access, options, Vec::new())
        .map_err(|error| anyhow::anyhow!("{error}\n  {}", step(PARANOID, 2)))?;
    // This loop is the work that is sampled.
    let (began, mut has_stack) = (Instant::now(), false);
    while !has_stack {
        ensure!(began.elapsed() < PATIENCE, "the kernel accepts a sampler, and gives it no sample with a stack");
        sampler.flush();
        has_stack = sampler.read()?.iter().any(|it| matches!(&it.what, Happening::Sampled(it) if it.frames.len() > 1));
    }

    let mut missing = Vec::new();
    if !sampler.events()[0].kernel {
        missing.push(format!("for time in the kernel and stacks off the CPU:\n  {}", step(PARANOID, 1)));
    }
    if Counters::open(&access, &events, &Target::All).is_err() {
        missing.push(format!("for the whole system:\n  {}", step(PARANOID, 0)));
    }
    Ok(match missing.is_empty() {
        true => {
            Finding::Works("took a sample and unwound its stack; the kernel and every process can be sampled".into())
        }
        false => Finding::Partly(format!("your own programs can be sampled, with stacks\n{}", missing.join("\n"))),
    })
}

pub fn hardware_events() -> Outcome {
    let access = granted("counters = true\nprocesses = ['all']")?;
    let counts = Counters::open(&access, &["cpu-cycles".into()], &this_thread())?.read()?;
    match counts.into_iter().find_map(|count| count.fault) {
        None => Ok(Finding::Works("counted cycles; `hiprofiler list hw cache` has the others".into())),
        Some(fault) if fault.kind == hiprofiler_access::ErrorKind::Unsupported => anyhow::bail!(
            "the CPU shows no counters, so samples follow the CPU clock: in a virtual machine, turn on its virtual PMU"
        ),
        Some(fault) => Err(fault.into()),
    }
}

pub fn heap() -> Outcome {
    let access = granted("heap = true\nprocesses = ['all']")?;
    let mut shell = Launched::hold(&["/bin/sh", "-c", "word=$0$0"].map(Into::into))?;
    let options = hiprofiler_heap_probe::Options { pids: vec![shell.pid()], blocks: true, ..Default::default() };
    let mut probe = HeapProbe::open(&access, options, Stacks::new(Default::default())).map_err(|error| {
        let step =
            if setting(YAMA) == Some(3) { "reboot without kernel.yama.ptrace_scope=3".into() } else { step(YAMA, 1) };
        match error.kind {
            hiprofiler_access::ErrorKind::Denied => anyhow::anyhow!("{error}\n  {step}"),
            _ => error.into(),
        }
    })?;
    shell.release()?;
    let (began, mut allocations, mut warnings) = (Instant::now(), 0, Vec::new());
    while probe.deadline().is_some() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
        let batch = probe.read();
        allocations += batch.events.iter().filter(|event| event.kind == Kind::Allocate).count();
        warnings.extend(batch.warnings);
    }
    drop(probe);
    shell.finish().context("cannot end the trial's shell")?;
    ensure!(allocations > 0, "no allocation of /bin/sh was seen\n{}", warnings.join("\n"));

    let seen = format!("recorded {allocations} allocations of /bin/sh");
    // Anybody may ask this of a kernel that has the option.
    let can_read_filters = rustix::process::virtual_memory_map_config_struct_size().is_ok();
    Ok(if may_trace_any_process() && !can_read_filters {
        Finding::Partly(format!(
            "{seen}; running processes can be hooked too, and so can apps under a seccomp filter\n\
             for a process that has set its own filter:\n  use a kernel with CONFIG_CHECKPOINT_RESTORE"
        ))
    } else if may_trace_any_process() {
        Finding::Works(format!("{seen}; running processes can be hooked too"))
    } else if !is_root() && setting(YAMA).is_some_and(|scope| scope > 0) {
        Finding::Partly(format!(
            "{seen}; commands that you launch can be hooked\nfor your running processes:\n  {}\nfor other users':\n  {}",
            sysctl(YAMA, 0),
            as_root()
        ))
    } else {
        Finding::Partly(format!("{seen}; your own processes can be hooked\nfor other users':\n  {}", as_root()))
    })
}
