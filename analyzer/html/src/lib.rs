//! The report on call stacks as one HTML file, with annotated source and disassembly.
//!
//! The file holds every stack, so that its page can narrow any view to a process or a thread and still be exact. The
//! page is `analyzer/page/src/report`, and `data.ts` there mirrors what [`Report`] serializes to.

mod binaries;
mod disassembly;
mod file;
mod recording;
mod sources;
mod stacks;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hiprofiler_analysis::profile::Profile;
use hiprofiler_model::TimeRange;
use hiprofiler_text::for_terminal;
use serde::{Serialize, Serializer};

use binaries::Binaries;
pub use sources::SourceFolders;
use stacks::Stacks;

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

/// All that the page shows.
#[derive(Serialize)]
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

/// Text from outside. The page gets it with its control characters spelled out, since some of them reorder a line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Text<'a>(Cow<'a, str>);

impl<'a, T: Into<Cow<'a, str>>> From<T> for Text<'a> {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&for_terminal(&self.0))
    }
}

/// `a, b, c and 4 more`.
fn some_of(names: &[&str]) -> String {
    const SHOWN: usize = 3;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| for_terminal(name)).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
