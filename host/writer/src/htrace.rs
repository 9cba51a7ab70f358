//! The records of an `.htrace` file. Data is written before the header that counts it, so the header never promises
//! more than the file holds.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE, Header, LENGTH_SIZE};
use sha2::{Digest, Sha256};

use crate::WriteError;
use crate::draft::Draft;

pub type Visit<'a> = &'a mut dyn FnMut(Envelope<'_>, &[u8]) -> Result<(), WriteError>;

#[derive(Debug)]
pub struct Htrace(Sha256);

impl Htrace {
    pub fn create(disk: &Draft) -> Result<Self, WriteError> {
        disk.ensure_room(HEADER_SIZE as u64)?;
        disk.write_at(&Header::default().to_bytes(), 0).map(|()| Self(Sha256::new()))
    }

    pub fn size(header: &Header) -> u64 {
        HEADER_SIZE as u64 + header.payload_size
    }

    pub fn append(&mut self, disk: &Draft, header: &mut Header, records: &[u8]) -> Result<(), WriteError> {
        let at = Self::size(header);
        let Err(error) = disk.write_at(records, at) else { return self.commit(disk, header, records) };
        // Keeps the whole records that fitted. Neither cutting back nor rewriting the header needs new space.
        let written = disk.file.metadata().map_or(0, |metadata| metadata.len().saturating_sub(at));
        let _ = self.commit(disk, header, &records[..records.len().min(written as usize)]);
        let _ = disk.file.set_len(Self::size(header));
        Err(error)
    }

    pub fn end(disk: &Draft, header: &Header, sections: &mut [(Header, File)]) -> Result<(), WriteError> {
        let (mut at, mut file) = (Self::size(header), &disk.file);
        for (header, payload) in sections {
            disk.ensure_room(Self::size(header))?;
            disk.write_at(&header.to_bytes(), at)?;
            let copied = file.seek(SeekFrom::Start(at + HEADER_SIZE as u64)).and_then(|_| io::copy(payload, &mut file));
            at += HEADER_SIZE as u64 + copied.map_err(|error| disk.error(error))?;
        }
        disk.write_at(&header.to_bytes(), 0)
    }

    pub fn for_each_record(
        disk: &Draft,
        header: &Header,
        mut reader: impl Read,
        visit: Visit,
    ) -> Result<(), WriteError> {
        let failed = |error| disk.error(error);
        reader.read_exact(&mut [0; HEADER_SIZE]).map_err(failed)?;
        let (mut reader, mut frame) = (reader.take(header.payload_size), Vec::new());
        while reader.limit() > 0 {
            let mut length = [0; LENGTH_SIZE];
            reader.read_exact(&mut length).map_err(failed)?;
            frame.clear();
            length
                .chain(reader.by_ref().take(u32::from_le_bytes(length).into()))
                .read_to_end(&mut frame)
                .map_err(failed)?;
            visit(Frames::new(&frame).next().and_then(Envelope::parse).ok_or_else(|| disk.changed())?, &frame)?;
        }
        Ok(())
    }

    fn commit(&mut self, disk: &Draft, header: &mut Header, written: &[u8]) -> Result<(), WriteError> {
        let mut frames = Frames::new(written);
        header.segments = header.segments.wrapping_add(2 * frames.by_ref().count() as u32);
        let whole = &written[..written.len() - frames.rest().len()];
        header.payload_size += whole.len() as u64;
        self.0.update(whole);
        header.digest = self.0.clone().finalize().into();
        disk.write_at(&header.to_bytes(), 0)
    }
}
