//! The errors of callbacks and of probes.

pub use crate::bindings::hiprofiler::plugin::types::{Error as ProbeError, ErrorKind};

/// What a callback returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a callback failed, in words for the user. `?` makes one from any error, and `.into()` from text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(pub(crate) String);

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.into().to_string())
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::fmt::Display for ProbeError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ProbeError {}
