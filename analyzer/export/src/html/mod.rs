//! The report on call stacks as one HTML file, with annotated source and disassembly.
//!
//! The file holds every stack, so that its page can narrow any view to a process or a thread and still be exact. The
//! page is `analyzer/page/src/report`, and `data.ts` there mirrors what [`Report`] serializes to.

mod binaries;
mod disassembly;
mod file;
mod options;
mod recording;
mod sources;
mod stacks;
mod text;

use std::io::{self, Write};

use hiprofiler_analysis::profile::Profile;
use serde::Serialize;
use ts_rs::TS;

use binaries::Binaries;
pub use options::Options;
pub use sources::SourceFolders;
use stacks::Stacks;

/// All that the page shows.
#[derive(Serialize, TS)]
#[ts(rename = "Data")]
pub struct Report<'a> {
    recording: recording::Recording<'a>,
    #[serde(flatten)]
    stacks: stacks::Tables<'a>,
    /// `None` when they were not asked for.
    sources: Option<Vec<sources::Source>>,
    listings: Option<Vec<disassembly::Listing>>,
    /// For each library that lacks some listings, why.
    unlisted: Vec<(u32, &'static str)>,
    #[serde(skip)]
    notes: Vec<String>,
}

impl<'a> Report<'a> {
    /// Reads the binaries and the source files that the options ask for.
    pub fn new(all: &hiprofiler_analysis::Stacks<'a>, profiles: &[Profile<'a>], options: &Options) -> Self {
        let (mut stacks, mut notes) = (Stacks::new(profiles), Vec::new());
        let (binaries, chosen) = (Binaries::new(&all.binaries, options.symfs), stacks.to_annotate(options));
        let (listings, unlisted) =
            options.disassembly.then(|| disassembly::list(&mut stacks, &chosen, &binaries, &mut notes)).unzip();
        let sources = options.sources.as_ref().map(|folders| {
            binaries.add_missing_lines(&mut stacks, &chosen);
            let recorded = options.file.metadata().and_then(|file| file.modified()).ok();
            sources::read(&stacks, &chosen, listings.as_deref().unwrap_or_default(), folders, recorded, &mut notes)
        });
        let recording = recording::Recording::new(all, stacks.threads(), options);
        Self {
            recording,
            stacks: stacks.into_tables(),
            sources,
            listings,
            unlisted: unlisted.unwrap_or_default(),
            notes,
        }
    }

    /// What was asked for and could not be added, with the remedy. They quote the trace.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How many source files it quotes, if any were asked for.
    pub fn source_files(&self) -> Option<usize> {
        Some(self.sources.as_ref()?.iter().filter(|source| source.is_found()).count())
    }

    /// Writes the file.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        file::write(self, out)
    }
}

#[test]
fn the_page_has_these_types() {
    hiprofiler_page_types::check::<Report<'static>>("report");
}
