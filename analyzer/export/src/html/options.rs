//! What a report is asked for.

use std::path::{Path, PathBuf};

use hiprofiler_import::TimeRange;

use crate::html::sources::SourceFolders;

/// What goes into a report besides its profiles.
#[derive(Debug, Clone)]
pub struct Options<'a> {
    /// The trace's file.
    pub file: &'a Path,
    /// The part of it that the profiles are of.
    pub range: TimeRange,
    /// How the stacks were chosen, as the user typed it.
    pub filters: Vec<String>,
    /// Folders with binaries.
    pub symfs: &'a [PathBuf],
    /// Where source files may be taken from. `None` adds no source.
    pub sources: Option<SourceFolders>,
    /// Whether to add the instructions of the sampled functions.
    pub disassembly: bool,
    /// Only binaries whose path has one of these are annotated. Empty for all.
    pub binary_filter: &'a [String],
    /// Only functions with this share of some profile are annotated.
    pub least_percent: f64,
}
