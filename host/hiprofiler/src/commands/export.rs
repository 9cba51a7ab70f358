//! `hiprofiler export`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_analysis::{Stacks, Weight};
use hiprofiler_export::labelled::Labelled;
use hiprofiler_export::{
    Recording, flamegraph, folded, linux_perf, otlp, parquet, perfetto, pprof, script, sqlite, systrace,
};
use hiprofiler_import::{TimeRange, Trace};
use hiprofiler_portable::Identity;
use hiprofiler_writer::Draft;

use crate::profiles;
use hiprofiler_client::{messages, output, traces};

#[derive(clap::Args)]
pub struct Options {
    /// The trace, or a folder with the parts of a split capture
    file: PathBuf,
    /// What to write
    #[arg(long)]
    format: Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    range: traces::Range,
    /// In folded stacks and a flame graph, put each thread's name above its stacks
    #[arg(long)]
    by_command: bool,
    #[command(flatten)]
    stacks: profiles::Choice,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The same trace in our own format, which is smaller and quicker to read
    Hiprof,
    /// The same trace in upstream's format, for SmartPerf
    Htrace,
    /// A database with the tables and views of `hiprofiler query`
    Sqlite,
    /// Perfetto's protobuf, for its UI and its trace processor
    Perfetto,
    /// The kernel's text format
    Systrace,
    /// Samples, as a perf.data file for Linux perf
    Perf,
    /// Samples, as the text of `perf script`
    Script,
    /// Call stacks, for `go tool pprof`
    Pprof,
    /// Call stacks, one a line, for the FlameGraph scripts and speedscope
    Folded,
    /// Call stacks, as an interactive SVG
    Flamegraph,
    /// Call stacks with their labels, as a table for DuckDB, Spark or Trino
    Parquet,
    /// Call stacks with their labels, as the body of an OTLP request
    Otlp,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (to, existing) = (&options.output, fs::metadata(&options.output).ok());
    output::ensure_is_not_trace(to, &options.file)?;
    if let Format::Hiprof | Format::Htrace = options.format {
        return convert(options).map(|()| ExitCode::SUCCESS);
    }
    let is_whole_trace = matches!(options.format, Format::Sqlite | Format::Perfetto | Format::Systrace);
    ensure!(
        !is_whole_trace || !options.stacks.is_narrowed(),
        "that format holds the whole trace: of the options for call stacks, it takes only --symfs"
    );
    ensure!(
        !options.by_command || matches!(options.format, Format::Folded | Format::Flamegraph),
        "--by-command is for folded and flamegraph"
    );
    let trace = options.stacks.open(&options.file, &options.range)?;
    let export = Export { range: options.range.of(&trace)?, trace: &trace, format: options.format, options };
    traces::warn_of_losses(&trace);
    let left_out = match options.format {
        Format::Perfetto => perfetto::left_out(&trace),
        Format::Systrace => systrace::left_out(&trace),
        Format::Perf => {
            Vec::from_iter(Stacks::of(&trace).has_runtime_frames().then_some("frames that have only a name"))
        }
        _ => Vec::new(),
    };
    if !left_out.is_empty() {
        messages::warning(&format!("that format has no place for the trace's {}; sqlite has", left_out.join(" and ")));
    }
    let written = if to == Path::new("-") {
        let is_text = matches!(options.format, Format::Systrace | Format::Script | Format::Folded | Format::Flamegraph);
        let is_unreadable = !is_text && io::stdout().is_terminal();
        ensure!(!is_unreadable, "that format is binary: give -o a file, or redirect the output");
        export.stream(io::stdout().lock())
    } else if Identity::at(to).is_ok_and(|file| Identity::of(io::stdout()).ok() == Some(file)) {
        // Opening or replacing it would lose what the shell's `>>` is there to keep.
        export.stream(io::stdout().lock())
    } else if existing.is_some_and(|existing| !existing.is_file()) {
        File::create(to).map_err(Into::into).and_then(|device| export.stream(device))
    } else {
        return export.replace(to).map(|()| ExitCode::SUCCESS);
    };
    written.with_context(|| format!("cannot write {}", to.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn convert(Options { file, format, output, range, by_command, stacks }: &Options) -> Result<()> {
    let is_whole = range.is_whole() && !by_command && *stacks == profiles::Choice::default();
    ensure!(is_whole, "hiprof and htrace hold the whole trace, and take no other option");
    ensure!(output != Path::new("-"), "a trace needs an ordinary file: give -o a name");
    let (format, other) = match format {
        Format::Hiprof => (hiprofiler_writer::Format::Hiprof, "htrace"),
        _ => (hiprofiler_writer::Format::Htrace, "hiprof"),
    };
    let is_misnamed = output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(other));
    ensure!(!is_misnamed, "{} is named as the other format is: change the name, or --format", output.display());
    hiprofiler_client::convert::convert(file, output, format)
}

struct Export<'a> {
    trace: &'a Trace,
    range: TimeRange,
    format: Format,
    options: &'a Options,
}

impl Export<'_> {
    fn stream(&self, to: impl Write) -> Result<()> {
        let out = &mut BufWriter::new(to);
        match self.format {
            Format::Sqlite => bail!("a SQLite database needs an ordinary file"),
            Format::Perfetto => perfetto::export(self.trace, self.range, out)?,
            Format::Systrace => systrace::export(self.trace, self.range, out)?,
            _ => self.write_stacks(out)?,
        }
        Ok(out.flush()?)
    }

