//! The error that every probe gives, and that a plugin receives.

use std::io;

use rustix::io::Errno;

/// The WIT's `error-kind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The file, process or event does not exist, or no longer does.
    NotFound,
    /// The grant, the caller's rights or the kernel do not allow it.
    Denied,
    /// This machine cannot do it.
    Unsupported,
    /// The arguments make no sense.
    Invalid,
    /// The answer would be over a limit.
    TooLarge,
    /// Anything else.
    Failed,
}

/// Why a probe could not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ProbeError {
    /// For the plugin to act on.
    pub kind: ErrorKind,
    /// For the user: the cause and, where there is one, the remedy.
    pub message: String,
}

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
    pub fn from_io(action: impl std::fmt::Display, error: impl Into<io::Error>) -> Self {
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
