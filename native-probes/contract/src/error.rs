//! The error that every probe gives, and that a plugin receives.

use std::{fmt, io};

use rustix::io::Errno;

use crate::{ErrorKind, ProbeError};

impl fmt::Display for ProbeError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for ProbeError {}

impl ProbeError {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// A refusal.
    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    /// A failed system call. `action` completes "cannot ...".
    pub fn from_io(action: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            _ if Errno::from_io_error(&error) == Some(Errno::SRCH) => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            io::ErrorKind::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Failed,
        };
        let needs_root = kind == ErrorKind::Denied && !rustix::process::geteuid().is_root();
        Self::new(kind, format!("cannot {action}: {error}{}", if needs_root { ": run as root" } else { "" }))
    }
}
