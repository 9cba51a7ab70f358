//! Defines uprobes and kprobes as events, which perf then opens for some threads.
//!
//! perf's own PMUs for them need no definition, but cannot be inherited: the kernel reads the probe's path from the
//! memory of the thread that forks, and fails the fork. Each also takes 0.1 s to close, for every site, thread and CPU.
//! A definition changes no code until it is opened, and a janitor removes it if this process is killed.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use hiprofiler_access::{ErrorKind, ProbeError};

use crate::{Result, Tracefs};

/// The first argument with which one of our programs becomes the janitor, by calling [`janitor_main`].
pub const JANITOR_FLAG: &str = "--internal-probe-janitor";

const FILE: &str = "dynamic_events";
const PAUSE: Duration = Duration::from_millis(20);
/// The events of a killed process are closed one by one.
const JANITOR_TRIES: u32 = 3000;

/// Whether `group/name` is a probe of some capture's, which no other may open.
pub fn is_own_event(event: &str) -> bool {
    event.starts_with("hiprofiler_")
}

/// A group of events, which is removed when this is dropped. Close them first.
#[derive(Debug)]
pub struct Definitions {
    tracefs: Tracefs,
    group: String,
    janitor: Child,
}

impl Definitions {
    /// With no event yet.
    pub fn new() -> Result<Self> {
        let (tracefs, group) = (Tracefs::open()?, crate::instance::new_name()?.replace('-', "_"));
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hiprofiler-janitor").args([JANITOR_FLAG, &group]).env_clear().current_dir("/").process_group(0);
        let janitor = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self {
            tracefs,
            group,
            janitor: janitor.map_err(|error| ProbeError::from_io("start a janitor for probes", error))?,
        })
    }

    /// Fails unless this kernel has `uprobe`s, or `kprobe`s.
    pub fn require(&self, kind: &str) -> Result<()> {
        let lack = || format!("this kernel has no {kind}s: use one built with CONFIG_{}_EVENTS", kind.to_uppercase());
        self.tracefs
            .has(&format!("{kind}_events"))
            .then_some(())
            .ok_or_else(|| ProbeError::new(ErrorKind::Unsupported, lack()))
    }

    /// Adds a site to an event. `kind` is `p` or `r`, and `rest` the place and the fields.
    pub fn add(&self, kind: &str, event: usize, rest: &str) -> Result<()> {
        self.tracefs.write(FILE, format_args!("{kind}:{}/e{event} {rest}\n", self.group))
    }

    /// The kernel's id of an event that has a site.
    pub fn id(&self, event: usize) -> Option<u64> {
        self.tracefs.read(&format!("events/{}/e{event}/id", self.group)).ok()?.trim().parse().ok()
    }
}

impl Drop for Definitions {
    fn drop(&mut self) {
        drop(self.janitor.stdin.take());
        // A child between fork and exec holds copies of our descriptors. If that lasts, the janitor goes on trying.
        if remove_patiently(&self.tracefs, &self.group, 100) {
            _ = self.janitor.kill().and_then(|()| self.janitor.wait());
        }
    }
}

/// Removes the events of some groups. Returns whether none is left.
pub(crate) fn remove(tracefs: &Tracefs, is_wanted: impl Fn(&str) -> bool) -> bool {
    let listed = tracefs.read(FILE).unwrap_or_default();
    let events = BTreeSet::from_iter(listed.lines().filter_map(|line| line.split_once(':')?.1.split(' ').next()));
    let wanted = events.into_iter().filter(|event| event.split_once('/').is_some_and(|(group, _)| is_wanted(group)));
    wanted.filter(|event| tracefs.write(FILE, format_args!("-:{event}\n")).is_err()).count() == 0
}

fn remove_patiently(tracefs: &Tracefs, group: &str, tries: u32) -> bool {
    (0..tries).any(|tried| {
        std::thread::sleep(PAUSE * tried.min(1));
        remove(tracefs, |found| found == group)
    })
}

/// Waits until standard input closes, and removes the group that the second argument names.
pub fn janitor_main() -> ExitCode {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: no handler is set, and no other thread exists.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    _ = rustix::thread::set_name(c"hiprofiler-janitor");
    let (Some(group), Ok(tracefs)) = (std::env::args().nth(2).filter(|it| is_own_event(it)), Tracefs::open()) else {
        return ExitCode::FAILURE;
    };
    _ = std::io::stdin().read_to_end(&mut Vec::new());
    if remove_patiently(&tracefs, &group, JANITOR_TRIES) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
