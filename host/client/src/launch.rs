//! The command of `record -- COMMAND`. It gets its pid at once, and is held before `exec` until the plugins are armed.

use std::ffi::{CString, OsString};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::Access;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};

use crate::child::wait_at_most;
use crate::messages;

pub const LAUNCHER_FLAG: &str = "--internal-launcher";

const READY: u8 = 0;
/// How long a command that outlives the capture gets to end, before and again after SIGTERM.
const EXIT_PATIENCE: Duration = Duration::from_millis(200);
const TERMINATION_PATIENCE: Duration = Duration::from_secs(3);

/// A process that will become the command. Dropped before its release, it exits without running anything.
pub struct Launched {
    child: Child,
    socket: UnixStream,
}

impl Launched {
    pub fn hold(command: &[OsString]) -> Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let mut launcher = Command::new("/proc/self/exe");
        launcher.arg0("hiprofiler").args([LAUNCHER_FLAG, &theirs.as_raw_fd().to_string()]).args(command);
        // SAFETY: `fcntl` is one system call, which is safe between fork and exec.
        unsafe { launcher.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };
        let mut child = launcher.spawn().context("cannot start a process")?;
        drop(launcher);
        let mut first = [READY];
        socket.read_exact(&mut first).context("the command's process ended at once")?;
        if first != [READY] {
            let reason = io::read_to_string(first.chain(socket))?;
            child.wait()?;
            return Err(anyhow!(reason));
        }
        Ok(Self { child, socket })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns when the command has replaced the launcher.
    pub fn release(&mut self) -> Result<()> {
        ensure!(self.socket.write_all(&[READY]).is_ok(), "the command's process was killed before it could run");
        // A successful exec closes the socket with nothing said.
        let reason = io::read_to_string(&self.socket)?;
        ensure!(reason.is_empty(), reason);
        Ok(())
    }

    /// Ends the command if it still runs, says how it ended, and gives the status for us to exit with, as perf does:
    /// its own, or 128 plus the signal that killed it. A command that we have to end has not failed.
    pub fn finish(mut self) -> Result<ExitCode> {
        if let Some(status) = wait_at_most(&mut self.child, EXIT_PATIENCE)? {
            if !status.success() {
                messages::note(&format!("The command ended with {status}"));
            }
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
        }
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        match wait_at_most(&mut self.child, TERMINATION_PATIENCE)? {
            Some(_) => messages::note("The command was still running, and was ended with SIGTERM"),
            None => messages::warning("the command is still running, after SIGTERM"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn launcher_main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(2);
    let descriptor = arguments.next().and_then(|number| number.to_str()?.parse::<u16>().ok());
    let (Some(descriptor), Some(program)) = (descriptor, arguments.next()) else { return ExitCode::FAILURE };
    // SAFETY: `hold` left this descriptor open for us, and nothing else here knows of it.
    let mut socket = unsafe { UnixStream::from_raw_fd(descriptor.into()) };
    let launch = || -> io::Result<()> {
        fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        if let Some((uid, gid)) = crate::output::sudo_user() {
            become_user(uid, gid)?;
        }
        // Lets the daemon that our parent starts hook the command, where Yama allows only ancestors to.
        if let Some(parent) = rustix::process::getppid() {
            let _ = rustix::process::set_ptracer(rustix::process::PTracer::ProcessID(parent));
        }
        // Looked for now, so that a mistyped command does not cost the user an old trace.
        let path = find_program(Path::new(&program))?;
        // As `exec` will, so that a plugin that was granted the command by its name can attach before it runs.
        rustix::thread::set_name(&CString::new(path.file_name().unwrap_or_default().as_encoded_bytes())?)?;
        (&socket).write_all(&[READY])?;
        (&socket).read_exact(&mut [0])?;
        Err(Command::new(path).arg0(&program).args(arguments).exec())
    };
    if let Err(error) = launch() {
        let _ = write!(socket, "cannot run {}: {error}", program.display());
    }
    ExitCode::FAILURE
}

/// Under ptrace, only root's programs get the rights that their files give them.
pub fn would_lose_rights(program: &Path) -> bool {
    find_program(program).is_ok_and(|program| hiprofiler_heap_probe::would_lose_rights(&program))
}

fn find_program(program: &Path) -> io::Result<PathBuf> {
    if program.as_os_str().as_encoded_bytes().contains(&b'/') {
        rustix::fs::access(program, Access::EXEC_OK)?;
        return if program.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(program.to_owned()) };
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut candidates = std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(program));
    let found = candidates.find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok());
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it is not on the PATH"))
}

/// Takes the ids, groups and home that the user had before sudo.
fn become_user(uid: u32, gid: u32) -> io::Result<()> {
    // SAFETY: the launcher has one thread, so nothing else reads the environment or the password entry, whose
    // strings end in NUL and are copied by `setenv`.
    let failed = unsafe {
        let groups_set = match libc::getpwuid(uid).as_ref() {
            Some(user) => {
                for (name, value) in [(c"HOME", user.pw_dir), (c"USER", user.pw_name), (c"LOGNAME", user.pw_name)] {
                    libc::setenv(name.as_ptr(), value, 1);
                }
                libc::initgroups(user.pw_name, gid)
            }
            None => libc::setgroups(1, &gid),
        };
        groups_set != 0 || libc::setgid(gid) != 0 || libc::setuid(uid) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
