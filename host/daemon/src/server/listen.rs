//! The daemon's listening sockets.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::{Semaphore, mpsc};

use super::connection::Connection;
use crate::Home;

/// For each listener, so that clients of one cannot use up the descriptors of the other, or of the captures.
const MAX_CONNECTIONS: usize = 256;

/// A socket's file, which is removed when this is dropped.
pub struct SocketFile {
    path: PathBuf,
    /// The lock that makes this the home's one shared daemon. It is released after the file has gone.
    _lock: Option<File>,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn shared_socket(home: &Home, group: Option<u32>) -> Result<(UnixListener, SocketFile)> {
    let path = home.socket();
    let lock = File::options().create(true).append(true).mode(0o600).open(path.with_extension("lock"));
    let lock = lock.with_context(|| format!("cannot write to {}", home.path().display()))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("a daemon is already running in {}: stop it with `hiprofiler_cmd -k`", home.path().display())
        }
        locked => locked?,
    }
    // With the lock held, a socket there can only be a dead daemon's.
    let _ = fs::remove_file(&path);
    let listener = Home::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    let file = SocketFile { path, _lock: Some(lock) };
    if let Some(group) = group {
        std::os::unix::fs::chown(&file.path, None, Some(group)).with_context(|| {
            format!("cannot give the socket to group {group}: the daemon's owner must be root or a member")
        })?;
    }
    fs::set_permissions(&file.path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))?;
    Ok((listener, file))
}

/// Lets `hiprofiler session` find a daemon that one command has started for itself.
pub fn private_socket(home: &Home) -> io::Result<(UnixListener, SocketFile)> {
    home.private_folder(hiprofiler_home::PRIVATE_SOCKETS)?;
    let path = home.private_socket(std::process::id());
    let _ = fs::remove_file(&path);
    Ok((Home::bind(&path)?, SocketFile { path, _lock: None }))
}

pub fn remove_stale_private_sockets(home: &Home) {
    for pid in home.private_daemons() {
        let (path, pid) = (home.private_socket(pid), i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw));
        // A live daemon refuses too, between binding and listening.
        let is_dead = pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_err());
        if is_dead && Home::connect(&path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Listens where the user asked, or else at upstream's port, or at a free one when that is taken.
pub fn tcp(asked: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = asked else {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = bind(upstream_port()).or_else(|_| bind(0));
        return Ok(listener
            .inspect_err(|error| tracing::warn!("cannot listen on loopback, so there is no TCP: {error}"))
            .ok());
    };
    ensure!(
        address.ip().is_loopback(),
        "{address} is not a loopback address: listen on 127.0.0.1, and reach other machines with --target ssh://HOST"
    );
    TcpListener::bind(address).map(Some).with_context(|| format!("cannot listen on {address}; port 0 takes a free one"))
}

/// Upstream's rule, which gives 50051 for the usual range.
fn upstream_port() -> u16 {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    match range.split_whitespace().filter_map(|port| port.parse::<u32>().ok()).collect::<Vec<_>>()[..] {
        [low, high] => u16::try_from((low + high) / 2 + 3168).unwrap_or(0),
        _ => 50051,
    }
}

/// Accepts connections until the server takes no more. `accept` takes a slot for each, or turns it away.
pub async fn accept_all(
    accept: impl AsyncFn(&Arc<Semaphore>) -> io::Result<Option<Connection>>,
    to: mpsc::Sender<io::Result<Connection>>,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while !to.is_closed() {
        match accept(&slots).await {
            Ok(Some(connection)) => {
                crate::rest::stir();
                drop(to.send(Ok(connection)).await);
            }
            Ok(None) => {}
            Err(error) => {
                // Most likely out of descriptors, which an ending capture will free.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}
