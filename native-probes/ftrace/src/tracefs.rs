//! The one way by which this crate reaches tracefs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use hiprofiler_access::ProbeError;
use rustix::fs::{Dir, Mode, OFlags};

use crate::{Result, mount};

/// The top level of tracefs, which belongs to everyone: read it, and change only an [`Instance`](crate::Instance).
#[derive(Debug)]
pub struct Tracefs(Folder);

impl Tracefs {
    /// Opens it where it is mounted, or mounts it privately.
    pub fn open() -> Result<Self> {
        mount::open_root().map(|root| Self(Folder(root)))
    }

    /// Every event that can be enabled, as `group/name`, sorted.
    pub fn events(&self) -> Result<Vec<String>> {
        let mut events: Vec<_> =
            self.read("available_events")?.lines().map(|line| line.replacen(':', "/", 1)).collect();
        events.retain(|event| !crate::is_own_event(event));
        events.sort_unstable();
        Ok(events)
    }
}

impl Deref for Tracefs {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

/// A folder of tracefs. Paths are relative to it.
#[derive(Debug)]
pub struct Folder(OwnedFd);

impl Folder {
    /// Opens a file.
    pub fn open_file(&self, path: &str, flags: OFlags) -> Result<File> {
        self.open_at(path, flags).map_err(failure("open", path))
    }

    /// Opens a folder.
    pub fn open_folder(&self, path: &str) -> Result<Self> {
        Ok(Self(self.open_file(path, OFlags::PATH | OFlags::DIRECTORY)?.into()))
    }

    /// Reads a whole file.
    pub fn read_bytes(&self, path: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        // Through `take`, which skips asking for a size that tracefs does not know.
        let read = self.open_at(path, OFlags::RDONLY).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(failure("read", path))
    }

    /// Reads a whole file as text.
    pub fn read(&self, path: &str) -> Result<String> {
        self.read_bytes(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Sets a file's value. To one that holds a list, this adds.
    pub fn write(&self, path: &str, value: impl ToString) -> Result<()> {
        let file = self.open_at(path, OFlags::WRONLY | OFlags::APPEND);
        file.and_then(|mut file| file.write_all(value.to_string().as_bytes())).map_err(failure("write", path))
    }

    /// Whether this kernel has the file.
    pub fn has(&self, path: &str) -> bool {
        self.open_at(path, OFlags::PATH).is_ok()
    }

    /// The names in a folder.
    pub fn list(&self, path: &str) -> Result<Vec<String>> {
        let list = || -> io::Result<Vec<String>> {
            let entries = Dir::new(self.open_at(path, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
            let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            names.filter(|name| !matches!(name.as_deref(), Ok("." | ".."))).collect()
        };
        list().map_err(failure("list", path))
    }

    fn open_at(&self, path: &str, flags: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn failure(verb: &str, path: &str) -> impl FnOnce(io::Error) -> ProbeError {
    move |error| ProbeError::from_io(format_args!("{verb} {path} in tracefs"), error)
}
