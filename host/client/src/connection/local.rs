//! Finds or starts a daemon on this machine.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_daemon::{Home, Settings};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Connection;
use super::pulse::Peer;

/// Makes any of our programs a private daemon, whose standard input is the socket to its command.
pub const PRIVATE_FLAG: &str = "--internal-private-daemon";
/// Makes any of our programs the shared daemon, with the default options.
pub const SHARED_FLAG: &str = "--internal-shared-daemon";
const START_PATIENCE: Duration = Duration::from_secs(60);

/// A connection to the shared daemon, if one is running.
pub fn running(home: &Home) -> Result<Option<Connection>> {
    match listening(&home.socket()) {
        Ok(None) => Ok(Home::system_fallback().and_then(|system| connect(&system.socket()).ok())),
        Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::PermissionDenied) => {
            bail!(
                "you may not use the daemon in {}: run as root, join the group that `group` names in its settings, or \
             set HIPROFILER_HOME to a folder of your own",
                home.path().display()
            )
        }
        connected => connected,
    }
}

/// A connection to this socket. `None` only when no daemon is there.
pub fn listening(socket: &Path) -> Result<Option<Connection>> {
    use ErrorKind::{ConnectionRefused, NotADirectory, NotFound};
    match connect(socket) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | NotADirectory) => Ok(None),
        connected => connected.map(Some).with_context(|| format!("cannot connect to {}", socket.display())),
    }
}

/// To a daemon that we have not started.
pub fn connect(socket: &Path) -> io::Result<Connection> {
    let socket = Home::connect(socket)?;
    let pid = peer_pid(&socket);
    Ok(Connection::new(socket, Peer::Local(pid), None))
}

/// The largest plugin that a daemon in this home would take.
pub fn upload_limit(home: &Home) -> Result<u64> {
    Ok(Settings::read(home)?.limits.upload_bytes())
}

/// Continues a private daemon and its workers.
pub(crate) fn wake(leader: i32) {
    let _ = Pid::from_raw(leader).map(|leader| kill_process_group(leader, Signal::CONT));
}

/// `None` for a process in another pid namespace.
fn peer_pid(socket: &UnixStream) -> Option<i32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes, which is what `peer` holds.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    Some(peer.pid).filter(|&pid| pid != 0)
}

pub fn running_or_private(home: &Home) -> Result<Connection> {
    if let Some(connection) = running(home)? {
        return Ok(connection);
    }
    let (socket, theirs) = UnixStream::pair().context("cannot start the daemon")?;
    let daemon = spawn(home, PRIVATE_FLAG, OwnedFd::from(theirs).into())?;
    Ok(Connection::new(socket, Peer::Own(daemon.id().cast_signed()), Some(daemon)))
}

/// Starts the shared daemon in the background, unless it is running, and waits until it listens.
pub fn ensure_shared(home: &Home) -> Result<()> {
    if running(home)?.is_some() {
        return Ok(());
    }
    let logged_before = home.open_log()?.metadata()?.len();
    let mut daemon = spawn(home, SHARED_FLAG, Stdio::null())?;
    // Another command may have started one at the same moment, so ours can exit and all still be well.
    let (mut tries_after_exit, began) = (0, Instant::now());
    while running(home)?.is_none() {
        ensure!(
            began.elapsed() < START_PATIENCE,
            "the daemon, process {}, is stopped or hung: it does not listen",
            daemon.id()
        );
        tries_after_exit += u32::from(daemon.try_wait()?.is_some());
        if tries_after_exit > 100 {
            let (mut log, mut reason) = (std::fs::File::open(home.log_path())?, String::new());
            log.seek(SeekFrom::Start(logged_before))?;
            log.read_to_string(&mut reason)?;
            bail!("the daemon did not start: {}", reason.trim().trim_start_matches("error: "));
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    Ok(())
}

fn spawn(home: &Home, flag: &str, stdin: Stdio) -> Result<Child> {
    // What would stop the daemon is checked here, where the user sees it.
    let log = home.open_log()?;
    Settings::read(home)?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("hiprofilerd").arg(flag).env("HIPROFILER_HOME", home.path()).current_dir("/");
    command.stdin(stdin).stdout(Stdio::null()).stderr(log);
    // SAFETY: `setsid` is one system call, which is safe between fork and exec. It puts the daemon out of reach of
    // Ctrl-C and of the terminal's closing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command.spawn().context("cannot start the daemon")
}
