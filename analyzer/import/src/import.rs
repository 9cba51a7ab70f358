//! Runs the two passes.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_columns::{Sorter, Writer};
use hiprofiler_portable::FileExt;
use hiprofiler_reader::Excerpt;

use crate::build::Builder;
use crate::decode::{Decoder, perf_data};
use crate::queue::Item;
use crate::storage_error::StorageError;
use crate::time::TimeRange;

/// How much of the queue is sorted in memory at once.
const RUN_SIZE: usize = 24 << 20;
/// How many items are built between two looks at the progress and the disk.
const STRIDE: u64 = 1 << 16;

/// What to import.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub path: &'a Path,
    /// When only some of it is to be read.
    pub excerpt: Option<&'a Excerpt>,
    pub symfs: &'a [PathBuf],
    pub progress: &'a dyn Fn(f64),
}

/// Imports a trace to the end of the file `to`, with scratch space in `folder`.
pub fn import(Job { path, excerpt, symfs, progress }: Job<'_>, to: &File, folder: &Path) -> Result<()> {
    let writer = Writer::new(to.try_clone().map_err(StorageError)?, "data_dict");
    let scratch = tempfile::tempfile_in(folder).map_err(StorageError)?;
    let sorter = scratch.try_clone().and_then(|file| Sorter::new(file, RUN_SIZE)).map_err(StorageError)?;

    let mut decoder = Decoder::new(&writer, sorter, folder, symfs);
    if let Some(excerpt) = excerpt {
        excerpt.read(&mut decoder)?;
    } else if let Some(files) = perf_data::files_in(path) {
        decoder.perf_folder(&files)?;
    } else {
        let files = hiprofiler_reader::files_of(path)?;
        let size: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum();
        let read = Cell::new(0);
        hiprofiler_reader::read(path, &mut decoder, &|bytes| {
            read.set(read.get() + bytes);
            progress(read.get() as f64 / size.max(read.get()).max(1) as f64 / 2.0);
        })?;
    }

    let (queue, mut facts) = decoder.finish()?;
    let as_ts = |ns: u64| ns.min(crate::queue::LATEST.cast_unsigned()).cast_signed();
    facts.whole_span = excerpt.map(|it| TimeRange { from: as_ts(it.span.0), to: as_ts(it.span.1) });
    let (count, mut taken, mut next_look) = (queue.count() + facts.batched_events, 0, STRIDE);
    let ((mut builder, mut batches), mut record) = (Builder::new(&writer, facts), Vec::new());
    let outcome = queue.drain(|ts, item| {
        batches.build_before(ts, &mut builder);
        if let Item::Batch { offset, size } = item {
            record.resize(size as usize, 0);
            scratch.read_exact_at(&mut record, offset.cast_unsigned())?;
            batches.open(ts, offset, &record, &mut builder)?;
        } else {
            builder.take(ts, item);
        }
        taken += 1;
        if taken + batches.built >= next_look {
            next_look = taken + batches.built + STRIDE;
            progress(0.5 + (taken + batches.built) as f64 / count as f64 / 2.0);
            writer.check()?;
        }
        Ok(())
    });
    outcome.map_err(StorageError)?;
    batches.build_before(i64::MAX, &mut builder);
    builder.finish();
    Ok(writer.finish().map_err(StorageError)?)
}
