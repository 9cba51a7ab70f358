//! Finds and watches the processes that `record` was given.

use std::fs;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;

/// The processes whose comm or argv[0], with or without its folder, is `name`.
pub fn named(name: &str) -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_named = |pid: &i32| {
        let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let arguments = read("cmdline");
        let first = arguments.split(|&byte| byte == 0).next().unwrap_or_default();
        let base = first.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        [first, base, read("comm").trim_ascii_end()].contains(&name.as_bytes())
    };
    pids.filter(|&pid| pid != std::process::id() as i32).filter(is_named).collect()
}

/// Checks that the processes exist. The future is ready when all have exited, and never when there are none.
pub fn all_exited(pids: &[i32]) -> Result<impl Future<Output = ()> + use<>> {
    let mut watched = Vec::new();
    for &pid in pids {
        match Pid::from_raw(pid).ok_or(Errno::SRCH).and_then(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it is registered.
            Ok(descriptor) => watched.push((pid, Some(unsafe { AsyncFd::register(descriptor) }?))),
            Err(Errno::SRCH) => bail!("there is no process {pid}"),
            Err(Errno::INVAL | Errno::NOENT) => bail!("{pid} is a thread: give the id of its process"),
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
                    // A zombie has no program.
                    while !fs::read_link(format!("/proc/{pid}/exe"))
                        .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
                    {
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        }
    })
}
