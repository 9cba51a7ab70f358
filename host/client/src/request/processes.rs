//! Finds and watches the processes that `record` was given.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hiprofiler_access::{group, task};
use hiprofiler_manifest::Group;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;

const LAUNCH_POLL: Duration = Duration::from_millis(20);
const EXIT_POLL: Duration = Duration::from_millis(50);

/// The processes whose comm or argv[0], with or without its folder, is `name`.
pub fn named(name: &str) -> Vec<i32> {
    task::processes_named(name).into_iter().map(|pid| pid as i32).collect()
}

/// The same, once there is one.
pub async fn launch_of(name: &str) -> Vec<i32> {
    let mut pids = named(name);
    if pids.is_empty() {
        crate::messages::note(&format!("Waiting for {name} to start"));
    }
    while pids.is_empty() {
        tokio::time::sleep(LAUNCH_POLL).await;
        pids = named(name);
    }
    pids
}

/// Ready `duration` after the app has started, however often it is restarted. Without one, when it has exited.
pub async fn app_ended(name: &str, duration: Option<Duration>) {
    let mut pids = launch_of(name).await;
    if let Some(duration) = duration {
        return tokio::time::sleep(duration).await;
    }
    // It may start further processes of its name.
    while let Some(&pid) = pids.first() {
        if let Ok(exited) = all_exited(&[pid]) {
            exited.await;
        }
        pids = named(name);
    }
}

/// Reads a name such as `unit:redis`. A cgroup may also be given by its folder.
pub fn group(name: &str) -> Result<Group> {
    Ok(group::parse(name)?)
}

/// Fails, with the nearest names, for a group that does not exist.
pub fn check(group: &Group) -> Result<()> {
    Ok(group::check(group)?)
}

pub fn members(group: &Group) -> Vec<i32> {
    group::members(group).into_iter().map(u32::cast_signed).collect()
}

/// The processes of these threads.
pub fn of_threads(tids: &[u32]) -> Result<Vec<i32>> {
    let process = |tid: &u32| {
        task::Status::read(tid).and_then(|it| it.tgid()).with_context(|| format!("there is no thread {tid}"))
    };
    let pids: std::collections::BTreeSet<u32> = tids.iter().map(process).collect::<Result<_>>()?;
    Ok(pids.into_iter().map(|pid| pid as i32).collect())
}

/// Ready when all have ended, and never when there are none.
pub async fn threads_ended(tids: &[u32]) {
    if tids.is_empty() {
        std::future::pending::<()>().await;
    }
    let is_alive = |status: task::Status| status.value("State").is_some_and(|state| !state.starts_with('Z'));
    for tid in tids {
        while task::Status::read(tid).is_some_and(is_alive) {
            tokio::time::sleep(EXIT_POLL).await;
        }
    }
}

/// Checks that the processes exist. The future is ready when all have exited, and never when there are none.
pub fn all_exited(pids: &[i32]) -> Result<impl Future<Output = ()> + use<>> {
    let mut watched = Vec::new();
    for &pid in pids {
        match Pid::from_raw(pid).ok_or(Errno::SRCH).and_then(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it is registered.
            Ok(descriptor) => watched.push((pid, Some(unsafe { AsyncFd::register(descriptor) }?))),
            Err(Errno::SRCH) => bail!("there is no process {pid}"),
            Err(Errno::INVAL | Errno::NOENT) => bail!("{pid} is a thread: give the id of its process, or use -t"),
            // Before Linux 5.3.
            Err(_) => watched.push((pid, None)),
        }
    }
    Ok(async move {
        if watched.is_empty() {
            std::future::pending::<()>().await;
        }
        for (pid, descriptor) in watched {
            match descriptor {
                Some(descriptor) => drop(descriptor.readable().await),
                None => {
                    while task::living_thread(pid.cast_unsigned()).is_some() {
                        tokio::time::sleep(EXIT_POLL).await;
                    }
                }
            }
        }
    })
}
