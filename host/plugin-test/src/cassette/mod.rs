//! The file that holds what crossed the seam during one run.
//!
//! Eight bytes of magic and a 32-bit little-endian version are followed by entries, each a size of the same kind and
//! an [`Entry`] in MessagePack: a header, the frames in order, and an end.

mod version_1;

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hiprofiler_channel::{decode, encode};
use hiprofiler_seam::{Call, Frame};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 8] = b"HPCASSET";
const VERSION: u32 = 2;

/// Which plugin was recorded.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub plugin: String,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Header(Header),
    /// With its bulk.
    Frame(Frame, #[serde(with = "serde_bytes")] Vec<u8>),
    End,
}

pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: Header) -> io::Result<Self> {
        out.write_all(MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        write_sized(&encode(&Entry::Header(header)), &mut out)?;
        Ok(Self(out))
    }

    pub fn frame(&mut self, frame: Frame, bulk: &[u8]) -> io::Result<()> {
        // Machine code fits one processor only, and is never taken from a file.
        let bulk = if matches!(frame, Frame::Call(Call::Load(_))) { Vec::new() } else { bulk.to_vec() };
        write_sized(&encode(&Entry::Frame(frame, bulk)), &mut self.0)
    }

    pub fn finish(mut self) -> io::Result<W> {
        write_sized(&encode(&Entry::End), &mut self.0)?;
        Ok(self.0)
    }
}

/// Writes bytes after their size.
pub fn write_sized(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
    out.write_all(bytes)
}

pub struct Reader<R> {
    input: R,
    offset: u64,
    migration: Option<version_1::Migration>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<(Header, Self)> {
        let mut reader = Self { input, offset: 0, migration: None };
        let mut magic = Vec::new();
        reader.offset = reader.input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)? as u64;
        ensure!(magic == MAGIC, "it is not a cassette: make one with `hiprofiler plugin test FILE --record CASSETTE`");
        let version = reader.number()?;
        ensure!(
            version <= VERSION,
            "it is a cassette of version {version}, and this hiprofiler reads up to {VERSION}: upgrade hiprofiler"
        );
        reader.migration = (version == 1).then(Default::default);
        match reader.entry()? {
            Entry::Header(header) => Ok((header, reader)),
            _ => bail!("it has no header: record it again"),
        }
    }

    /// `None` at the end, after which this must not be called again.
    pub fn frame(&mut self) -> Result<Option<(Frame, Bytes)>> {
        match self.entry()? {
            Entry::Frame(frame, bulk) => Ok(Some((frame, bulk.into()))),
            Entry::End => Ok(None),
            Entry::Header(_) => bail!("it has a second header: record it again"),
        }
    }

    fn entry(&mut self) -> Result<Entry> {
        let at = self.offset;
        let size = self.number()?;
        let bytes = self.bytes(size)?;
        let entry = self.migration.as_mut().map_or_else(|| decode(&bytes).ok(), |migration| migration.entry(&bytes));
        entry.with_context(|| format!("it is damaged at byte {at}, or from a later hiprofiler: record it again"))
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes(4)?[..].try_into()?))
    }

    /// Allocates only as the bytes arrive, since a damaged size may be anything.
    fn bytes(&mut self, size: u32) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(size.into()).read_to_end(&mut bytes)? as u64;
        ensure!(bytes.len() == size as usize, "it is cut short at byte {}: copy or record it again", self.offset);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use hiprofiler_seam::Load;

    use super::*;

    fn cassette() -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), Header { plugin: "p".into(), digest: "d".into() }).unwrap();
        writer.frame(Frame::Call(Call::Load(Load::default())), b"machine code").unwrap();
        writer.frame(Frame::Call(Call::Start), b"config").unwrap();
        writer.finish().unwrap()
    }

    fn read(bytes: &[u8]) -> Result<Vec<(Frame, Bytes)>> {
        let (_, mut reader) = Reader::new(bytes)?;
        std::iter::from_fn(|| reader.frame().transpose()).collect()
    }

    #[test]
    fn frames_come_back_without_the_machine_code() {
        let expected = [(Call::Load(Load::default()), ""), (Call::Start, "config")];
        assert_eq!(read(&cassette()).unwrap(), expected.map(|(made, bulk)| (Frame::Call(made), bulk.into())));
    }

    #[test]
    fn a_cassette_cut_anywhere_is_refused() {
        let whole = cassette();
        for size in 0..whole.len() {
            let words = if size < MAGIC.len() { "not a cassette" } else { "cut short" };
            assert!(read(&whole[..size]).unwrap_err().to_string().contains(words), "{size}");
        }
    }

    #[test]
    fn a_later_version_is_refused_as_such() {
        assert!(read(b"HPCASSET\x03\0\0\0").unwrap_err().to_string().contains("upgrade hiprofiler"));
    }
}
