//! A perf.data file that grows piece by piece, on its own or as a trace's last section.

use std::io;

use hiprofiler_htrace::{HEADER_SIZE, Header, SectionKind};
use hiprofiler_perf_data::{Assembler, PerfDataPiece};
use hiprofiler_portable::FileExt;
use sha2::{Digest, Sha256};

use crate::WriteError;
use crate::draft::Draft;

const READ_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub struct PerfData {
    assembler: Assembler,
    /// Where the section's header goes, and the plugin that it names. `None` for a bare file.
    section: Option<(u64, String)>,
}

impl PerfData {
    pub fn bare() -> Self {
        Self { assembler: Assembler::default(), section: None }
    }

    pub fn section(offset: u64, plugin: &str) -> Self {
        Self { assembler: Assembler::default(), section: Some((offset, plugin.to_owned())) }
    }

    pub fn add(&mut self, file: &Draft, piece: PerfDataPiece) -> Result<(), WriteError> {
        let data = self.assembler.join(piece).map_err(|error| file.error(io::Error::other(error)))?;
        file.ensure_room(data.len() as u64)?;
        file.write_at(&data, self.offset() + self.assembler.tail_offset() - data.len() as u64)
    }

    /// Makes the file whole. More pieces may be added afterwards, and then this is called again.
    pub fn complete(&self, file: &Draft) -> Result<(), WriteError> {
        let tail = self.assembler.tail();
        let payload_size = self.assembler.tail_offset() + tail.len() as u64;
        file.ensure_room(tail.len() as u64)?;
        file.write_at(&tail, self.offset() + self.assembler.tail_offset())?;
        file.write_at(&self.assembler.head(), self.offset())?;
        file.file.set_len(self.offset() + payload_size).map_err(|error| file.error(error))?;
        let Some((header_offset, plugin)) = &self.section else { return Ok(()) };

        let (mut digest, mut buffer) = (Sha256::new(), vec![0; READ_BYTES]);
        for done in (0..payload_size).step_by(READ_BYTES) {
            let part = &mut buffer[..(payload_size - done).min(READ_BYTES as u64) as usize];
            file.file.read_exact_at(part, self.offset() + done).map_err(|error| file.error(error))?;
            digest.update(part);
        }
        let (kind, digest, plugin) = (SectionKind::PerfData, digest.finalize().into(), plugin.clone());
        file.write_at(&Header { payload_size, digest, kind, plugin, ..Header::default() }.to_bytes(), *header_offset)
    }

    fn offset(&self) -> u64 {
        self.section.as_ref().map_or(0, |(header_offset, _)| header_offset + HEADER_SIZE as u64)
    }
}
