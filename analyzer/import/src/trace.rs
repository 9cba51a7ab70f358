//! An imported trace.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_columns::{Column, Store, Table};
use hiprofiler_reader::Excerpt;

use crate::cache::{self, Entry};
use crate::declare::{Declared, position};
use crate::import::{Job, import};
use crate::series::Home;
use crate::storage_error::StorageError;
use crate::tables;
use crate::time::{Moment, TimeRange};

/// How much is read on either side of a range.
pub const MARGIN: Duration = Duration::from_secs(10);

/// How to open a trace.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Where imported traces are kept. Without it, or when it cannot be written, they go in a temporary file.
    pub cache: Option<&'a Path>,
    /// The size that the cache is cut back to, in bytes. The latest trace is kept even when it is larger.
    pub cache_limit: u64,
    /// Is told what share of an import is done, from 0 to 1. It is not called for a trace that is in the cache.
    pub progress: &'a dyn Fn(f64),
    /// Folders with binaries that name the samples' addresses. Their content may change, so they bypass the cache.
    pub symfs: &'a [PathBuf],
    /// The only time that will be asked about. A `.hiprof` file is then read just around it, and is not cached.
    pub range: (Option<Moment>, Option<Moment>),
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { cache: None, cache_limit: 8 << 30, progress: &|_| {}, symfs: &[], range: (None, None) }
    }
}

/// The tables of one trace, which docs/sql.md describes. Clones share them.
#[derive(Debug, Clone)]
pub struct Trace {
    store: Arc<Store>,
    /// Whether only the part around [`Options::range`] was read.
    pub is_excerpt: bool,
}

impl Trace {
    /// Removes from the cache what this program has imported from the trace at `path`, which must still be there.
    pub fn forget(path: &Path, cache: &Path) {
        Entry::of(path, cache).inspect(Entry::remove);
    }

    /// Removes from the cache what was imported from traces that have since been deleted or changed.
    pub fn tidy(cache: &Path) {
        _ = cache::tidy(cache, Options::default().cache_limit);
    }

    /// Imports the trace at `path`, unless the cache has it.
    pub fn open(path: &Path, options: Options<'_>) -> Result<Self> {
        if let Some(folder) = options.cache {
            _ = cache::tidy(folder, options.cache_limit);
        }
        let excerpt = (options.range != (None, None))
            .then(|| Excerpt::choose(path, |start| wanted(options.range, start)))
            .flatten();
        let job = Job { path, excerpt: excerpt.as_ref(), symfs: options.symfs, progress: options.progress };
        let cached = options
            .cache
            .filter(|_| options.symfs.is_empty() && excerpt.is_none())
            .map(|folder| through_cache(job, folder, options.cache_limit))
            .transpose()?
            .flatten();
        let store = cached.map_or_else(|| without_cache(job), Ok)?;
        Ok(Self { store: Arc::new(store), is_excerpt: excerpt.is_some() })
    }

    /// All the tables.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// The columns of one of the [tables] that every trace has.
    pub fn table<'a, T: Declared<'a>>(&'a self) -> T {
        T::of(self.untyped::<T>())
    }

    /// The same table, for a reader that takes whatever columns there are.
    pub fn untyped<'a, T: Declared<'a>>(&'a self) -> Table<'a> {
        self.store.table(T::NAME).expect("every import writes each declared table")
    }

    /// How many rows it has.
    pub fn rows<'a, T: Declared<'a>>(&'a self) -> usize {
        self.untyped::<T>().rows()
    }

    /// Its `ts` and `dur`. For a table that lacks them, this does not compile.
    pub fn times<'a, T: Declared<'a>>(&'a self) -> [Column<'a>; 2] {
        const { assert!(position::<T>("ts") < position::<T>("dur")) };
        ["ts", "dur"].map(|name| self.untyped::<T>().column(name).expect("it is declared"))
    }

    /// The numbers of its rows that overlap a range.
    pub fn rows_in<'a, T: Declared<'a>>(&'a self, range: TimeRange) -> impl Iterator<Item = usize> + use<'a, T> {
        range.rows_of(self.times::<T>())
    }

    /// One of [`Home::COUNTERS`].
    pub fn measures(&self, home: Home) -> tables::Measure<'_> {
        Declared::of(self.store.table(home.table()).expect("every import writes each table of counters"))
    }

    /// From the first event to the last.
    pub fn span(&self) -> TimeRange {
        let tables::TraceRange { start_ts, end_ts } = self.table();
        TimeRange { from: start_ts.word(0), to: end_ts.word(0) }
    }

    /// A value of the table `meta`, unless it is empty.
    pub fn meta(&self, wanted: &str) -> Option<&str> {
        let tables::Meta { name, value } = self.table();
        let row = (0..self.rows::<tables::Meta>()).find(|&row| name.text(row) == Some(wanted))?;
        value.text(row).filter(|value| !value.is_empty())
    }

    /// A time of the trace in nanoseconds since 1970, if the trace has its clocks.
    pub fn real_time(&self, ts: i64) -> Option<i64> {
        self.meta("booted_at_ns")?.parse::<i64>().ok()?.checked_add(ts)
    }

    /// Where the file was damaged, and what else the import had to skip or assume.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        let tables::ImportWarning { text } = self.table();
        (0..self.rows::<tables::ImportWarning>()).filter_map(move |row| text.text(row))
    }
}

/// The boot times to read, for a trace that starts between these two.
fn wanted((from, to): (Option<Moment>, Option<Moment>), (earliest, latest): (u64, u64)) -> (u64, u64) {
    let resolve = |moment, start: u64| match moment {
        Moment::AfterStart(ns) => start.saturating_add_signed(ns),
        Moment::Timestamp(ts) => ts.max(0).cast_unsigned(),
    };
    let (from, to) = (from.map_or(0, |from| resolve(from, earliest)), to.map_or(u64::MAX, |to| resolve(to, latest)));
    let margin = MARGIN.as_nanos() as u64;
    (from.saturating_sub(margin), to.max(from).saturating_add(margin))
}

/// `None` when the cache cannot be used.
fn through_cache(job @ Job { path, .. }: Job<'_>, folder: &Path, cache_limit: u64) -> Result<Option<Store>> {
    let Some(entry) = Entry::of(path, folder) else { return Ok(None) };
    if let Some(store) = entry.load() {
        return Ok(Some(store));
    }
    let Ok(draft) = entry.draft(folder) else { return Ok(None) };
    match import(job, &draft, folder) {
        Err(error) if error.is::<StorageError>() => return Ok(None),
        outcome => outcome?,
    }
    let store = Store::open(&draft)?;
    // A capture that is still running has changed meanwhile.
    if Entry::of(path, folder).as_ref() == Some(&entry) {
        entry.keep(&draft);
        _ = cache::tidy(folder, cache_limit);
    }
    Ok(Some(store))
}

fn without_cache(job: Job<'_>) -> Result<Store> {
    let folder = env::temp_dir();
    let remedy = || format!("{} cannot hold the import: free some space there, or set TMPDIR", folder.display());
    let file = tempfile::tempfile_in(&folder).with_context(remedy)?;
    match import(job, &file, &folder) {
        Err(error) if error.is::<StorageError>() => Err(error.context(remedy())),
        outcome => Ok(outcome.map(|()| Store::open(&file))??),
    }
}