    fn write_stacks(&self, out: &mut dyn Write) -> Result<()> {
        let (Options { stacks: choice, by_command, .. }, stacks) = (self.options, Stacks::of(self.trace));
        let (weight, selection) = (choice.weight(&stacks)?, choice.select(&stacks, self.range, &[&stacks])?);
        if matches!(self.format, Format::Perf | Format::Script) {
            ensure!(
                weight.measure().is_some(),
                "that format is of samples, and the weight is of allocations: use folded, flamegraph or pprof"
            );
            selection.samples(weight).next();
            selection.check_matched()?;
            return match self.format {
                Format::Perf => linux_perf(&selection, weight, out),
                _ => Ok(script(&selection, weight, out)?),
            };
        }
        if matches!(self.format, Format::Parquet | Format::Otlp) {
            let is_own = |it: &Weight| matches!(it, Weight::Of(_) | Weight::Leaked | Weight::Allocated);
            let all = stacks.weights().into_iter().filter(is_own).collect();
            let weights = if choice.names_weight() { choice.weights(&stacks)? } else { all };
            let labelled = Labelled::of(&stacks, &selection, &weights, self.recording())?;
            selection.check_matched()?;
            let bytes = if self.format == Format::Otlp { otlp::whole(&labelled) } else { parquet(&labelled)? };
            return Ok(out.write_all(&bytes)?);
        }
        let profile = selection.profile(weight)?;
        selection.check_matched()?;
        Ok(match self.format {
            Format::Pprof => pprof(&profile, &self.recording(), out),
            Format::Folded => folded(&profile, *by_command, out),
            _ => flamegraph(&profile, *by_command, out),
        }?)
    }

    fn recording(&self) -> Recording {
        Recording {
            start_ns: self.trace.real_time(self.range.from),
            duration_ns: self.range.duration(),
            comments: self.trace.losses().iter().map(|loss| format!("lost: {loss}")).collect(),
        }
    }

    /// An export that fails leaves the old file as it was.
    fn replace(&self, to: &Path) -> Result<()> {
        let destination = output::destination(&to.canonicalize().unwrap_or_else(|_| to.into()))?;
        let (mut draft, written) = if self.format == Format::Sqlite {
            let (draft, path) = Draft::create_named(&destination)?;
            (draft, sqlite::export(self.trace, self.range, &std::path::absolute(path)?))
        } else {
            let draft = Draft::create(&destination)?;
            let written = self.stream(&draft.file);
            (draft, written)
        };
        written.with_context(|| format!("cannot write {}", to.display()))?;
        Ok(draft.publish()?)
    }
}
