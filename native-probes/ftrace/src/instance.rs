//! A private tracefs instance, with its own buffers, events and options.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hiprofiler_access::task::pid_namespace;
use hiprofiler_access::{ErrorKind, ProbeError};
use procfs::ProcError;
use procfs::process::Process;
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use crate::{Clock, Folder, Result, Tracefs};

const PREFIX: &str = "hiprofiler-";

/// Its name in `trace_clock`.
fn name_of(clock: Clock) -> &'static str {
    match clock {
        Clock::Boot => "boot",
        Clock::Monotonic => "mono",
        Clock::Global => "global",
        Clock::Local => "local",
    }
}

/// An instance, which is removed when this is dropped. Close its files first: an open one keeps it.
#[derive(Debug)]
pub struct Instance {
    folder: Folder,
    instances: Folder,
    name: String,
}

impl Instance {
    /// Makes an instance that is not tracing yet, and that overwrites its oldest events when it is full.
    pub fn create(tracefs: &Tracefs, clock: Clock) -> Result<Self> {
        let name = new_name()?;
        let instances = tracefs.open_folder("instances")?;
        rustix::fs::mkdirat(&instances, &name, Mode::RWXU)
            .map_err(|error| ProbeError::from_io("make an instance in tracefs", error))?;
        let folder = instances.open_folder(&name).inspect_err(|_| _ = remove(&instances, &name))?;
        let instance = Self { folder, instances, name };
        instance.set_tracing(false)?;
        instance.write("trace_clock", name_of(clock))?;
        // Before Linux 6.7, to size any instance marks the top-level buffer as grown, and leaves the next tracer two
        // pages. A write to this file has the kernel grow it first.
        _ = instance.write("set_event", "\n");
        // A new instance has the options of the top level, which anyone may have changed.
        for (option, on) in [("overwrite", true), ("stacktrace", false), ("userstacktrace", false)] {
            instance.set_option(option, on)?;
        }
        Ok(instance)
    }

    /// Its name under `instances/`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Starts or stops writing to its buffers.
    pub fn set_tracing(&self, on: bool) -> Result<()> {
        self.write("tracing_on", u8::from(on))
    }

    /// Sets an option, and returns whether this kernel has it.
    pub fn set_option(&self, option: &str, on: bool) -> Result<bool> {
        match self.write(&format!("options/{option}"), u8::from(on)) {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(false),
            written => written.map(|()| true),
        }
    }
}

impl Deref for Instance {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // A child between fork and exec holds copies of our descriptors, and with them the instance.
        for _ in 0..200 {
            if remove(&self.instances, &self.name) != Err(Errno::BUSY) {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        // Someone is reading it. It costs nothing once silent, and is removed after this process has ended.
        _ = self.set_option("copy_trace_marker", false);
        _ = self.write("events/enable", 0);
        _ = self.write("buffer_size_kb", 1);
    }
}

fn remove(instances: &Folder, name: &str) -> rustix::io::Result<()> {
    rustix::fs::unlinkat(instances, name, AtFlags::REMOVEDIR)
}

/// A name that no other instance or group of events has, and that says whose it is.
pub(crate) fn new_name() -> Result<String> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    Ok(Owner::this_process()?.instance_name(SERIAL.fetch_add(1, Ordering::Relaxed)))
}

/// Removes the instances and the probes' definitions of hiprofiler processes that have died. Returns the instances' names.
pub fn remove_stale_instances() -> Result<Vec<String>> {
    let tracefs = Tracefs::open()?;
    let (instances, pid_namespace) = (tracefs.open_folder("instances")?, Owner::this_process()?.pid_namespace);
    // Whether a process of another namespace lives cannot be told from here.
    let is_stale =
        |name: &str| Owner::of_instance(name).is_some_and(|it| it.pid_namespace == pid_namespace && it.is_dead());
    crate::dynamic::remove(&tracefs, |group| is_stale(&group.replace('_', "-")));
    let mut names = instances.list(".")?;
    names.retain(|name| is_stale(name) && remove(&instances, name).is_ok());
    Ok(names)
}

/// The process that made an instance. Its start time tells it from a later one with the same pid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Owner {
    pid_namespace: u64,
    pid: u32,
    start_ticks: u64,
}

impl Owner {
    fn this_process() -> Result<Self> {
        let stat = Process::myself().and_then(|process| process.stat());
        let stat = stat.map_err(|error| ProbeError::new(ErrorKind::Failed, format!("cannot read /proc: {error}")))?;
        Ok(Self { pid_namespace: pid_namespace().unwrap_or(0), pid: stat.pid as u32, start_ticks: start_ticks(&stat) })
    }

    fn instance_name(self, serial: u64) -> String {
        format!("{PREFIX}{}-{}-{}-{serial}", self.pid, self.start_ticks, self.pid_namespace)
    }

    fn of_instance(name: &str) -> Option<Self> {
        let numbers: Option<Vec<u64>> = name.strip_prefix(PREFIX)?.split('-').map(|part| part.parse().ok()).collect();
        let [pid, start_ticks, pid_namespace, _serial] = numbers?[..] else { return None };
        Some(Self { pid_namespace, pid: pid.try_into().ok()?, start_ticks })
    }

    fn is_dead(self) -> bool {
        match Process::new(self.pid as i32).and_then(|process| process.stat()) {
            // A time namespace can shift a start by part of a tick.
            Ok(stat) => {
                start_ticks(&stat).abs_diff(self.start_ticks) > 1 || (stat.state == 'Z' && stat.num_threads <= 1)
            }
            Err(error) => matches!(error, ProcError::NotFound(_)),
        }
    }
}

/// The same for daemons in different time namespaces.
fn start_ticks(stat: &procfs::process::Stat) -> u64 {
    hiprofiler_access::clock::start_ns(stat.starttime) / (1_000_000_000 / procfs::ticks_per_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_instances_of_dead_hiprofilers_are_stale() {
        hiprofiler_skip::require_root!();
        let tracefs = Tracefs::open().unwrap();
        let live = Instance::create(&tracefs, Clock::Boot).unwrap();
        let dead = Owner { start_ticks: 1, ..Owner::this_process().unwrap() };
        let foreign = Owner { pid_namespace: 1, ..dead };
        let names = [dead.instance_name(0), foreign.instance_name(0), format!("{PREFIX}{}-by-hand", dead.pid)];
        for name in &names {
            rustix::fs::mkdirat(&live.instances, name, Mode::RWXU).unwrap();
        }
        remove_stale_instances().unwrap();
        assert_eq!(names.map(|name| remove(&live.instances, &name).is_ok()), [false, true, true]);

        let path = format!("instances/{}", live.name());
        assert!(tracefs.has(&path));
        drop(live);
        assert!(!tracefs.has(&path));
    }
}
