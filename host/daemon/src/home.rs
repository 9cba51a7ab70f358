//! `HIPROFILER_HOME`: the daemon's sockets, settings, token, plugins and caches.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_writer::{Destination, Draft, WriteError};
use rustix::fs::{Mode, OFlags};

const VARIABLE: &str = "HIPROFILER_HOME";
pub(crate) const PRIVATE_SOCKETS: &str = "private";
const SYSTEM_HOME: &str = "/var/lib/hiprofiler";

/// The daemon's folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// `HIPROFILER_HOME`, or else /var/lib/hiprofiler for root and `hiprofiler` in the user's state folder.
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = variable(VARIABLE).unwrap_or_else(|| {
            if rustix::process::geteuid().is_root() {
                return SYSTEM_HOME.into();
            }
            let default_state = || std::env::home_dir().unwrap_or_default().join(".local/state");
            variable("XDG_STATE_HOME").unwrap_or_else(default_state).join("hiprofiler")
        });
        Self::at(std::path::absolute(&path).unwrap_or(path))
    }

    /// The folder at this path, which need not exist.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Root's home, for an ordinary user who has not chosen one: its daemon may admit them.
    pub fn system_fallback() -> Option<Self> {
        let chosen = std::env::var_os(VARIABLE).is_some_and(|value| !value.is_empty());
        (!chosen && !rustix::process::geteuid().is_root()).then(|| Self(SYSTEM_HOME.into()))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The socket of the daemon that stays on.
    pub fn socket(&self) -> PathBuf {
        self.0.join("hiprofilerd.sock")
    }

    /// The socket of a daemon that one command has started for itself.
    pub fn private_socket(&self, pid: u32) -> PathBuf {
        self.0.join(PRIVATE_SOCKETS).join(format!("{pid}.sock"))
    }

    /// The pids of the private daemons that have a socket. Some may have been killed.
    pub fn private_daemons(&self) -> Vec<u32> {
        let sockets = fs::read_dir(self.0.join(PRIVATE_SOCKETS)).into_iter().flatten().flatten();
        sockets.filter_map(|socket| socket.file_name().to_str()?.strip_suffix(".sock")?.parse().ok()).collect()
    }

    /// Where a daemon or capture in the background writes its messages.
    pub fn log_path(&self) -> PathBuf {
        self.0.join("hiprofilerd.log")
    }

    /// Opens that log for appending, after setting a large one aside.
    pub fn open_log(&self) -> Result<File> {
        const MAX_BYTES: u64 = 1 << 20;
        self.prepare()?;
        let path = self.log_path();
        if fs::metadata(&path).is_ok_and(|log| log.len() > MAX_BYTES) {
            fs::rename(&path, path.with_extension("log.old"))?;
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
        let log = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR);
        Ok(log.with_context(|| format!("cannot open {}", path.display()))?.into())
    }

    /// Makes the folder, and refuses one that another user could write to: it holds machine code and grants.
    pub fn prepare(&self) -> Result<()> {
        let shown = self.0.display();
        let made = DirBuilder::new().recursive(true).mode(0o755).create(&self.0).and_then(|()| fs::metadata(&self.0));
        let folder =
            made.with_context(|| format!("cannot make {shown}: set {VARIABLE} to a folder that you can write"))?;
        ensure!(
            folder.uid() == rustix::process::geteuid().as_raw(),
            "{shown} belongs to user {}, and a daemon uses only a folder of its own: set {VARIABLE} to one",
            folder.uid()
        );
        ensure!(folder.mode() & 0o022 == 0, "other users can write to {shown}: run `chmod go-w {shown}`");
        Ok(())
    }

    /// A folder inside, which only the owner can enter. It is made if it is missing.
    pub fn private_folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map(|()| path)
    }

    /// Connects to a socket, however long its path.
    pub fn connect(socket: &Path) -> io::Result<UnixStream> {
        through_short_path(socket, |path| UnixStream::connect(path))
    }

    pub(crate) fn bind(socket: &Path) -> io::Result<UnixListener> {
        through_short_path(socket, |path| UnixListener::bind(path))
    }
}

/// A socket's address holds only 107 bytes.
fn through_short_path<T>(socket: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (socket.parent(), socket.file_name()) {
        (Some(folder), Some(name)) if socket.as_os_str().len() > 100 => {
            let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            open(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => open(socket),
    }
}

/// Replaces a file whole or not at all. Only its owner can read it.
pub(crate) fn write_atomically(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let failed = |error: WriteError| io::Error::new(error.kind(), error);
    let mut draft = Destination::anywhere(path).and_then(|to| Draft::create(&to)).map_err(failed)?;
    parts.iter().try_for_each(|part| draft.file.write_all(part))?;
    draft.file.sync_data()?;
    draft.publish().map_err(failed)
}
