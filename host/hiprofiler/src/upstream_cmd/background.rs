//! `--nonblock` and `start`: a child makes the capture, and the parent returns once it has started or failed.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use hiprofiler_daemon::Home;

/// The child's side. Until it detaches, it speaks on the parent's standard output and error.
pub struct Background {
    started: PipeWriter,
    log: File,
}

impl Background {
    /// Returns twice: in the child with `Ok`, and later in the parent with its exit status. Call it while the
    /// process has one thread.
    pub fn fork() -> Result<Result<Self, ExitCode>> {
        let log = Home::from_environment().open_log()?;
        let (mut outcome, started) = io::pipe()?;
        // SAFETY: there is one thread, so the child finds no lock held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()).context("cannot start a process"),
            0 => {
                rustix::process::setsid()?;
                Ok(Ok(Self { started, log }))
            }
            child => {
                drop(started);
                if outcome.read_exact(&mut [0]).is_ok() {
                    return Ok(Err(ExitCode::SUCCESS));
                }
                // So that its message comes before the shell's prompt.
                rustix::process::waitpid(rustix::process::Pid::from_raw(child), rustix::process::WaitOptions::empty())?;
                Ok(Err(ExitCode::FAILURE))
            }
        }
    }

    /// Lets the parent return. Later messages go to the daemon's log.
    pub fn detach(mut self) -> Result<()> {
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(&self.log)?;
        rustix::stdio::dup2_stderr(&self.log)?;
        // A parent that was killed meanwhile is no reason to end the capture.
        let _ = self.started.write_all(&[0]);
        Ok(())
    }
}
