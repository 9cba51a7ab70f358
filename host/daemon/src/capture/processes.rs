//! What is known of a capture's processes besides their ids. It is read as they are met, since many soon end.

use std::collections::BTreeMap;

use hiprofiler_access::{Access, clock, group, task};
use hiprofiler_manifest::{container_of, unit_of};
use hiprofiler_protos::v1::Process;
use hiprofiler_text::truncated;

use super::Capture;
use crate::lock;

/// The receipt must fit one record, and one gRPC message.
const MOST_BYTES: usize = 3 << 20;
const COMMAND_BYTES: usize = 512;

/// By pid and start.
#[derive(Debug, Default)]
pub struct Processes {
    known: BTreeMap<(u32, u64), Process>,
    bytes: usize,
    is_full: bool,
}

impl Capture {
    /// Reads those that the caller may debug.
    pub fn note_processes(&self, pids: impl IntoIterator<Item = u32>) {
        let access = Access { granted: Default::default(), guest: self.caller().as_guest() }.of_caller();
        let is_allowed = |&pid: &u32| {
            procfs::process::Process::new(pid.cast_signed()).is_ok_and(|it| access.check_process(&it).is_ok())
        };
        let is_wanted = |_: &u32| self.plan.names_processes && !lock(&self.processes).is_full;
        for process in pids.into_iter().take_while(is_wanted).filter(is_allowed).filter_map(read) {
            let mut all = lock(&self.processes);
            all.bytes += prost::Message::encoded_len(&process);
            all.bytes -= all
                .known
                .insert((process.pid, process.start_ns), process)
                .as_ref()
                .map_or(0, prost::Message::encoded_len);
            if all.bytes > MOST_BYTES {
                all.is_full = true;
                self.warn(format!("only the first {} processes have their command lines and cgroups", all.known.len()));
            }
        }
    }

    /// Reads the target's that run now.
    pub(super) fn note_target(&self) {
        match &self.plan.target {
            _ if !self.plan.names_processes => {}
            None => self.note_processes(task::numbers_in("/proc")),
            // One that is held has not begun its command, which may then be over before it can be read.
            Some(target) if !target.command.is_empty() && !self.is_stopping() => {
                self.note_processes(target.pids.iter().copied());
                for process in lock(&self.processes).known.values_mut().filter(|it| target.pids.contains(&it.pid)) {
                    process.name =
                        truncated(target.command[0].rsplit('/').next().unwrap_or_default(), task::KERNEL_NAME_BYTES)
                            .into();
                    process.command_line = truncated(&target.command.join(" "), COMMAND_BYTES).into();
                }
            }
            Some(target) => self.note_processes(crate::broker::present_pids(target)),
        }
    }

    /// With a period, those that have been read since this was last asked, which are then forgotten.
    pub(super) fn take_processes(&self) -> Vec<Process> {
        let taken = self.plan.period_ns.map(|_| std::mem::take(&mut *lock(&self.processes)));
        taken.into_iter().flat_map(|taken| taken.known.into_values()).collect()
    }

    /// For the last receipt of a file.
    pub(super) fn all_processes(&self) -> Vec<Process> {
        self.note_target();
        lock(&self.processes).known.values().cloned().collect()
    }
}

/// `None` for a thread of the kernel's.
fn read(pid: u32) -> Option<Process> {
    let line = task::read_text(task::living_thread(pid)?, "cmdline").filter(|line| !line.is_empty())?;
    let (status, cgroups) = (task::Status::read(pid)?, group::cgroups_of(pid));
    let first =
        |part: fn(&str) -> Option<&str>| cgroups.iter().find_map(|path| part(path)).unwrap_or_default().to_owned();
    Some(Process {
        pid,
        start_ns: clock::start_ns(task::start_ticks(pid)?),
        own_pid: status.numbers("NStgid").and_then(|mut ids| ids.pop()).unwrap_or(pid),
        name: status.name()?,
        command_line: truncated(line.trim_end_matches('\0'), COMMAND_BYTES).replace('\0', " "),
        unit: first(unit_of),
        container: first(container_of),
        cgroups,
    })
}
