//! Checks the form of a plugin's path, and says what it names.

use hiprofiler_access::{ErrorKind, ProbeError};

/// The kernel's PATH_MAX.
const MAX_BYTES: usize = 4096;

/// Where a path leads. Each `rest` is relative, and `.` for the folder itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place<'a> {
    /// Under /proc/PID. `in_proc` is the whole path below /proc, and `thread` the TID of /proc/PID/task/TID.
    Process { pid: i32, thread: Option<i32>, in_proc: &'a str, rest: &'a str },
    /// Elsewhere under /proc.
    Proc { rest: &'a str },
    /// Under /sys.
    Sys { rest: &'a str },
}

impl<'a> Place<'a> {
    pub fn of(path: &'a str) -> Result<Self, ProbeError> {
        let invalid = |fault: &str| Err(ProbeError::new(ErrorKind::Invalid, format!("the path {path:?} {fault}")));
        if path.len() >= MAX_BYTES {
            return Err(ProbeError::new(ErrorKind::Invalid, format!("a path of {} bytes is too long", path.len())));
        }
        let Some(relative) = path.strip_prefix('/') else { return invalid("does not begin with /") };
        if relative.split('/').any(|name| matches!(name, "" | "." | "..")) || path.contains('\0') {
            return invalid("has an empty name, `.`, `..` or a NUL: write it in its shortest form");
        }
        match first_name(relative) {
            ("sys", rest) => Ok(Self::Sys { rest }),
            ("proc", in_proc) => {
                let (first, rest) = first_name(in_proc);
                if !first.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Ok(Self::Proc { rest: in_proc });
                }
                let Ok(pid) = first.parse() else { return invalid("has a number that no process can have") };
                let thread = rest.strip_prefix("task/").and_then(|task| first_name(task).0.parse().ok());
                Ok(Self::Process { pid, thread, in_proc, rest })
            }
            _ => Err(ProbeError::denied(format!("plugins read only under /proc and /sys, and {path:?} is elsewhere"))),
        }
    }
}

fn first_name(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, "."))
}
