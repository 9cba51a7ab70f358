//! The copies of the SDKs that projects carry.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::Language;

include!(concat!(env!("OUT_DIR"), "/sdks.rs"));

/// Where a project keeps its copy. Without one, a build takes this release's.
pub const SDK_FOLDER: &str = "hiprofiler-sdk";

pub fn unpack(language: Language, to: &Path) -> Result<()> {
    let files = match language {
        Language::Rust => RUST_SDK,
        Language::C => C_SDK,
    };
    files.iter().try_for_each(|(path, content)| write_file(&to.join(path), content))
}

pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, content)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
