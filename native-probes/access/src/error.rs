//! The error that every probe gives, and that a plugin receives.

pub use hiprofiler_contract::{ErrorKind, ProbeError};
