//! Narrows an instance to the processes of a grant, and to all that they start.

mod filter;
mod sieve;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hiprofiler_access::task::proc_has_kernel_ids;
use hiprofiler_access::{Access, ErrorKind, ProbeError};
use procfs::process::Process;

use crate::threads::numbers_in;
use crate::{Clock, Instance, Result, Tracefs};
use filter::Filter;
use sieve::Sieve;

/// How soon a process is traced that comes into scope with no event to tell of it, as by a change of user.
pub const RESCAN: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Scope {
    access: Access,
    means: Means,
    scanned: Instant,
}

#[derive(Debug)]
enum Means {
    Filter(Filter),
    /// A process takes a name at any moment, and may be done before the kernel's filter could be told of it.
    Sieve(Box<Sieve>),
}

impl Scope {
    pub fn new(tracefs: &Tracefs, instance: &Instance, clock: Clock, access: &Access) -> Result<Self> {
        // Without `event-fork`, the kernel's filter would miss a thread that starts later.
        if !proc_has_kernel_ids() || !instance.set_option("event-fork", !access.is_by_name())? {
            return Err(ProbeError::new(
                ErrorKind::Unsupported,
                "kernel events can be narrowed to some processes only outside a pid namespace, and from Linux 4.7: \
                 grant the plugin all processes",
            ));
        }
        // The caller may trace the whole system, or there would be no instance.
        let access = Access { guest: None, ..access.clone() };
        let means = match access.is_by_name() {
            true => Means::Sieve(Box::new(Sieve::open(tracefs, clock, access.clone())?)),
            false => Means::Filter(Filter::default()),
        };
        let mut scope = Self { access, means, scanned: Instant::now() };
        scope.scan(instance)?;
        Ok(scope)
    }

    /// Until this holds, the instance must not trace: a filter that was never written lets everything through.
    pub fn is_in_force(&self) -> bool {
        !matches!(&self.means, Means::Filter(filter) if !filter.is_written())
    }

    pub fn is_due(&self) -> bool {
        self.scanned.elapsed() >= RESCAN
    }

    /// Adds the processes that have come into scope unnoticed, and returns how many there were.
    pub fn scan(&mut self, instance: &Instance) -> Result<u64> {
        self.scanned = Instant::now();
        let is_in_scope = |&pid: &i32| Process::new(pid).is_ok_and(|it| self.access.check_process(&it).is_ok());
        let in_scope: BTreeSet<i32> = numbers_in("/proc").filter(is_in_scope).collect();
        match &mut self.means {
            Means::Filter(filter) => filter.admit(instance, in_scope),
            Means::Sieve(sieve) => sieve.admit(in_scope),
        }
    }

    pub fn sieve(&self) -> Option<&Sieve> {
        if let Means::Sieve(sieve) = &self.means { Some(sieve) } else { None }
    }

    pub fn sieve_mut(&mut self) -> Option<&mut Sieve> {
        if let Means::Sieve(sieve) = &mut self.means { Some(sieve) } else { None }
    }

    /// Those of `tids` that are traced.
    pub fn traced(&self, instance: &Instance, mut tids: Vec<i32>) -> Result<Vec<i32>> {
        match &self.means {
            Means::Filter(_) => {
                let traced = filter::traced_threads(instance)?;
                tids.retain(|tid| traced.contains(tid));
            }
            Means::Sieve(sieve) => tids.retain(|&tid| sieve.holds(tid, u64::MAX)),
        }
        Ok(tids)
    }
}
