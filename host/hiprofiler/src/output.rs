//! The files that a command writes for the user.

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_writer::Destination;
use tempfile::NamedTempFile;

/// A trace made under sudo belongs to the user who typed the command, so that they can open it without.
pub fn destination(path: &Path) -> Result<Destination> {
    report_file_size_limit_as_error();
    Ok(Destination::anywhere(path)?.owned_by(sudo_user()))
}

/// What is made from a trace must not replace it, under any of its names.
pub fn ensure_is_not_trace(to: &Path, trace: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_input =
        |existing| hiprofiler_records::files_of(trace).map(|all| all.iter().any(|it| identity(it) == Some(existing)));
    let is_same = identity(to).map_or(Ok(false), is_input)?;
    ensure!(!is_same, "{} is the trace itself: choose another name for the output", to.display());
    Ok(())
}

/// The user and group that ran sudo.
pub fn sudo_user() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|&(uid, _)| uid != 0 && rustix::process::geteuid().is_root())
}

/// By default `ulimit -f` kills the process, in the middle of a record.
pub fn report_file_size_limit_as_error() {
    extern "C" fn ignore(_signal: libc::c_int) {}
    // SAFETY: the handler does nothing. Unlike SIG_IGN, it is not inherited by the programs that we run.
    unsafe { libc::signal(libc::SIGXFSZ, ignore as extern "C" fn(libc::c_int) as usize) };
}

/// A file that replaces the one at its path only when it is whole. Like a trace, only the user can read it.
pub struct PendingFile {
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        report_file_size_limit_as_error();
        let create = || {
            let is_other = std::fs::symlink_metadata(path).is_ok_and(|found| !found.is_file());
            ensure!(!is_other, "it is a folder, link or device: name a regular file");
            let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
            std::fs::create_dir_all(&folder)?;
            let file = NamedTempFile::new_in(folder)?;
            if let Some((uid, gid)) = sudo_user() {
                // Some file systems have no owners.
                let _ = std::os::unix::fs::fchown(&file, Some(uid), Some(gid));
            }
            Ok(Self { file: BufWriter::new(file), path: path.into() })
        };
        create().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        let renamed = self.file.into_parts().0.persist(&self.path);
        renamed.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.path.display()))
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| self.named(error))
    }
}
