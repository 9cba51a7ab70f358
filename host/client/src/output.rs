//! The files that a command writes for the user.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use hiprofiler_portable::Identity;
use hiprofiler_writer::{Destination, Draft};

/// A trace made under sudo belongs to the user who typed the command, so that they can open it without.
pub fn destination(path: &Path) -> Result<Destination> {
    report_file_size_limit_as_error();
    Ok(Destination::anywhere(path)?.owned_by(sudo_user()))
}

/// What is made from a trace must not replace it, under any of its names.
pub fn ensure_is_not_trace(to: &Path, trace: &Path) -> Result<()> {
    let identity = |path: &Path| Identity::at(path).ok();
    let is_input =
        |existing| hiprofiler_reader::files_of(trace).map(|all| all.iter().any(|it| identity(it) == Some(existing)));
    let is_same = identity(to).map_or(Ok(false), is_input)?;
    ensure!(!is_same, "{} is the trace itself: choose another name for the output", to.display());
    Ok(())
}

/// The user and group that ran sudo.
pub fn sudo_user() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let is_root = cfg_select! { unix => rustix::process::geteuid().is_root(), _ => false };
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|&(uid, _)| uid != 0 && is_root)
}

/// By default `ulimit -f` kills the process, in the middle of a record.
pub fn report_file_size_limit_as_error() {
    #[cfg(unix)]
    {
        extern "C" fn ignore(_signal: libc::c_int) {}
        // SAFETY: the handler does nothing. Unlike SIG_IGN, it is not inherited by the programs that we run.
        unsafe { libc::signal(libc::SIGXFSZ, ignore as extern "C" fn(libc::c_int) as usize) };
    }
}

/// A file that replaces the one at its path only when it is whole. Like a trace, only the user can read it.
pub struct PendingFile {
    buffer: BufWriter<File>,
    draft: Draft,
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        let destination = destination(path)?;
        destination.check_replaceable()?;
        let draft = Draft::create(&destination)?;
        Ok(Self { buffer: BufWriter::new(draft.file.try_clone().map_err(|error| draft.error(error))?), draft })
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        Ok(self.draft.publish()?)
    }

    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), self.draft.error(error))
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.buffer.flush().map_err(|error| self.named(error))
    }
}
