//! The files of a folder that is held open, on Linux and macOS. No link is followed.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cap_std::fs::{Dir, MetadataExt};
use hiprofiler_portable::Identity;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use crate::destination::Rights;

pub fn is_removed(folder: &Dir) -> bool {
    folder.dir_metadata().is_ok_and(|folder| folder.nlink() == 0)
}

/// Whether the name is this very file's.
pub fn has(folder: &Dir, name: &Path, file: &File) -> bool {
    let found = folder.symlink_metadata(name).map(|found| Identity { device: found.dev(), inode: found.ino() });
    found.ok() == Identity::of(file).ok()
}

pub fn open_existing(folder: &Dir, name: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?.into())
}

pub fn create(folder: &Dir, name: &Path, rights: Rights) -> io::Result<File> {
    open_new(folder, name, OFlags::CREATE | OFlags::EXCL, rights)
}

#[cfg(target_os = "linux")]
pub fn create_unnamed(folder: &Dir, rights: Rights) -> io::Result<File> {
    open_new(folder, Path::new("."), OFlags::TMPFILE, rights)
}

#[cfg(not(target_os = "linux"))]
pub fn create_unnamed(_: &Dir, _: Rights) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

fn open_new(folder: &Dir, name: &Path, flags: OFlags, Rights { owner, mode }: Rights) -> io::Result<File> {
    let (flags, mode) = (flags | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(mode as _));
    let file = File::from(rustix::fs::openat(folder, name, flags, mode)?);
    if let Some((uid, gid)) = owner {
        // Some file systems have no owners, and the file is still worth writing.
        let _ = std::os::unix::fs::fchown(&file, Some(uid), Some(gid));
    }
    Ok(file)
}

/// Gives a name to what [`create_unnamed`] made.
pub fn link(file: &File, folder: &Dir, name: &Path) -> io::Result<()> {
    let own_path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(rustix::fs::linkat(CWD, &own_path, folder, name, AtFlags::SYMLINK_FOLLOW)?)
}

pub fn rename(from_folder: &Dir, from: &Path, folder: &Dir, name: &Path) -> io::Result<()> {
    from_folder.rename(from, folder, name)
}

/// Only another process can act after SIGKILL. This one's input ends when we do.
pub fn remove_if_we_die(path: &Path) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"trap '' HUP INT TERM; read -r _; exec rm -f -- "$0""#]).arg(path);
    shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}
