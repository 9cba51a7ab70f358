//! What the commands that analyse a trace share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_home::Home;
use hiprofiler_import::{MARGIN, Moment, Options, TimeRange, Trace};
use indicatif::{ProgressBar, ProgressStyle};

use crate::messages;

const CACHE: &str = "cache/analyzer";
const DEBUG_FILES: &str = "cache/debuginfod";
const STEPS: u64 = 1000;

/// A part of a trace.
#[derive(clap::Args, Default)]
pub struct Range {
    /// Begin here: seconds after the trace's start (1.5, 200ms), or @ and a `ts` from its tables
    #[arg(long, value_name = "T")]
    from: Option<Moment>,
    /// End here, in the same way
    #[arg(long, value_name = "T")]
    to: Option<Moment>,
}

impl Range {
    pub fn is_whole(&self) -> bool {
        self.from.is_none() && self.to.is_none()
    }

    pub fn of(&self, trace: &Trace) -> Result<TimeRange> {
        trace.span().narrowed(self.from, self.to)
    }
}

/// Imports a trace, with progress on a terminal, or takes it from the cache. Either way its damage is warned of.
pub fn open(file: &Path) -> Result<Trace> {
    open_part(file, &[], &Range::default())
}

/// The same for a question about one range, with names for its samples from these folders.
pub fn open_part(file: &Path, symfs: &[PathBuf], range: &Range) -> Result<Trace> {
    check_symfs(symfs)?;
    let (trace, fetched) = (import(file, symfs, range)?, Home::from_environment().path().join(DEBUG_FILES));
    let has_more_names = file.is_file() && crate::debuginfod::fetch(&trace, symfs, &fetched);
    let trace = if has_more_names { import(file, &[symfs, &[fetched]].concat(), range)? } else { trace };
    if trace.is_excerpt {
        let margin = MARGIN.as_secs();
        messages::note(&format!(
            "Read that range and {margin} s around it. A thread with no event in those has no state"
        ));
    }
    trace.warnings().for_each(messages::warning);
    Ok(trace)
}

pub fn check_symfs(folders: &[PathBuf]) -> Result<()> {
    for folder in folders {
        anyhow::ensure!(folder.is_dir(), "--symfs {} is not a folder", folder.display());
    }
    Ok(())
}

fn import(file: &Path, symfs: &[PathBuf], range: &Range) -> Result<Trace> {
    crate::output::report_file_size_limit_as_error();
    let cache = cache_folder();
    let bar =
        ProgressBar::new(STEPS).with_style(ProgressStyle::with_template("Importing {wide_bar} {percent:>3}% {eta}")?);
    let progress = |done: f64| bar.set_position((done * STEPS as f64) as u64);
    let trace = Trace::open(
        file,
        Options {
            cache: cache.as_deref(),
            progress: &progress,
            symfs,
            range: (range.from, range.to),
            ..Options::default()
        },
    );
    bar.finish_and_clear();
    trace
}

/// Before a trace is deleted, so that its tables do not outlive it.
pub fn forget(file: &Path) {
    cache_folder().inspect(|cache| Trace::forget(file, cache));
}

/// Every command calls this, so that the tables of a deleted trace do not wait for the next import.
pub fn tidy_cache() {
    if Home::from_environment().path().join(CACHE).exists() {
        cache_folder().inspect(|cache| Trace::tidy(cache));
    }
}

fn cache_folder() -> Option<PathBuf> {
    let home = Home::from_environment();
    home.prepare().ok().map(|()| home.path().join(CACHE))
}

/// For output that does not itself begin with the losses.
pub fn warn_of_losses(trace: &Trace) {
    if !trace.losses().is_empty() {
        messages::warning("the trace is missing some data: `hiprofiler report` and the table `loss` say what");
    }
}
