//! One file with one section of records.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use hiprofiler_htrace::{Clocks, Envelope, Frames, HEADER_SIZE, Header, LENGTH_SIZE};
use hiprofiler_protos::v1::ClockSnapshot;
use sha2::{Digest, Sha256};

use crate::draft::Draft;
use crate::{Destination, WriteError};

const COPY_BYTES: usize = 256 << 10;

/// Data is written before the header that counts it, so the header never promises more than the file holds.
#[derive(Debug)]
pub struct TraceFile {
    pub disk: Draft,
    pub header: Header,
    digest: Sha256,
    /// How long after the header's clocks the present run began.
    run_offset_ns: u64,
}

impl TraceFile {
    pub fn create(destination: &Destination) -> Result<Self, WriteError> {
        let disk = Draft::create(destination)?;
        disk.ensure_room(HEADER_SIZE as u64)?;
        let trace = Self { disk, header: Header::default(), digest: Sha256::new(), run_offset_ns: 0 };
        trace.write_header()?;
        Ok(trace)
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
        let Err(error) = self.disk.write_at(records, at) else { return self.commit(records) };
        // Keeps the whole records that fitted. Neither cutting back nor rewriting the header needs new space.
        let written = self.disk.file.metadata().map_or(0, |metadata| metadata.len().saturating_sub(at));
        let _ = self.commit(&records[..records.len().min(written as usize)]);
        let _ = self.disk.file.set_len(self.size());
        Err(error)
    }

    pub fn end(&mut self, duration_ns: u64) -> Result<(), WriteError> {
        self.header.duration_ns = self.run_offset_ns.saturating_add(duration_ns);
        self.write_header()
    }

    /// A draft with this one's times, and those of its records whose names `keep` accepts.
    pub fn copy(&self, destination: &Destination, keep: impl Fn(&str) -> bool) -> Result<Self, WriteError> {
        let mut copy = Self::create(destination)?;
        (copy.header.clocks, copy.header.duration_ns) = (self.header.clocks, self.header.duration_ns);
        let mut append = |batch: Vec<u8>| copy.disk.ensure_room(batch.len() as u64).and_then(|()| copy.append(&batch));
        let mut batch = Vec::new();
        self.for_each_record(|record, frame| {
            batch.extend_from_slice(if keep(record.name) { frame } else { &[] });
            if batch.len() >= COPY_BYTES { append(std::mem::take(&mut batch)) } else { Ok(()) }
        })?;
        append(batch)?;
        Ok(copy)
    }

    /// Reads the records back, each with its whole frame.
    pub fn for_each_record(
        &self,
        mut visit: impl FnMut(Envelope<'_>, &[u8]) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let failed = |error| self.disk.error(error);
        let mut reader = BufReader::with_capacity(COPY_BYTES, &self.disk.file);
        reader.seek(SeekFrom::Start(HEADER_SIZE as u64)).map_err(failed)?;
        let (mut reader, mut frame) = (reader.take(self.header.payload_size), Vec::new());
        while reader.limit() > 0 {
            let mut length = [0; LENGTH_SIZE];
            reader.read_exact(&mut length).map_err(failed)?;
            frame.clear();
            length
                .chain(reader.by_ref().take(u32::from_le_bytes(length).into()))
                .read_to_end(&mut frame)
                .map_err(failed)?;
            let record = Frames::new(&frame).next().and_then(Envelope::parse);
            visit(record.ok_or_else(|| failed(io::Error::other("another program has changed it")))?, &frame)?;
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        HEADER_SIZE as u64 + self.header.payload_size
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

    fn write_header(&self) -> Result<(), WriteError> {
        self.disk.write_at(&self.header.to_bytes(), 0)
    }
}
