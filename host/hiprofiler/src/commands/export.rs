//! `hiprofiler export`.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_exports::{perfetto, sqlite, systrace};
use hiprofiler_model::{TimeRange, Trace};

use crate::{analysis, output};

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
    range: analysis::Range,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A database with the tables and views of `hiprofiler query`
    Sqlite,
    /// Perfetto's protobuf, for its UI and its trace processor
    Perfetto,
    /// The kernel's text format
    Systrace,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (to, existing) = (&options.output, fs::metadata(&options.output).ok());
    let identity = |file: &fs::Metadata| (file.dev(), file.ino());
    for input in hiprofiler_records::files_of(&options.file)?.iter().filter_map(|input| input.metadata().ok()) {
        let is_same = existing.as_ref().map(identity) == Some(identity(&input));
        ensure!(!is_same, "{} is the trace itself: choose another name for the export", to.display());
    }
    let trace = analysis::open(&options.file)?;
    let export = Export { range: options.range.of(&trace)?, trace: &trace, format: options.format };
    analysis::warn_of_losses(&trace);
    let written = if to == Path::new("-") {
        let is_unreadable = options.format == Format::Perfetto && io::stdout().is_terminal();
        ensure!(!is_unreadable, "a Perfetto trace is binary: give -o a file, or redirect the output");
        export.stream(io::stdout().lock())
    } else if existing.is_some_and(|existing| !existing.is_file()) {
        File::create(to).map_err(Into::into).and_then(|device| export.stream(device))
    } else {
        export.replace(to)
    };
    written.with_context(|| format!("cannot write {}", to.display()))?;
    Ok(ExitCode::SUCCESS)
}

struct Export<'a> {
    trace: &'a Trace,
    range: TimeRange,
    format: Format,
}

impl Export<'_> {
    fn stream(&self, to: impl Write) -> Result<()> {
        let out = &mut BufWriter::new(to);
        match self.format {
            Format::Sqlite => bail!("a SQLite database needs an ordinary file"),
            Format::Perfetto => perfetto::export(self.trace, self.range, out)?,
            Format::Systrace => systrace::export(self.trace, self.range, out)?,
        }
        Ok(out.flush()?)
    }

    /// An export that fails leaves the old file as it was.
    fn replace(&self, to: &Path) -> Result<()> {
        let to = to.canonicalize().or_else(|_| std::path::absolute(to))?;
        let folder = to.parent().context("it is no file's name")?;
        fs::create_dir_all(folder)?;
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        match self.format {
            Format::Sqlite => sqlite::export(self.trace, self.range, draft.path())?,
            Format::Perfetto | Format::Systrace => self.stream(draft.as_file())?,
        }
        if let Some((uid, gid)) = output::sudo_user() {
            // Some file systems have no owners, and the export is still good there.
            _ = std::os::unix::fs::fchown(draft.as_file(), Some(uid), Some(gid));
        }
        Ok(draft.persist(to).map(drop).map_err(|failure| failure.error)?)
    }
}
