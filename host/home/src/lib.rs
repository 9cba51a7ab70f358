//! `HIPROFILER_HOME`: the daemon's sockets, settings, token, plugins and caches.

#[cfg(target_os = "linux")]
mod daemon;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use hiprofiler_portable::make_folder;

/// The size of a plugin's file, unless the settings give another.
pub const DEFAULT_UPLOAD_MIB: u32 = 16;
/// The folder of the sockets of private daemons.
pub const PRIVATE_SOCKETS: &str = "private";
const VARIABLE: &str = "HIPROFILER_HOME";
#[cfg(unix)]
const SYSTEM_HOME: &str = "/var/lib/hiprofiler";

/// The daemon's folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    /// `HIPROFILER_HOME`, or else /var/lib/hiprofiler for root and `hiprofiler` in the user's state folder.
    pub fn from_environment() -> Self {
        let path = variable(VARIABLE).unwrap_or_else(default_path);
        Self::at(std::path::absolute(&path).unwrap_or(path))
    }

    /// The folder at this path, which need not exist.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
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

    /// Makes the folder, and refuses one that another user could write to: it holds machine code and grants.
    pub fn prepare(&self) -> Result<()> {
        let shown = self.0.display();
        make_folder(&self.0, 0o755)
            .with_context(|| format!("cannot make {shown}: set {VARIABLE} to a folder that you can write"))?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let folder = fs::metadata(&self.0).with_context(|| format!("cannot use {shown}"))?;
            anyhow::ensure!(
                folder.uid() == rustix::process::geteuid().as_raw(),
                "{shown} belongs to user {}, and a daemon uses only a folder of its own: set {VARIABLE} to one",
                folder.uid()
            );
            anyhow::ensure!(folder.mode() & 0o022 == 0, "other users can write to {shown}: run `chmod go-w {shown}`");
        }
        Ok(())
    }

    /// A folder inside, which only the owner can enter. It is made if it is missing.
    pub fn private_folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        make_folder(&path, 0o700).map(|()| path)
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[cfg(unix)]
fn default_path() -> PathBuf {
    if rustix::process::geteuid().is_root() {
        return SYSTEM_HOME.into();
    }
    let default_state = || std::env::home_dir().unwrap_or_default().join(".local/state");
    variable("XDG_STATE_HOME").unwrap_or_else(default_state).join("hiprofiler")
}

#[cfg(windows)]
fn default_path() -> PathBuf {
    variable("LOCALAPPDATA").or_else(std::env::home_dir).unwrap_or_default().join("hiprofiler")
}
