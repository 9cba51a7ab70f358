//! Whose markers, and which, one capture takes.

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_marker_format::tags;
use procfs::process::Process;

use crate::process;

const MAX_APPS: usize = 256;

/// The cause of a loss.
pub const UNCHECKED: &str = "a process exited before it could be checked";

pub struct Selection {
    access: Access,
    pub tags: u64,
    apps: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Take,
    Leave,
    /// The process has exited, and it might have been wanted.
    Unknown,
}

impl Selection {
    pub fn new(access: &Access, tags: u64, apps: Vec<String>) -> Result<Self, ProbeError> {
        if !access.granted.markers {
            return Err(ProbeError::denied("the plugin was not granted `markers`"));
        }
        if access.granted.processes.is_empty() {
            return Err(ProbeError::denied("the plugin was granted no `processes` whose markers it could read"));
        }
        if apps.len() > MAX_APPS {
            return Err(ProbeError::new(ErrorKind::TooLarge, format!("name at most {MAX_APPS} apps")));
        }
        Ok(Self { access: access.clone(), tags: tags & tags::ALL | tags::ALWAYS, apps })
    }

    pub fn sees_all_processes(&self) -> bool {
        self.access.sees_all_processes()
    }

    pub fn may_trace_system(&self) -> bool {
        self.access.guest.is_none_or(|guest| guest.may_trace_system)
    }

    pub fn takes_tags(&self, tags: u64) -> bool {
        tags == 0 || tags & self.tags != 0
    }

    /// `last_name` stands in for the name of a process that has exited. A name is its process's own choice anyway.
    pub fn judge(&self, pid: u32, last_name: Option<&str>) -> Verdict {
        let by_name = self.judge_name(pid, last_name);
        if by_name == Verdict::Leave || self.sees_all_processes() {
            return by_name;
        }
        match Process::new(pid as i32).map(|process| self.access.check_process(&process)) {
            Ok(Ok(())) => by_name,
            Ok(Err(error)) if error.kind != ErrorKind::NotFound => Verdict::Leave,
            _ => Verdict::Unknown,
        }
    }

    fn judge_name(&self, pid: u32, last_name: Option<&str>) -> Verdict {
        if self.apps.is_empty() {
            return Verdict::Take;
        }
        let Some(comm) = process::comm(pid).or(last_name.map(str::to_owned)) else { return Verdict::Unknown };
        let program = process::program(pid).unwrap_or_default();
        if self.apps.iter().any(|app| hiprofiler_access::task::is_named(app, &comm, &program)) {
            Verdict::Take
        } else {
            Verdict::Leave
        }
    }
}
