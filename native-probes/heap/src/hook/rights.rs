//! What being traced by an ordinary user would cost a program, and what such a user may trace.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::calls::Call;
use crate::target::Target;

/// How many scripts the kernel goes through to reach a program, and how much it reads of each.
const MAX_INTERPRETERS: usize = 5;
const FIRST_LINE_BYTES: u64 = 256;

/// Whether a program would lose the rights that its file gives it, if this user traced its `exec`.
pub fn would_lose_rights(program: &Path) -> bool {
    is_tracer_ordinary() && gives_rights(program.into(), |interpreter| interpreter.into())
}

pub fn is_tracer_ordinary() -> bool {
    !rustix::process::geteuid().is_root()
}

/// The same for the program that a thread names, at the entry of `execve` or `execveat`.
pub fn exec_would_lose_rights(target: &Target, tid: u32, call: Call, [first, second, ..]: [u64; 6]) -> bool {
    if !is_tracer_ordinary() || target.thread_status(tid, "NoNewPrivs").as_deref() == Some("1") {
        return false;
    }
    let (folder, name) = if call == Call::execve { (libc::AT_FDCWD, first) } else { (first as i32, second) };
    let own = PathBuf::from(format!("/proc/{tid}"));
    let resolve = |start: &str, path: &Path| {
        let beginnings = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd"), ("/", "root")];
        let absolute = beginnings.iter().find_map(|&(theirs, ours)| Some((ours, path.strip_prefix(theirs).ok()?)));
        let (start, rest) = absolute.unwrap_or((start, path));
        own.components().chain(Path::new(start).components()).chain(rest.components()).collect()
    };
    let start = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
    let Ok(memory) = target.memory() else { return true };
    let name = memory.string(name, libc::PATH_MAX as usize);
    gives_rights(resolve(&start, OsStr::from_bytes(&name).as_ref()), |interpreter| resolve("cwd", interpreter))
}

/// A script has the rights of its interpreter, and never its own.
fn gives_rights(mut program: PathBuf, resolve: impl Fn(&Path) -> PathBuf) -> bool {
    for _ in 0..=MAX_INTERPRETERS {
        let Some(metadata) = program.metadata().ok().filter(|metadata| metadata.is_file()) else { break };
        let mut start = Vec::new();
        let _ = File::open(&program).and_then(|file| file.take(FIRST_LINE_BYTES).read_to_end(&mut start));
        let Some(line) = start.strip_prefix(b"#!") else {
            let has_capabilities = rustix::fs::getxattr(&program, "security.capability", &mut [0u8; 0][..]).is_ok();
            return metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0 || has_capabilities;
        };
        let interpreter = line.split(|byte| b" \t\n\0".contains(byte)).find(|word| !word.is_empty());
        program = resolve(OsStr::from_bytes(interpreter.unwrap_or_default()).as_ref());
    }
    false
}

/// Where Yama lets a user trace only descendants, a process must name its tracer, and children do not inherit that.
/// Zero if there is no need, or if our pid would mean another process to it.
pub fn tracer_to_name(target: &Target) -> u64 {
    let is_restricted = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.starts_with(b"1"));
    let is_needed = is_restricted && is_tracer_ordinary() && target.own_id_of(target.pid) == target.pid;
    if is_needed { std::process::id().into() } else { 0 }
}
