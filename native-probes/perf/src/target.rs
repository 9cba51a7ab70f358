//! Finds the threads that a target stands for, within the grant and the caller's rights.

use hiprofiler_access::{Access, ErrorKind, ProbeError, group, task};
use procfs::ProcError;
use procfs::process::Process;

use crate::{Result, Target};

const MOST_IDS: usize = 4096;

/// A process that has passed the checks.
#[derive(Debug)]
pub struct Found {
    pub pid: u32,
    process: Process,
    only_thread: Option<u32>,
}

/// Whether it is counted on each CPU, and not on each thread.
pub fn is_system_wide(target: &Target, access: &Access) -> Result<bool> {
    let is_system_wide = *target == Target::All && access.granted.sees_all_processes();
    if is_system_wide { access.check_system_wide("profiling the whole system").map(|()| true) } else { Ok(false) }
}

/// A process that was given by its number must exist and be allowed. Of the others, those that are.
pub fn find(target: &Target, access: &Access) -> Result<Vec<Found>> {
    let allowed = |pids: Vec<u32>| pids.into_iter().filter_map(|pid| Found::open(pid, false, access).ok()).collect();
    match target {
        Target::All => Ok(allowed(numbers_in("/proc"))),
        Target::Named(name) if name.is_empty() => Err(ProbeError::new(ErrorKind::Invalid, "the name is empty")),
        Target::Named(name) => Ok(allowed(task::processes_named(name))),
        Target::Group(name) => Ok(allowed(group::members(&group::parse(name)?))),
        Target::Launch(pid) => Ok(vec![Found::open(*pid, false, access)?]),
        Target::Processes(ids) | Target::Threads(ids) if !(1..=MOST_IDS).contains(&ids.len()) => {
            Err(ProbeError::new(ErrorKind::Invalid, format!("name from 1 to {MOST_IDS} processes or threads")))
        }
        Target::Processes(ids) | Target::Threads(ids) => {
            let ids = std::collections::BTreeSet::from_iter(ids).into_iter();
            ids.map(|&id| Found::open(id, matches!(target, Target::Threads(_)), access)).collect()
        }
    }
}

impl Found {
    pub fn open(id: u32, is_thread: bool, access: &Access) -> Result<Self> {
        let kind = if is_thread { "thread" } else { "process" };
        let absent = || ProbeError::new(ErrorKind::NotFound, format!("there is no {kind} {id}: check the id"));
        let unreadable = |error| match error {
            ProcError::NotFound(_) => absent(),
            other => ProbeError::new(ErrorKind::Failed, format!("cannot look at {kind} {id}: {other}")),
        };
        let status = Process::new(id as i32).and_then(|task| task.open_relative("status")).map_err(unreadable)?;
        let pid = task::Status::from_file(&status).and_then(|status| status.tgid()).ok_or_else(absent)?;
        let process = Process::new(pid as i32).map_err(unreadable)?;
        access.check_process(&process)?;
        Ok(Self { pid, process, only_thread: is_thread.then_some(id) })
    }

    pub fn has_covered_children(&self, access: &Access) -> bool {
        access.covers_children(&self.process)
    }

    pub fn threads(&self) -> Vec<u32> {
        self.only_thread.map_or_else(|| self.all_threads(), |tid| vec![tid])
    }

    pub fn all_threads(&self) -> Vec<u32> {
        numbers_in(&format!("/proc/{}/task", self.pid))
    }

    pub fn children(&self) -> Vec<u32> {
        // Not from `children`, which needs CONFIG_PROC_CHILDREN.
        let parent = |pid: &u32| task::Status::read(pid)?.numbers("PPid")?.pop();
        numbers_in("/proc").into_iter().filter(|pid| parent(pid) == Some(self.pid)).collect()
    }

    /// Asked after an event has been opened on a thread, since by then its number could be another process's.
    pub fn still_has(&self, tid: u32) -> bool {
        self.process.task_from_tid(tid as i32).is_ok()
    }
}

/// What /proc says of a thread that has not begun to exit.
pub struct Life {
    pub start_ticks: u64,
    /// Of its whole process.
    pub cpu_ms: u64,
}

impl Life {
    pub fn of(tid: u32) -> Option<Self> {
        const PF_EXITING: u64 = 4;
        let stat = task::read_text(tid, "stat")?;
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        // By their numbers in proc(5), where the third follows the name.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let cpu_ms = (field(14)? + field(15)?) * 1000 / rustix::param::clock_ticks_per_second();
        (field(9)? & PF_EXITING == 0).then_some(Self { start_ticks: field(22)?, cpu_ms })
    }
}

pub fn numbers_in(folder: &str) -> Vec<u32> {
    task::numbers_in(folder).collect()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    task::Status::read(tid)?.tgid()
}
