//! Narrows an instance to the processes of a grant, with the kernel's own filter.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hiprofiler_access::task::proc_has_kernel_ids;
use hiprofiler_access::{Access, ErrorKind, ProbeError};
use procfs::process::Process;

use crate::threads::numbers_in;
use crate::{Instance, Result};

/// How soon a process that comes into scope, and is not the child of one in it, is traced.
pub const RESCAN: Duration = Duration::from_secs(1);
const FILTER: &str = "set_event_pid";

#[derive(Debug)]
pub struct Scope {
    admitted: BTreeSet<i32>,
    scanned: Instant,
    has_filter: bool,
}

impl Scope {
    pub fn new(instance: &Instance, access: &Access) -> Result<Self> {
        // Without `event-fork`, a thread that starts later would be missed.
        if !proc_has_kernel_ids() || !instance.has(FILTER) || !instance.set_option("event-fork", true)? {
            return Err(ProbeError::new(
                ErrorKind::Unsupported,
                "kernel events can be narrowed to some processes only outside a pid namespace, and from Linux 4.7: \
                 grant the plugin all processes",
            ));
        }
        let mut scope = Self { admitted: BTreeSet::new(), scanned: Instant::now(), has_filter: false };
        scope.scan(instance, access)?;
        Ok(scope)
    }

    /// Until this holds, the instance must not trace: a filter that was never written lets everything through.
    pub fn has_filter(&self) -> bool {
        self.has_filter
    }

    pub fn is_due(&self) -> bool {
        self.scanned.elapsed() >= RESCAN
    }

    /// Adds the processes that have come into scope.
    pub fn scan(&mut self, instance: &Instance, access: &Access) -> Result<()> {
        self.scanned = Instant::now();
        let is_in_scope = |&pid: &i32| Process::new(pid).is_ok_and(|process| access.check_process(&process).is_ok());
        let in_scope: BTreeSet<i32> = numbers_in("/proc").filter(is_in_scope).collect();
        let new: Vec<i32> = in_scope.difference(&self.admitted).copied().collect();
        self.admitted = in_scope;
        // A second round finds the threads that began between the listing and the write.
        for _ in 0..if new.is_empty() { 0 } else { 2 } {
            let traced = traced_threads(instance)?;
            let threads = new.iter().flat_map(|pid| numbers_in(&format!("/proc/{pid}/task")));
            let list: String = threads.filter(|tid| !traced.contains(tid)).map(|tid| format!("{tid} ")).collect();
            if !list.is_empty() {
                instance.write(FILTER, list)?;
                self.has_filter = true;
            }
        }
        Ok(())
    }
}

/// The living threads that the filter lets through.
pub fn traced_threads(instance: &Instance) -> Result<BTreeSet<i32>> {
    Ok(instance.read(FILTER)?.split_whitespace().filter_map(|tid| tid.parse().ok()).collect())
}
