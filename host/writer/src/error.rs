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

    /// The kind of the cause.
    pub fn kind(&self) -> io::ErrorKind {
        self.reason.kind()
    }
}

fn remedy(kind: io::ErrorKind) -> &'static str {
    use io::ErrorKind::*;
    match kind {
        StorageFull | QuotaExceeded => ". Free some space, or write to another disk",
        FileTooLarge => ". Raise the limit on file size, or set split_file",
        PermissionDenied | ReadOnlyFilesystem | NotFound | NotADirectory => ". Choose a path that you may write to",
        _ => "",
    }
}
