//! Runs the two passes.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_columns::{Sorter, Writer};

use crate::build::Builder;
use crate::decode::{Decoder, perf_data};
use crate::storage_error::StorageError;

/// How much of the queue is sorted in memory at once.
const RUN_SIZE: usize = 24 << 20;
/// How many items are built between two looks at the progress and the disk.
const STRIDE: u64 = 1 << 16;

/// Imports the trace at `path` to the end of the file `to`, with scratch space in `folder`.
pub fn import(path: &Path, to: &File, folder: &Path, symfs: &[PathBuf], progress: &dyn Fn(f64)) -> Result<()> {
    let writer = Writer::new(to.try_clone().map_err(StorageError)?, "data_dict");
    let sorter = tempfile::tempfile_in(folder).and_then(|file| Sorter::new(file, RUN_SIZE)).map_err(StorageError)?;

    let mut decoder = Decoder::new(&writer, sorter, folder, symfs);
    if let Some(files) = perf_data::files_in(path) {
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

    let (queue, facts) = decoder.finish()?;
    let mut builder = Builder::new(&writer, facts);
    let (count, mut built) = (queue.count(), 0u64);
    let outcome = queue.drain(|ts, item| {
        builder.take(ts, item);
        built += 1;
        if built.is_multiple_of(STRIDE) {
            progress(0.5 + built as f64 / count as f64 / 2.0);
            writer.check()?;
        }
        Ok(())
    });
    outcome.map_err(StorageError)?;
    builder.finish();
    Ok(writer.finish().map_err(StorageError)?)
}
