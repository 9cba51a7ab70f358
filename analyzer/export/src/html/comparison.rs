//! Two traces as a differential flame graph, in the report's page.

use std::io::{self, Write};
use std::path::Path;

use hiprofiler_analysis::pages::Comparison;
use hiprofiler_import::Trace;
use serde::Serialize;
use ts_rs::TS;

use super::text::Text;

/// All that the page shows of two traces.
#[derive(Serialize, TS)]
pub struct Compared {
    /// Before and after.
    files: [Text<'static>; 2],
    losses: Vec<String>,
    comparison: Comparison,
}

impl Compared {
    /// `files` are where `traces` came from.
    pub fn new(files: [&Path; 2], traces: &[Trace; 2], comparison: Comparison) -> Self {
        let losses = traces.iter().flat_map(Trace::losses).map(|loss| loss.to_string()).collect();
        Self { files: files.map(|file| file.display().to_string().into()), losses, comparison }
    }

    /// Writes the file.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        super::file::write(self, out)
    }
}
