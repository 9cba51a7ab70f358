//! One file with one section of records.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use hiprofiler_htrace::{Clocks, Frames, HEADER_SIZE, Header};
use hiprofiler_protos::v1::ClockSnapshot;
use sha2::{Digest, Sha256};

use crate::{Destination, WriteError};

/// Data is written before the header that counts it, so the header never promises more than the file holds.
#[derive(Debug)]
pub struct TraceFile {
    file: File,
    folder: Arc<Dir>,
    /// Set until the file is renamed into place.
    hidden_name: Option<PathBuf>,
    shown: PathBuf,
    header: Header,
    digest: Sha256,
    /// How long after the header's clocks the present run began.
    run_offset_ns: u64,
}

impl TraceFile {
    pub fn create(destination: &Destination) -> Result<Self, WriteError> {
        let failed = |error| WriteError::new(destination.path(), error);
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| failed(error.into()))?;
        let hidden_name = PathBuf::from(format!(".hiprofiler-{:016x}", u64::from_ne_bytes(random)));
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(destination.mode);
        let trace = Self {
            file: destination.folder.open_with(&hidden_name, &options).map_err(failed)?.into_std(),
            folder: destination.folder.clone(),
            hidden_name: Some(hidden_name),
            shown: destination.path().to_owned(),
            header: Header::default(),
            digest: Sha256::new(),
            run_offset_ns: 0,
        };
        if let Some((uid, gid)) = destination.owner {
            // Some file systems have no owners, and the trace is still worth writing.
            let _ = std::os::unix::fs::fchown(&trace.file, Some(uid), Some(gid));
        }
        trace.write_header()?;
        Ok(trace)
    }

    pub fn is_published(&self) -> bool {
        self.hidden_name.is_none()
    }

    pub fn publish(&mut self, destination: &Destination, name: &Path) -> Result<(), WriteError> {
        destination.check_replaceable(name)?;
        self.shown = destination.shown(name);
        if let Some(hidden_name) = &self.hidden_name {
            self.folder.rename(hidden_name, &self.folder, name).map_err(|error| self.error(error))?;
        }
        self.hidden_name = None;
        Ok(())
    }

    pub fn begin(&mut self, clocks: ClockSnapshot) {
        let ClockSnapshot { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = clocks;
        if self.header.payload_size == 0 {
            self.header.clocks = Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw };
        }
        self.run_offset_ns = boot.saturating_sub(self.header.clocks.boot);
    }

    pub fn append(&mut self, records: &[u8]) -> Result<(), WriteError> {
        let at = self.size();
        let Err(error) = self.file.write_all_at(records, at) else { return self.commit(records) };
        // Keeps the whole records that fitted. Neither cutting back nor rewriting the header needs new space.
        let written = self.file.metadata().map_or(0, |metadata| metadata.len().saturating_sub(at));
        let _ = self.commit(&records[..records.len().min(written as usize)]);
        let _ = self.file.set_len(self.size());
        Err(self.error(error))
    }

    pub fn end(&mut self, duration_ns: u64) -> Result<(), WriteError> {
        self.header.duration_ns = self.run_offset_ns.saturating_add(duration_ns);
        self.write_header()
    }

    fn commit(&mut self, written: &[u8]) -> Result<(), WriteError> {
        let mut frames = Frames::new(written);
        self.header.segments = self.header.segments.wrapping_add(2 * frames.by_ref().count() as u32);
        let whole = &written[..written.len() - frames.rest().len()];
        self.header.payload_size += whole.len() as u64;
        self.digest.update(whole);
        self.header.digest = self.digest.clone().finalize().into();
        self.write_header()
    }

    fn size(&self) -> u64 {
        HEADER_SIZE as u64 + self.header.payload_size
    }

    fn write_header(&self) -> Result<(), WriteError> {
        self.file.write_all_at(&self.header.to_bytes(), 0).map_err(|error| self.error(error))
    }

    fn error(&self, error: io::Error) -> WriteError {
        WriteError::new(&self.shown, error)
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if let Some(hidden_name) = &self.hidden_name {
            let _ = self.folder.remove_file(hidden_name);
        }
    }
}
