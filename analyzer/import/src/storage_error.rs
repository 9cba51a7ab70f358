//! The one failure of an import that another place to write may mend.

/// The tables could not be written. The trace is not at fault.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the imported tables: {0}")]
pub struct StorageError(pub std::io::Error);
