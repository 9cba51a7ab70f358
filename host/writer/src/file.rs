//! One file with one section of records, in either format.

use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};

use hiprofiler_htrace::{Clocks, Envelope, Header};
use hiprofiler_protos::v1::ClockSnapshot;

use crate::draft::Draft;
use crate::hiprof::Hiprof;
use crate::htrace::Htrace;
use crate::{Destination, Format, WriteError};

const COPY_BYTES: usize = 256 << 10;

#[derive(Debug)]
enum Body {
    Hiprof(Box<Hiprof>),
    Htrace(Htrace),
}

#[derive(Debug)]
pub struct TraceFile {
    pub disk: Draft,
    /// Its `payload_size` is that of the records, before any compression.
    pub header: Header,
    body: Body,
    /// How long after the header's clocks the present run began.
    run_offset_ns: u64,
}

impl TraceFile {
    pub fn create(destination: &Destination) -> Result<Self, WriteError> {
        let disk = Draft::create(destination)?;
        let body = match destination.format {
            Format::Hiprof => Body::Hiprof(Hiprof::create(&disk)?.into()),
            Format::Htrace => Body::Htrace(Htrace::create(&disk)?),
        };
        Ok(Self { disk, header: Header::default(), body, run_offset_ns: 0 })
    }

    pub fn begin(&mut self, clocks: ClockSnapshot) {
        let ClockSnapshot { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = clocks;
        if self.header.payload_size == 0 {
            self.header.clocks = Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw };
        }
        self.run_offset_ns = boot.saturating_sub(self.header.clocks.boot);
    }

    /// After an error, the file holds the whole records that fitted.
    pub fn append(&mut self, records: &[u8]) -> Result<(), WriteError> {
        match &mut self.body {
            Body::Hiprof(body) => body.append(&self.disk, &mut self.header, records),
            Body::Htrace(body) => body.append(&self.disk, &mut self.header, records),
        }
    }

    /// `sections` follow the records, each a header and a file with its payload.
    pub fn end(&mut self, duration_ns: u64, sections: &mut [(Header, File)]) -> Result<(), WriteError> {
        self.header.duration_ns = self.run_offset_ns.saturating_add(duration_ns);
        match &mut self.body {
            Body::Hiprof(body) => body.end(&self.disk, &self.header, sections),
            Body::Htrace(_) => Htrace::end(&self.disk, &self.header, sections),
        }
    }

    /// A draft in upstream's format with this one's times, and those of its records whose names `keep` accepts.
    pub fn copy(&self, destination: &Destination, keep: impl Fn(&str) -> bool) -> Result<Self, WriteError> {
        let mut copy = Self::create(&destination.clone().in_format(Format::Htrace))?;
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
        let mut reader = BufReader::with_capacity(COPY_BYTES, &self.disk.file);
        reader.seek(SeekFrom::Start(0)).map_err(|error| self.disk.error(error))?;
        match &self.body {
            Body::Hiprof(body) => body.for_each_record(&self.disk, reader, &mut visit),
            Body::Htrace(_) => Htrace::for_each_record(&self.disk, &self.header, reader, &mut visit),
        }
    }

    pub fn size(&self) -> u64 {
        match &self.body {
            Body::Hiprof(body) => body.size(),
            Body::Htrace(_) => Htrace::size(&self.header),
        }
    }
}
