//! Whose markers, and which, one capture takes.

use hiprofiler_access::task::is_named;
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

    /// Whether a process that is left could be wanted under another name.
    pub fn is_by_name(&self) -> bool {
        !self.apps.is_empty() || (self.access.is_by_name() && !self.access.granted.sees_all_processes())
    }

    /// `other_name` is one that the process has had. It counts as the present one does, since a process chooses both.
    pub fn judge(&self, pid: u32, other_name: Option<&str>) -> Verdict {
        self.judge_with_user(pid, other_name, None)
    }

    /// `user` is the kernel's word on who ran the process, for when it has exited.
    pub fn judge_with_user(&self, pid: u32, other_name: Option<&str>, user: Option<u32>) -> Verdict {
        let by_name = self.judge_name(pid, other_name);
        if by_name == Verdict::Leave || self.sees_all_processes() {
            return by_name;
        }
        let of_caller = other_name.is_some_and(|name| self.access.covers_name(name)).then(|| self.access.of_caller());
        match Process::new(pid as i32).map(|process| of_caller.as_ref().unwrap_or(&self.access).check_process(&process))
        {
            Ok(Ok(())) => return by_name,
            Ok(Err(error)) if error.kind != ErrorKind::NotFound => return Verdict::Leave,
            _ => {}
        }
        let by_user = || user.filter(|_| other_name.is_some()).map(|user| self.access.covers_user(user));
        match (self.access.covered_exited(pid, other_name).or_else(by_user), self.access.guest) {
            (Some(false), _) => Verdict::Leave,
            (_, Some(guest)) if user.is_some_and(|user| user != guest.uid) => Verdict::Leave,
            (Some(true), None) => by_name,
            _ => Verdict::Unknown,
        }
    }

    fn judge_name(&self, pid: u32, other_name: Option<&str>) -> Verdict {
        if self.apps.is_empty() {
            return Verdict::Take;
        }
        let (comm, program) = (process::comm(pid), process::program(pid));
        let is_wanted = |name: &str| self.apps.iter().any(|app| is_named(app, name, &program));
        match comm.as_deref().into_iter().chain(other_name).map(is_wanted).max() {
            Some(true) => Verdict::Take,
            Some(false) => Verdict::Leave,
            None => Verdict::Unknown,
        }
    }
}
