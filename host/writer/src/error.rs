//! What can go wrong with a trace's file, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

/// Why a trace cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {reason}{}", path.display(), remedy(reason.kind()))]
pub struct WriteError {
    path: PathBuf,
    reason: io::Error,
}

impl WriteError {
    pub(crate) fn new(path: &Path, reason: io::Error) -> Self {
        Self { path: path.to_owned(), reason }
    }

    pub(crate) fn nearly_full(path: &Path) -> Self {
        Self::new(path, io::Error::new(io::ErrorKind::StorageFull, "its disk is nearly full"))
    }

    /// The kind of the cause.
    pub fn kind(&self) -> io::ErrorKind {
        self.reason.kind()
    }
}

/// Why a trace that is whole is not what was asked for.
#[derive(Debug, thiserror::Error)]
pub enum Shortfall {
    /// It was ended so that the disk would not fill.
    #[error("{} is whole, but ends early because its disk is nearly full{}", .0.display(), remedy(io::ErrorKind::StorageFull))]
    DiskNearlyFull(PathBuf),
    /// Its name was not ours to take any more.
    #[error("another program has written {} meanwhile, so the trace is in {}", asked.display(), written.display())]
    NameTaken {
        /// The other program's file.
        asked: PathBuf,
        /// The trace.
        written: PathBuf,
    },
}

fn remedy(kind: io::ErrorKind) -> &'static str {
    use io::ErrorKind::*;
    match kind {
        StorageFull | QuotaExceeded => ". Free some space, or write to another disk",
        FileTooLarge => ". Raise `ulimit -f`, or write to a file system that takes larger files",
        PermissionDenied | ReadOnlyFilesystem | NotFound | NotADirectory => ". Choose a path that you may write to",
        _ => "",
    }
}
