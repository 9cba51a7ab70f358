//! The daemon's own small files.

use std::io::{self, Write};
use std::path::Path;

use hiprofiler_writer::{Destination, Draft, WriteError};

/// Replaces a file whole or not at all. Only its owner can read it.
pub(crate) fn write_atomically(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let failed = |error: WriteError| io::Error::new(error.kind(), error);
    let mut draft = Destination::anywhere(path).and_then(|to| Draft::create(&to)).map_err(failed)?;
    parts.iter().try_for_each(|part| draft.file.write_all(part))?;
    draft.file.sync_data()?;
    draft.publish().map_err(failed)
}
