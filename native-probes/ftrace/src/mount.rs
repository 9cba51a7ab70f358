//! Finds tracefs, or mounts it where no other process sees it. A private mount lives as long as its descriptors.

use std::os::fd::OwnedFd;

use hiprofiler_access::{ErrorKind, ProbeError};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{self, Errno};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags};
use rustix::thread::UnshareFlags;

const USUAL_PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const TRACEFS_MAGIC: u64 = 0x7472_6163;

/// The root folder of tracefs.
pub fn open_root() -> crate::Result<OwnedFd> {
    // Entering the second place makes debugfs mount tracefs there for everyone, so it comes last.
    let root = existing(USUAL_PLACES[0]).or_else(|_| detached()).or_else(|_| in_own_namespace());
    root.or_else(|error| existing(USUAL_PLACES[1]).map_err(|_| error)).map_err(|error| match error {
        Errno::NODEV | Errno::NOENT => ProbeError::new(
            ErrorKind::Unsupported,
            "this kernel has no tracefs: use one built with CONFIG_FTRACE and CONFIG_EVENT_TRACING",
        ),
        Errno::PERM | Errno::ACCESS if rustix::process::geteuid().is_root() => ProbeError::denied(format!(
            "cannot mount tracefs: {error}: give the container CAP_SYS_ADMIN, or mount {} in it for writing",
            USUAL_PLACES[0]
        )),
        _ => ProbeError::from_io("open tracefs, which kernel events need", error),
    })
}

fn existing(path: &str) -> io::Result<OwnedFd> {
    let root = fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    if fs::fstatfs(&root)?.f_type as u64 != TRACEFS_MAGIC {
        return Err(Errno::NOENT);
    }
    // A service manager may have made it read-only, which a mount of our own is not.
    fs::accessat(&root, "instances", fs::Access::WRITE_OK, fs::AtFlags::EACCESS)?;
    Ok(root)
}

/// A mount that is in no namespace. Needs Linux 5.2.
fn detached() -> io::Result<OwnedFd> {
    let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}

/// A mount in the namespace of a thread that ends at once.
fn in_own_namespace() -> io::Result<OwnedFd> {
    let mount = || {
        // SAFETY: the hazard of `unshare` is in `FILES`. Descriptors stay shared with the other threads.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }?;
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        // The kernel will not mount it on itself, as when it is there read-only. Only this namespace loses it.
        _ = mount::unmount(USUAL_PLACES[0], mount::UnmountFlags::DETACH);
        mount::mount("tracefs", USUAL_PLACES[0], "tracefs", MountFlags::empty(), None)?;
        existing(USUAL_PLACES[0])
    };
    let thread = std::thread::Builder::new().spawn(mount).map_err(|_| Errno::AGAIN)?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_mount_works_and_shows_to_nobody() {
        hiprofiler_skip::require_root!();
        let mounts = || std::fs::read_to_string("/proc/self/mounts").unwrap().matches("tracefs").count();
        let before = mounts();
        for root in [detached().unwrap(), in_own_namespace().unwrap()] {
            fs::openat(&root, "events/header_page", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).unwrap();
            assert_eq!(mounts(), before);
        }
    }
}
