//! Finds or starts a daemon on this machine.

use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hiprofiler_daemon::{Home, Settings};

use crate::daemon::{PRIVATE_FLAG, SHARED_FLAG};

/// A connection to the shared daemon, if one is running.
pub fn running(home: &Home) -> Result<Option<UnixStream>> {
    match Home::connect(&home.socket()) {
        Ok(socket) => Ok(Some(socket)),
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::NotADirectory
            ) =>
        {
            Ok(Home::system_fallback().and_then(|system| Home::connect(&system.socket()).ok()))
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
            "you may not use the daemon in {}: run as root, join the group that `group` names in its settings, or \
             set HIPROFILER_HOME to a folder of your own",
            home.path().display()
        ),
        Err(error) => Err(error).with_context(|| format!("cannot connect to {}", home.socket().display())),
    }
}

pub fn running_or_private(home: &Home) -> Result<(UnixStream, Option<Child>)> {
    if let Some(socket) = running(home)? {
        return Ok((socket, None));
    }
    let (ours, theirs) = UnixStream::pair()?;
    Ok((ours, Some(spawn(home, PRIVATE_FLAG, OwnedFd::from(theirs).into())?)))
}

/// Starts the shared daemon in the background, unless it is running, and waits until it listens.
pub fn ensure_shared(home: &Home) -> Result<()> {
    if running(home)?.is_some() {
        return Ok(());
    }
    let logged_before = home.open_log()?.metadata()?.len();
    let mut daemon = spawn(home, SHARED_FLAG, Stdio::null())?;
    // Another command may have started one at the same moment, so ours can exit and all still be well.
    let mut tries_after_exit = 0;
    while running(home)?.is_none() {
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
