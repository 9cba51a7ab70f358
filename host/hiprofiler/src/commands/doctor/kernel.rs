//! What the kernel lets this user do. Each check opens the real probe, as a daemon of this user would.

use anyhow::{Context, anyhow, ensure};
use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_files::FileProbe;
use hiprofiler_ftrace_probe::Tracer;
use hiprofiler_kernel_log::KernelLog;
use hiprofiler_markers_probe::MarkerProbe;
use hiprofiler_sandbox::Worker;
use landlock::{ABI, Access as _, AccessFs, Ruleset, RulesetAttr};

use super::{Finding, Outcome, as_root, granted, is_root, may_trace_any_process};

/// Adds the command to a refusal that root would not get.
fn with_remedy(error: ProbeError) -> anyhow::Error {
    match error.kind {
        ErrorKind::Denied if !is_root() => anyhow!("{error}\n  {}", as_root()),
        _ => error.into(),
    }
}

pub fn seccomp() -> Outcome {
    Worker::check_confinement().map_err(|failure| anyhow!("{}", failure.message))?;
    Ok(Finding::Works("a worker can open no file or socket".into()))
}

/// Landlock binds only the thread that asks for it.
pub fn landlock() -> Outcome {
    let is_refused = || -> anyhow::Result<bool> {
        Ruleset::default().handle_access(AccessFs::from_all(ABI::V1))?.create()?.restrict_self()?;
        Ok(std::fs::read_dir("/").is_err())
    };
    let is_enforced = std::thread::spawn(is_refused).join().map_err(|_| anyhow!("the trial panicked"))??;
    ensure!(
        is_enforced,
        "workers are confined by seccomp alone: Landlock needs Linux 5.13 with CONFIG_SECURITY_LANDLOCK, and \
         `landlock` in the `lsm=` list of the kernel's command line"
    );
    Ok(Finding::Works("it backs up seccomp in each worker".into()))
}

pub fn files() -> Outcome {
    let mut probe = FileProbe::new(granted("files = ['/proc/**', '/sys/**']\nprocesses = ['all']")?)?;
    for path in ["/proc/meminfo", "/proc/vmstat", "/proc/stat", "/proc/net/dev"] {
        probe.read(path)?;
    }
    let pids: Vec<u32> = probe.list("/proc")?.iter().filter_map(|name| name.parse().ok()).collect();
    let is_denied =
        |pid: &&u32| probe.read(&format!("/proc/{pid}/io")).is_err_and(|error| error.kind == ErrorKind::Denied);
    let denied = pids.iter().filter(is_denied).count();
    let remedy =
        if is_root() { "give the container CAP_SYS_PTRACE".into() } else { format!("run as root\n  {}", as_root()) };
    let total = pids.len();
    Ok(if !pids.contains(&1) {
        Finding::Partly(format!("/proc is mounted with hidepid, which hides other users' processes: {remedy}"))
    } else if denied > 0 && !may_trace_any_process() {
        Finding::Partly(format!(
            "the machine's counters and each process's memory and CPU time can be read\n\
             the mappings and I/O of {denied} of the {total} processes cannot: {remedy}"
        ))
    } else if let Err(error) = probe.list("/sys/block") {
        Finding::Partly(format!("{error}: for zram and CPU frequencies, run `mount -t sysfs sysfs /sys`"))
    } else {
        let protected = format!(", but for the mappings and I/O of {denied} that the kernel denies even to root");
        let protected = if denied > 0 { protected.as_str() } else { "" };
        Finding::Works(format!("the machine's counters and all {total} processes{protected}"))
    })
}

pub fn events() -> Outcome {
    let access = granted("tracepoints = ['*/*']\nprocesses = ['all']")?;
    let options = hiprofiler_ftrace_probe::Options { buffer_kib: 64, ..Default::default() };
    let mut tracer = Tracer::open(&access, options).map_err(with_remedy)?;
    tracer.enable("sched/sched_switch")?;
    tracer.start()?;
    // Sleeping is a context switch.
    std::thread::sleep(std::time::Duration::from_millis(2));
    tracer.stop()?;
    let mut pages = 0;
    while pages == 0 && !tracer.is_drained() {
        pages += tracer.read()?.pages.len();
    }
    ensure!(pages > 0, "tracefs opens and records nothing: see whether `dmesg` says that tracing was disabled");
    let count = hiprofiler_ftrace_probe::list_events(&access)?.len();
    Ok(match hiprofiler_access::task::proc_has_kernel_ids() {
        true => Finding::Works(format!("recorded sched_switch, one of {count} events")),
        false => Finding::Partly(
            "processes outside this pid namespace have no samples or command lines: run the container with --pid=host"
                .into(),
        ),
    })
}

pub fn markers() -> Outcome {
    // Only this process, so that no app has its markers turned on.
    let access = granted(&format!("markers = true\nprocesses = ['pid:{}']", std::process::id()))?;
    let warnings = MarkerProbe::open(&access, Default::default()).map_err(with_remedy)?.read().warnings.join("\n");
    Ok(match (warnings.is_empty(), is_root()) {
        (true, _) => Finding::Works("from the marker library, and from trace_marker".into()),
        (false, true) => Finding::Partly(warnings),
        (false, false) => Finding::Partly(format!("your own apps' markers can be read\n{warnings}\n  {}", as_root())),
    })
}

pub fn log() -> Outcome {
    KernelLog::open(&granted("kernel_log = true")?)
        .map_err(with_remedy)?
        .read()
        .context("it opens, and cannot be read")?;
    Ok(Finding::Works("/dev/kmsg".into()))
}
