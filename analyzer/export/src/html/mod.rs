//! The report on call stacks as one HTML file, with annotated source and disassembly.
//!
//! The file holds every stack, so that its page can narrow any view to a process or a thread and still be exact. The
//! page is `analyzer/page/src/report`, and `types.ts` there is what [`Report`] serializes to.

mod binaries;
mod comparison;
mod disassembly;
mod file;
mod options;
mod recording;
mod sources;
mod stacks;
mod text;

use std::io::{self, Write};

use anyhow::Result;
use hiprofiler_analysis::heap::{Heap, HeldCurve};
use hiprofiler_analysis::profile::Profile;
use hiprofiler_analysis::reports::Chosen;
use hiprofiler_analysis::reports::latency::distributions::Distributions;
use hiprofiler_analysis::{Selection, Weight};
use serde::Serialize;
use ts_rs::TS;

use binaries::Binaries;
pub use comparison::Compared;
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
    held: Vec<HeldCurve>,
    latency: Vec<Distributions>,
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
    pub fn new(selection: &Selection<'a>, profiles: &[(Weight, Profile<'a>)], options: &Options) -> Result<Self> {
        let (all, mut stacks, mut notes) = (selection.stacks, Stacks::new(selection, profiles)?, Vec::new());
        let (binaries, chosen) = (Binaries::new(&all.binaries, options.symfs), stacks.to_annotate(options));
        let (listings, unlisted) =
            options.disassembly.then(|| disassembly::list(&mut stacks, &chosen, &binaries, &mut notes)).unzip();
        let sources = options.sources.as_ref().map(|folders| {
            binaries.add_missing_lines(&mut stacks, &chosen);
            let recorded = options.file.metadata().and_then(|file| file.modified()).ok();
            sources::read(&stacks, &chosen, listings.as_deref().unwrap_or_default(), folders, recorded, &mut notes)
        });
        let recording = recording::Recording::new(all, stacks.threads(), options);
        let has_heap = profiles.iter().any(|(weight, _)| weight.measure().is_none());
        let timed = Chosen::new(all.trace, &selection.filter).ok();
        Ok(Self {
            held: has_heap.then(|| Heap::new(selection)).transpose()?.map_or(Vec::new(), |heap| heap.curves()),
            latency: timed.map_or(Vec::new(), |threads| Distributions::all(all, selection.range, &threads)),
            recording,
            stacks: stacks.into_tables(),
            sources,
            listings,
            unlisted: unlisted.unwrap_or_default(),
            notes,
        })
    }

    /// Whether it has neither a stack nor a time to show.
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty() && self.latency.is_empty()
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
    hiprofiler_page_types::check::<(Report<'static>, Compared)>("report");
}
