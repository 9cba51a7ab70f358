//! `hiprofiler doctor`: tries each thing that a capture needs, and says how to enable what does not work.

mod installation;
mod kernel;
mod profiling;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_access::Access;
use hiprofiler_manifest::Capabilities;
use hiprofiler_text::for_terminal;
use rustix::thread::CapabilitySet;

/// An error means that the thing does not work. Its text has the cause and the remedy.
type Outcome = Result<Finding>;

enum Finding {
    /// What was seen to work.
    Works(String),
    /// What is missing, and the remedy.
    Partly(String),
}

struct Check {
    name: &'static str,
    run: fn() -> Outcome,
    /// Whether nothing can be recorded without it.
    is_essential: bool,
}

const fn essential(name: &'static str, run: fn() -> Outcome) -> Check {
    Check { name, run, is_essential: true }
}

const fn optional(name: &'static str, run: fn() -> Outcome) -> Check {
    Check { name, run, is_essential: false }
}

const CHECKS: &[Check] = &[
    essential("home folder", installation::home),
    optional("daemon", installation::daemon),
    essential("seccomp", kernel::seccomp),
    optional("Landlock", kernel::landlock),
    essential("plugins", installation::plugins),
    optional("/proc and /sys", kernel::files),
    optional("CPU sampling", profiling::sampling),
    optional("hardware events", profiling::hardware_events),
    optional("heap profiling", profiling::heap),
    optional("kernel events", kernel::events),
    optional("markers", kernel::markers),
    optional("kernel log", kernel::log),
    optional("Rust plugin tools", installation::rust_toolchain),
    optional("C plugin tools", installation::c_toolchain),
];

/// Fails only when nothing could be recorded.
pub fn run() -> Result<ExitCode> {
    let (mut out, system) = (std::io::stdout(), rustix::system::uname());
    writeln!(
        out,
        "hiprofiler {} on Linux {} ({}), as user {}\n",
        env!("CARGO_PKG_VERSION"),
        system.release().to_string_lossy(),
        system.machine().to_string_lossy(),
        rustix::process::geteuid().as_raw()
    )?;
    let width = CHECKS.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let mut blockers = Vec::new();
    for check in CHECKS {
        let outcome = (check.run)();
        blockers.extend((check.is_essential && outcome.is_err()).then_some(check.name));
        let (mut verdict, text) = match outcome {
            Ok(Finding::Works(text)) => ("ok", text),
            Ok(Finding::Partly(text)) => ("partly", text),
            Err(error) => ("no", format!("{error:#}")),
        };
        let mut name = check.name;
        for line in text.lines() {
            let (verdict, name) = (std::mem::take(&mut verdict), std::mem::take(&mut name));
            writeln!(out, "{verdict:6}  {name:width$}  {}", for_terminal(line))?;
        }
    }
    anyhow::ensure!(blockers.is_empty(), "nothing can be recorded until this is fixed: {}", blockers.join(", "));
    if !is_root() {
        writeln!(out, "\nA sysctl holds for every user, until the next boot. Write it in /etc/sysctl.d to keep it.")?;
        let service = "start hiprofilerd as root, and join the group that `tracing_group` names in its settings";
        writeln!(out, "To trace the kernel without sudo, {service}.")?;
    }
    writeln!(out, "\nReady to record. Try: hiprofiler record --memory --duration 3")?;
    Ok(ExitCode::SUCCESS)
}

fn granted(capabilities: &str) -> Result<Access> {
    Ok(Access { granted: Capabilities::from_toml(capabilities)?, guest: None })
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn may_trace_any_process() -> bool {
    is_root() && rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

fn sysctl(name: &str, value: i32) -> String {
    format!("sudo sysctl {name}={value}")
}

/// The step that gives this user every probe. sudo has a PATH of its own, so the program is named in full.
fn as_root() -> String {
    if is_root() {
        return "give the container CAP_SYS_ADMIN and CAP_SYS_PTRACE, and no seccomp profile".into();
    }
    let program = std::env::current_exe().unwrap_or_else(|_| "hiprofiler".into());
    format!("sudo {} record ...", program.display())
}
