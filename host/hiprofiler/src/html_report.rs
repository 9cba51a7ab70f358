//! `hiprofiler report --html`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_analysis::profile::Profile;
use hiprofiler_analysis::{Selection, Stacks, Weight};
use hiprofiler_export::html::{Report, SourceFolders};
use hiprofiler_import::{TimeRange, Trace};
use hiprofiler_text::for_terminal;

use crate::profiles::Choice;
use hiprofiler_client::output::{self, PendingFile};
use hiprofiler_client::{messages, traces};

/// The spellings with underscores are those of simpleperf's report_html.py.
#[derive(clap::Args)]
#[command(next_help_heading = "HTML")]
pub struct Options {
    /// Write one self-contained page with charts, a table and flame graphs of the stacks, and the latencies. - is
    /// standard output
    #[arg(long, value_name = "OUT", conflicts_with_all = TEXT_OPTIONS)]
    pub html: Option<PathBuf>,
    /// Add the source lines around the samples, from --source-dirs or else the current folder
    #[arg(long, alias = "add_source_code", requires = "html")]
    add_source_code: bool,
    /// Folders to search for source files. No file outside them is read. Implies --add-source-code
    #[arg(long, alias = "source_dirs", value_name = "DIR", num_args = 1.., requires = "html")]
    source_dirs: Vec<PathBuf>,
    /// Add the instructions of the sampled functions, from binaries with the recorded build ids
    #[arg(long, alias = "add_disassembly", requires = "html")]
    add_disassembly: bool,
    /// Add source and disassembly only for binaries whose path has one of these
    #[arg(long, alias = "binary_filter", value_name = "TEXT", num_args = 1.., requires = "html")]
    binary_filter: Vec<String>,
    /// Add source and disassembly only for functions with this share [default: 0.01]
    #[arg(long, alias = "min_func_percent", value_name = "PERCENT", value_parser = percentage, requires = "html")]
    min_func_percent: Option<f64>,
    /// No browser is ever opened
    #[arg(long, alias = "no_browser", hide = true, requires = "html")]
    no_browser: bool,
}

const TEXT_OPTIONS: [&str; 8] = ["json", "sched", "frames", "frame_slice", "budget", "top", "sort", "percent_limit"];

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100")
}

/// The trace, and which of its stacks are wanted.
pub struct Subject<'a> {
    pub file: &'a Path,
    pub trace: &'a Trace,
    pub range: TimeRange,
    pub stacks: &'a Choice,
    pub is_heap_only: bool,
}

pub fn write(to: &Path, subject: &Subject, options: &Options) -> Result<()> {
    let &Subject { file, trace, range, stacks, .. } = subject;
    output::ensure_is_not_trace(to, file)?;
    for folder in &options.source_dirs {
        ensure!(folder.is_dir(), "--source-dirs {} is not a folder", folder.display());
    }
    let wants_source = options.add_source_code || !options.source_dirs.is_empty();
    let sources = wants_source.then(|| SourceFolders::new(&options.source_dirs)).transpose();
    let contents = hiprofiler_export::html::Options {
        file,
        range,
        filters: stacks.typed_filters(),
        symfs: &stacks.symfs,
        sources: sources.context("cannot open the source folders")?,
        disassembly: options.add_disassembly,
        binary_filter: &options.binary_filter,
        least_percent: options.min_func_percent.unwrap_or(0.01),
    };
    let all = Stacks::with_scripts_as_binaries(trace);
    let selection = stacks.select(&all, range, &[&all])?;
    let report = Report::new(&selection, &profiles(subject, &selection)?, &contents)?;
    ensure!(
        !report.is_empty(),
        if all.weights().is_empty() {
            "the trace has no samples and no allocations: record some with `hiprofiler record -g` or `--heap`. \
             `hiprofiler view` shows what it does have"
        } else if stacks.is_narrowed() || range != trace.span() {
            "no stack passes these filters in that time: widen them"
        } else {
            "the trace has no samples: record for longer, or with a higher -f"
        }
    );
    traces::warn_of_losses(trace);
    report.notes().iter().for_each(|note| messages::warning(note));
    let quoted = match report.source_files() {
        None | Some(0) => String::new(),
        Some(1) => ", which quotes 1 source file".into(),
        Some(count) => format!(", which quotes {count} source files"),
    };
    save(to, &quoted, |out| report.write(out))
}

/// Writes a page, and says so with a remark. `-` is standard output.
pub fn save(to: &Path, remark: &str, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if to == Path::new("-") {
        let out = &mut BufWriter::new(io::stdout().lock());
        return Ok(write(out).and_then(|()| out.flush())?);
    }
    let mut pending = PendingFile::create(to)?;
    write(&mut pending)?;
    pending.finish()?;
    messages::note(&format!("Wrote {}{remark}", for_terminal(&to.to_string_lossy())));
    Ok(())
}

/// The one that `--weight` or `--event` names, or else all that the trace has.
fn profiles<'a>(subject: &Subject, selection: &Selection<'a>) -> Result<Vec<(Weight, Profile<'a>)>> {
    let weights = match subject.stacks.names_weight() {
        true => vec![subject.stacks.weight(selection.stacks)?],
        false if subject.is_heap_only => Weight::OF_HEAP.into(),
        false => selection.stacks.weights(),
    };
    let mut profiles = Vec::from_iter(weights.iter().copied().zip(selection.profiles(&weights)?));
    // It comes before the heap's other weights, but only when something grows.
    profiles.retain(|(weight, profile)| profile.total() > 0 || *weight != Weight::Growing);
    if !weights.is_empty() {
        selection.check_matched()?;
    }
    Ok(profiles)
}
