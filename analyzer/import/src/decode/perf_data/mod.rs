//! The one reader of perf.data: Linux perf's, hiperf's, simpleperf's and ours.
//!
//! linux-perf-data sorts and parses the kernel's records. What is here guards it against damage, adds what the dialects
//! add, and names addresses. Nothing in a file is trusted: what is whole is kept, and the rest is counted.

mod bytes;
mod embedded;
mod features;
mod framing;
mod replay;
mod resolve;
mod samples;

use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hiprofiler_perf_data::{Assembler, feature};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;

use self::framing::SOURCE;
use self::framing::{Flaw, Framed};
use self::replay::Replay;
use super::Output;
use crate::ledger::Skip;
use crate::storage_error::StorageError;

#[derive(Default)]
pub struct PerfData {
    /// On the boot clock, for the part that is being read. A killed capture has only its start here.
    pub capture_end_ns: u64,
    symfs: Vec<PathBuf>,
    /// What a killed capture has left among its records, by their name, with the data so far.
    pieces: FxHashMap<String, (Assembler, Option<File>)>,
    failure: Option<StorageError>,
    lost: u64,
}

/// The files of a folder that `perf record --threads` or `--kcore` wrote, the one with the header first.
pub fn files_in(folder: &Path) -> Option<Vec<PathBuf>> {
    let first = Some(folder.join("data")).filter(|first| first.is_file())?;
    let is_part = |path: &PathBuf| path.file_stem() == first.file_name() && *path != first;
    let parts: Vec<_> = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path()).filter(is_part).collect();
    Some([vec![first], parts].concat())
}

impl PerfData {
    pub fn new(symfs: &[PathBuf]) -> Self {
        Self { symfs: symfs.into(), ..Self::default() }
    }

    pub(super) fn file(&mut self, part: &str, source: &mut dyn Read, out: &mut Output) -> Result<()> {
        self.read(SOURCE, source, None, out).with_context(|| format!("{} cannot be read", for_terminal(part)))
    }

    pub(super) fn folder(&mut self, files: &[PathBuf], out: &mut Output) -> Result<()> {
        let open = |path: &PathBuf| File::open(path).with_context(|| format!("cannot open {}", path.display()));
        let mut files = files.iter().map(|path| open(path).map(BufReader::new)).collect::<Result<Vec<_>>>()?;
        self.read(SOURCE, &mut files.remove(0), Some(files), out).context("that folder's perf.data cannot be read")
    }

    /// A damaged section costs the samples, and not the rest of the trace.
    pub(super) fn section(&mut self, plugin: &str, source: &mut dyn Read, out: &mut Output) -> Result<()> {
        match self.read(if plugin.is_empty() { SOURCE } else { plugin }, source, None, out) {
            Err(error) if !error.is::<StorageError>() => {
                out.facts.ledger.warn(format!("the perf.data section cannot be read: {error:#}"));
                out.skip(SOURCE, Skip::Invalid, "sections", "they are damaged");
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn read(
        &mut self,
        plugin: &str,
        source: &mut dyn Read,
        parts: Option<Vec<BufReader<File>>>,
        out: &mut Output,
    ) -> Result<()> {
        let framed = Framed::read(source, parts, out.scratch_file()?)?;
        if plugin != SOURCE && framed.features.contains_key(&feature::KEPT_AS_RECORDS) {
            return Ok(());
        }
        if let Some(flaw) = framed.flaw {
            let cause = match flaw {
                Flaw::Unfinished => "the perf.data is unfinished, as its recorder was killed or still runs",
                Flaw::CutShort => "the perf.data is cut short or damaged",
            };
            out.facts
                .ledger
                .warn(format!("{cause}, so its last samples, its build ids and its symbols may be missing"));
            out.facts.ledger.lose(SOURCE, None, "samples", cause);
        }
        let ledger = &mut out.facts.ledger;
        ledger.skip(SOURCE, Skip::Unsupported, framed.hardware_traces, "records", "they are of a hardware trace");
        let lost = Replay::run(&framed, plugin, &self.symfs, self.capture_end_ns.cast_signed(), out)?;
        self.lost = self.lost.saturating_add(lost);
        Ok(())
    }

    /// `None` when the piece is malformed.
    pub(super) fn piece(&mut self, name: &str, piece: &[u8], out: &Output) -> Option<()> {
        let (assembler, data) = self.pieces.entry(name.into()).or_default();
        let records = assembler.add(piece).ok()?;
        let file = data.take().map_or_else(|| out.scratch_file(), Ok);
        match file.and_then(|mut file| file.write_all(&records).map(|()| file).map_err(StorageError)) {
            Ok(file) => *data = Some(file),
            Err(error) => self.failure = Some(error),
        }
        Some(())
    }

    pub(super) fn check(&mut self) -> Result<(), StorageError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Joins the pieces so far, since those of another part of a split capture begin anew.
    pub(super) fn join_pieces(&mut self, out: &mut Output) -> Result<()> {
        for (name, (assembler, data)) in std::mem::take(&mut self.pieces) {
            if let Some(mut data) = data {
                data.rewind().map_err(StorageError)?;
                let (head, tail, plugin) = (assembler.head(), assembler.tail(), name.split('.').next());
                let mut whole = head.as_slice().chain(BufReader::new(data)).chain(tail.as_slice());
                self.section(plugin.unwrap_or_default(), &mut whole, out)?;
            }
        }
        Ok(())
    }

    /// Our receipts count the lost samples too, so `has_receipt` leaves that to them.
    pub(super) fn finish(mut self, has_receipt: bool, out: &mut Output) -> Result<()> {
        self.join_pieces(out)?;
        if !has_receipt {
            out.facts.ledger.lose(SOURCE, Some(self.lost), "samples", "the kernel's buffer overflowed");
        }
        Ok(())
    }
}
