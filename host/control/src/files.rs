//! The page's own files in the home.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hiprofiler_client::output::PendingFile;
use hiprofiler_home::Home;

/// A folder that only its owner can enter. It is made if it is missing.
pub fn folder(home: &Home, name: &str) -> Result<PathBuf> {
    home.prepare()?;
    home.private_folder(name).with_context(|| format!("cannot make {}", home.path().join(name).display()))
}

/// Replaces a file whole or not at all.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = PendingFile::create(path)?;
    file.write_all(bytes)?;
    file.finish()
}
