//! What only a machine with a daemon has in its home.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

use crate::{Home, SYSTEM_HOME, VARIABLE, variable};

impl Home {
    /// Root's home, for an ordinary user who has not chosen one: its daemon may admit them.
    pub fn system_fallback() -> Option<Self> {
        (variable(VARIABLE).is_none() && !rustix::process::geteuid().is_root()).then(|| Self(SYSTEM_HOME.into()))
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

    /// Connects to a socket, however long its path.
    pub fn connect(socket: &Path) -> io::Result<UnixStream> {
        through_short_path(socket, |path| UnixStream::connect(path))
    }

    /// Listens on one.
    pub fn bind(socket: &Path) -> io::Result<UnixListener> {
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
