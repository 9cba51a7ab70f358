//! Opens a path as another user would, inside their root.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Gid, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// The ids that decide which files a process may open.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Rights {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Rights {
    /// For a process that ended before it was seen.
    pub(super) const NOBODY: Self = Self { uid: 65534, gid: 65534, groups: Vec::new() };

    /// Finds `path` and opens it, if it is a regular file that these rights may read and `accepts` agrees.
    /// Symbolic links stay inside `root`. Without one, the path is in our own root.
    pub(super) fn open(
        &self,
        root: Option<&OwnedFd>,
        path: &Path,
        accepts: impl Fn(&File) -> bool,
    ) -> io::Result<File> {
        let _assumed = Assumed::new(self)?;
        let (flags, mode) = (OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let found = match root {
            Some(root) => {
                rustix::fs::openat2(root, path, flags, mode, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)
            }
            None => match rustix::fs::openat2(rustix::fs::CWD, path, flags, mode, ResolveFlags::NO_MAGICLINKS) {
                // Before Linux 5.6.
                Err(Errno::NOSYS) => rustix::fs::open(path, flags, mode),
                found => found,
            },
        };
        reopen(found?, accepts)
    }
}

/// Turns an `O_PATH` descriptor into one for reading. To open a device or a pipe at once could act on it, or block.
pub(super) fn reopen(found: OwnedFd, accepts: impl Fn(&File) -> bool) -> io::Result<File> {
    let found = File::from(found);
    if !found.metadata()?.is_file() || !accepts(&found) {
        return Err(io::Error::other("another file has taken its place"));
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", found.as_raw_fd()), flags, Mode::empty())?.into())
}

/// While this lives, this thread alone has other ids for files, and with them none of root's powers over files.
struct Assumed {
    own_groups: Vec<Gid>,
}

impl Assumed {
    fn new(rights: &Rights) -> io::Result<Option<Self>> {
        if !rustix::process::geteuid().is_root() || rights.uid == 0 {
            return Ok(None);
        }
        let assumed = Self { own_groups: rustix::process::getgroups()? };
        let groups: Vec<Gid> = rights.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        rustix::thread::set_thread_groups(&groups)?;
        if set_file_ids(rights.uid, rights.gid) { Ok(Some(assumed)) } else { Err(Errno::PERM.into()) }
    }
}

impl Drop for Assumed {
    fn drop(&mut self) {
        set_file_ids(0, rustix::process::getegid().as_raw());
        let _ = rustix::thread::set_thread_groups(&self.own_groups);
    }
}

fn set_file_ids(uid: u32, gid: u32) -> bool {
    // SAFETY: these calls take no pointers. They report no error, but a second call returns what the first one set.
    unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
        libc::setfsgid(gid) as u32 == gid && libc::setfsuid(uid) as u32 == uid
    }
}
