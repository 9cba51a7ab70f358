//! Which processes a plugin sees. A record is read some time after it was written, when its process may have gone.

use hiprofiler_access::{Access, ErrorKind, task};
use rustc_hash::FxHashMap;

use crate::target::Found;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Hidden,
    /// It had gone before it could be checked, so it is hidden, though the grant may have covered it.
    Unchecked,
    Shown,
    /// And so is all that it starts.
    ShownWithChildren,
}

impl Verdict {
    pub fn is_shown(self) -> bool {
        matches!(self, Self::Shown | Self::ShownWithChildren)
    }
}

pub struct Visibility {
    access: Access,
    excludes_profiler: bool,
    /// For each process that has been met.
    pub verdicts: FxHashMap<u32, Verdict>,
}

impl Visibility {
    pub fn new(access: &Access, excludes_profiler: bool) -> Self {
        Self { access: access.clone(), excludes_profiler, verdicts: FxHashMap::default() }
    }

    /// Checks a process anew. `origin` is the verdict on its parent at a fork, or on itself before an exec.
    ///
    /// The caller's right needs no second look: the kernel takes its events off a process that gains privileges.
    pub fn judge(&mut self, pid: u32, origin: Option<Verdict>, new_name: Option<&str>) -> Verdict {
        let verdict = if self.excludes_profiler && task::is_profiler(pid, new_name) {
            Verdict::Hidden
        } else if self.access.granted.sees_all_processes() {
            Verdict::Shown
        } else {
            match Found::open(pid, false, &self.access) {
                Ok(found) if found.has_covered_children(&self.access) => Verdict::ShownWithChildren,
                Ok(_) => Verdict::Shown,
                Err(error) if error.kind != ErrorKind::NotFound => Verdict::Hidden,
                Err(_) if origin == Some(Verdict::ShownWithChildren) => Verdict::ShownWithChildren,
                Err(_) => match self.access.covered_exited(pid, new_name) {
                    Some(true) => Verdict::Shown,
                    None if origin != Some(Verdict::Hidden) => Verdict::Unchecked,
                    _ => Verdict::Hidden,
                },
            }
        };
        self.verdicts.insert(pid, verdict);
        verdict
    }
}
