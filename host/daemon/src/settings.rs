//! `settings.toml` in the daemon's home. Every key is optional.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_encoding::{NO_BREAK_SPACE, decode_text};
use hiprofiler_manifest::Capabilities;
use hiprofiler_sandbox::{Failure, Worker};
use hiprofiler_seam::Load;
use serde::Deserialize;

use crate::Home;

/// What a worker needs beside the plugin's linear memory: wasmtime, and copies of requests, replies and records.
const WORKER_OVERHEAD_BYTES: u64 = 256 << 20;

/// The daemon's settings.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The TCP address, on loopback.
    pub listen: Option<SocketAddr>,
    /// The group, by name or number, whose members may use the Unix socket.
    pub group: Option<Group>,
    /// The group whose members, once admitted, may also trace the whole system.
    pub tracing_group: Option<Group>,
    /// Where the daemon writes the traces of offline clients. `output` in its home by default.
    pub output_folder: Option<PathBuf>,
    /// Whether local files too need the signature of a trusted key. Installed plugins that have none are disabled.
    pub require_signatures: bool,
    /// The `[limits]` table.
    pub limits: Limits,
}

/// A group of users.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a group's name or number")]
pub enum Group {
    Number(u32),
    Name(String),
}

/// What holds for every plugin and caller. A plugin's memory, CPU share and output rate are part of its grant.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The size of a plugin's file.
    pub upload_mib: NonZeroU32,
    /// The time that compiling a plugin may take.
    pub compile_seconds: NonZeroU32,
    /// The memory that compiling a plugin may take.
    pub compile_memory_mib: NonZeroU32,
    /// The CPU time of one callback, in the worker, and again in the daemon on its behalf.
    pub call_cpu_ms: NonZeroU32,
    /// How long the daemon waits for one callback.
    pub call_seconds: NonZeroU32,
    /// The outputs and probes that a plugin may have open.
    pub handles: NonZeroU32,
    /// The log of one plugin in one capture.
    pub log_kib: NonZeroU32,
    /// The sessions that may exist at once.
    pub sessions: NonZeroU32,
    /// How many of those one caller may have, unless it is root or the daemon's owner.
    pub sessions_per_guest: NonZeroU32,
    /// The least time between two snapshots of one capture.
    pub snapshot_interval_ms: NonZeroU32,
    /// The snapshots that the plugins of one capture may ask for, in all.
    pub snapshots_by_plugins: NonZeroU32,
    /// What the output folder may hold for one caller, unless it is root or the daemon's owner.
    pub guest_output_mib: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |value| NonZeroU32::new(value).unwrap_or(NonZeroU32::MIN);
        Self {
            upload_mib: limit(hiprofiler_home::DEFAULT_UPLOAD_MIB),
            compile_seconds: limit(120),
            compile_memory_mib: limit(1024),
            call_cpu_ms: limit(5000),
            call_seconds: limit(60),
            handles: limit(32),
            log_kib: limit(64),
            sessions: limit(64),
            sessions_per_guest: limit(8),
            snapshot_interval_ms: limit(2000),
            snapshots_by_plugins: limit(50),
            guest_output_mib: limit(2048),
        }
    }
}

impl Limits {
    /// [`upload_mib`](Self::upload_mib) in bytes.
    pub fn upload_bytes(&self) -> u64 {
        u64::from(self.upload_mib.get()) << 20
    }

    /// The limits that a worker itself enforces on a plugin with this grant.
    pub fn load(&self, granted: &Capabilities) -> Load {
        let memory_bytes = u64::from(granted.memory_mib) << 20;
        Load { memory_bytes, call_cpu_ms: self.call_cpu_ms.get(), handles: self.handles.get() }
    }

    /// Starts a worker with room for that plugin.
    pub fn spawn_worker(&self, plugin: &str, load: &Load) -> Result<Worker, Failure> {
        let patience = Duration::from_secs(self.call_seconds.get().into());
        Worker::spawn(plugin, load.memory_bytes + WORKER_OVERHEAD_BYTES, patience)
    }

    pub(crate) fn call_cpu(&self) -> Duration {
        Duration::from_millis(self.call_cpu_ms.get().into())
    }
}

impl Settings {
    /// Reads the settings in `home`. A missing file means the defaults.
    pub fn read(home: &Home) -> Result<Self> {
        let path = home.path().join("settings.toml");
        let read = || match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => anyhow::Ok(Self::default()),
            bytes => Ok(Self::parse(&decode_text(&bytes?))?),
        };
        read().with_context(|| format!("cannot use the settings in {}", path.display()))
    }

    /// Text from a web page has no-break spaces for its spaces. In a file that is valid with them, they are meant.
    fn parse(text: &str) -> Result<Self, toml::de::Error> {
        toml::from_str(text).or_else(|_| toml::from_str(&text.replace(NO_BREAK_SPACE, " ")))
    }
}

impl Group {
    pub(crate) fn id(&self) -> Result<u32> {
        let name = match self {
            Self::Number(id) => return Ok(*id),
            Self::Name(name) => name,
        };
        let c_name = std::ffi::CString::new(name.as_str())?;
        // SAFETY: the name ends in NUL. The entry is read at once, and only start-up looks up groups.
        let id = unsafe { libc::getgrnam(c_name.as_ptr()).as_ref().map(|entry| entry.gr_gid) };
        id.with_context(|| format!("the settings name the group {name:?}, which does not exist: run `groupadd {name}`"))
    }
}

#[test]
fn settings_may_be_pasted_from_a_web_page() {
    let folder = |text: &str| Settings::parse(&text.replace('~', "\u{a0}")).unwrap().output_folder.unwrap();
    assert_eq!(folder("output_folder~=~'/my~traces'\n[limits]\n~~sessions~=~3"), PathBuf::from("/my traces"));
    assert_eq!(folder("output_folder = '/my~traces'"), PathBuf::from("/my\u{a0}traces"));
}
