//! The blocks of a `.hiprof` file. It only ever grows, and is readable after each.

use std::fs::File;
use std::io::{self, Read};

use hiprofiler_hiprof::{BLOCK_HEADER_SIZE, Block, Kind, Packer, START_SIZE, Unpacker};
use hiprofiler_htrace::{Frames, Header};
use hiprofiler_portable::FileExt;
use hiprofiler_reader::convert::StreamTypes;

use crate::WriteError;
use crate::draft::Draft;
use crate::htrace::Visit;

/// Records of one stream that come together share a block, up to this size.
const BLOCK_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub struct Hiprof {
    packer: Packer,
    types: StreamTypes,
}

impl Hiprof {
    pub fn create(disk: &Draft) -> Result<Self, WriteError> {
        disk.ensure_room(START_SIZE as u64)?;
        disk.write_at(&hiprofiler_hiprof::start(), 0).map(|()| Self::default())
    }

    pub fn size(&self) -> u64 {
        self.packer.size()
    }

    pub fn append(&mut self, disk: &Draft, header: &mut Header, records: &[u8]) -> Result<(), WriteError> {
        self.begin(disk, header)?;
        let mut spanned = Vec::new();
        for (record, frame) in Frames::new(records).parsed() {
            self.types.learn(&record);
            spanned.push((record.name, self.types.span(&record, &header.clocks), frame));
        }
        let mut run = Vec::new();
        for alike in spanned.chunk_by(|one, next| one.0 == next.0 && one.1.is_some() == next.1.is_some()) {
            let mut rest = alike;
            while let Some(&(name, _, first)) = rest.first() {
                let sums =
                    rest.iter().scan(0, |bytes, it| Some(std::mem::replace(bytes, *bytes + it.2.len()) + it.2.len()));
                let count = sums.take_while(|&bytes| bytes <= BLOCK_BYTES).count().max(1);
                let block = rest.split_off(..count).unwrap_or_default();
                let span =
                    block.iter().filter_map(|it| it.1).reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)));
                run.clear();
                block.iter().filter(|_| count > 1).for_each(|it| run.extend_from_slice(it.2));
                let raw = if count > 1 { &run[..] } else { first };
                self.write(disk, |packer, write| packer.records(name, span, raw, write))?;
                header.payload_size += raw.len() as u64;
            }
        }
        Ok(())
    }

    pub fn end(&mut self, disk: &Draft, header: &Header, sections: &mut [(Header, File)]) -> Result<(), WriteError> {
        self.begin(disk, header)?;
        for (header, payload) in sections {
            self.write(disk, |packer, write| packer.other(Kind::Section, &header.to_bytes(), write))?;
            let mut bytes = Vec::new();
            while payload.take(BLOCK_BYTES as u64).read_to_end(&mut bytes).map_err(|error| disk.error(error))? > 0 {
                disk.ensure_room(bytes.len() as u64)?;
                self.write(disk, |packer, write| packer.other(Kind::Payload, &std::mem::take(&mut bytes), write))?;
            }
        }
        self.write(disk, |packer, write| packer.end(header.duration_ns, write))
    }

    fn begin(&mut self, disk: &Draft, header: &Header) -> Result<(), WriteError> {
        let (is_new, header) =
            (self.size() == START_SIZE as u64, Header { clocks: header.clocks, ..Header::default() });
        if is_new {
            self.write(disk, |packer, write| packer.other(Kind::Section, &header.to_bytes(), write))
        } else {
            Ok(())
        }
    }

    /// Cuts off a block that did not fit.
    fn write(
        &mut self,
        disk: &Draft,
        pack: impl FnOnce(&mut Packer, &mut dyn FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<()>,
    ) -> Result<(), WriteError> {
        let packed = pack(&mut self.packer, &mut |bytes, at| disk.file.write_all_at(bytes, at));
        packed.inspect_err(|_| _ = disk.file.set_len(self.size())).map_err(|error| disk.error(error))
    }

    pub fn for_each_record(&self, disk: &Draft, reader: impl Read, visit: Visit) -> Result<(), WriteError> {
        let (mut reader, mut unpacker, mut bytes) = (reader.take(self.size()), Unpacker::default(), Vec::new());
        let failed = |error| disk.error(error);
        reader.read_exact(&mut [0; START_SIZE]).map_err(failed)?;
        while reader.limit() > 0 {
            bytes.resize(BLOCK_HEADER_SIZE, 0);
            reader.read_exact(&mut bytes).map_err(failed)?;
            let block = Block::parse(&bytes).ok_or_else(|| disk.changed())?;
            bytes.resize(block.size(), 0);
            reader.read_exact(&mut bytes[BLOCK_HEADER_SIZE..]).map_err(failed)?;
            if block.kind == Kind::Records {
                let records = unpacker.unpack(&block, &bytes).map_err(|_| disk.changed())?;
                Frames::new(records).parsed().try_for_each(|(record, frame)| visit(record, frame))?;
            }
        }
        Ok(())
    }
}
