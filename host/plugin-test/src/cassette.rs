//! The file that holds what crossed the seam during one run.
//!
//! Eight bytes of magic and a 32-bit little-endian version are followed by entries, each a size of the same kind and
//! an [`Entry`]: a header, the frames in order, and an end.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hiprofiler_seam::call::Call;
use hiprofiler_seam::{FromWorker, ToWorker, from_worker, to_worker};
use prost::Message;

const MAGIC: &[u8; 8] = b"HPCASSET";
const VERSION: u32 = 1;

/// Which plugin was recorded.
#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub plugin: String,
    #[prost(string, tag = "2")]
    pub digest: String,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(oneof = "Content", tags = "1, 2, 3, 4")]
    content: Option<Content>,
    #[prost(bytes = "bytes", tag = "5")]
    bulk: Bytes,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Content {
    #[prost(message, tag = "1")]
    Header(Header),
    #[prost(message, tag = "2")]
    ToWorker(ToWorker),
    #[prost(message, tag = "3")]
    FromWorker(FromWorker),
    #[prost(message, tag = "4")]
    End(()),
}

/// What one side said, apart from its bulk.
#[derive(Debug, Clone, PartialEq)]
pub enum Frame {
    ToWorker(to_worker::Message),
    FromWorker(from_worker::Message),
}

impl Frame {
    pub fn call(&self) -> Option<Call> {
        match self {
            Self::ToWorker(to_worker::Message::Call(call)) => call.call,
            _ => None,
        }
    }
}

pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: Header) -> io::Result<Self> {
        out.write_all(MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        let mut writer = Self(out);
        writer.entry(Content::Header(header), Bytes::new())?;
        Ok(writer)
    }

    pub fn frame(&mut self, frame: Frame, bulk: Bytes) -> io::Result<()> {
        // Machine code fits one processor only, and is never taken from a file.
        let bulk = if matches!(frame.call(), Some(Call::Load(_))) { Bytes::new() } else { bulk };
        match frame {
            Frame::ToWorker(message) => self.entry(Content::ToWorker(ToWorker { message: Some(message) }), bulk),
            Frame::FromWorker(message) => self.entry(Content::FromWorker(FromWorker { message: Some(message) }), bulk),
        }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.entry(Content::End(()), Bytes::new())?;
        Ok(self.0)
    }

    fn entry(&mut self, content: Content, bulk: Bytes) -> io::Result<()> {
        write_sized(&Entry { content: Some(content), bulk }, &mut self.0)
    }
}

/// Writes a message after its size.
pub fn write_sized(message: &impl Message, out: &mut dyn Write) -> io::Result<()> {
    let bytes = message.encode_to_vec();
    out.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
    out.write_all(&bytes)
}

pub struct Reader<R> {
    input: R,
    offset: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<(Header, Self)> {
        let mut reader = Self { input, offset: 0 };
        let mut magic = Vec::new();
        reader.offset = reader.input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)? as u64;
        ensure!(magic == MAGIC, "it is not a cassette: make one with `hiprofiler plugin test FILE --record CASSETTE`");
        let version = reader.number()?;
        ensure!(
            version <= VERSION,
            "it is a cassette of version {version}, and this hiprofiler reads up to {VERSION}: upgrade hiprofiler"
        );
        match reader.entry()?.content {
            Some(Content::Header(header)) => Ok((header, reader)),
            _ => bail!("it has no header: record it again"),
        }
    }

    /// `None` at the end, after which this must not be called again.
    pub fn frame(&mut self) -> Result<Option<(Frame, Bytes)>> {
        let at = self.offset;
        let Entry { content, bulk } = self.entry()?;
        Ok(match content {
            Some(Content::ToWorker(ToWorker { message: Some(message) })) => Some((Frame::ToWorker(message), bulk)),
            Some(Content::FromWorker(FromWorker { message: Some(message) })) => {
                Some((Frame::FromWorker(message), bulk))
            }
            Some(Content::End(())) => None,
            _ => bail!("what it holds at byte {at} is damaged, or from a later hiprofiler: record it again"),
        })
    }

    fn entry(&mut self) -> Result<Entry> {
        let at = self.offset;
        let size = self.number()?;
        Entry::decode(self.bytes(size)?).ok().with_context(|| format!("it is damaged at byte {at}: record it again"))
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes(4)?[..].try_into()?))
    }

    /// Allocates only as the bytes arrive, since a damaged size may be anything.
    fn bytes(&mut self, size: u32) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(size.into()).read_to_end(&mut bytes)? as u64;
        ensure!(bytes.len() == size as usize, "it is cut short at byte {}: copy or record it again", self.offset);
        Ok(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use hiprofiler_seam::call::{Load, Start};

    use super::*;

    fn call(call: Call) -> Frame {
        Frame::ToWorker(to_worker::Message::Call(hiprofiler_seam::Call { call: Some(call) }))
    }

    fn cassette() -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), Header { plugin: "p".into(), digest: "d".into() }).unwrap();
        writer.frame(call(Call::Load(Load::default())), "machine code".into()).unwrap();
        writer.frame(call(Call::Start(Start {})), "config".into()).unwrap();
        writer.finish().unwrap()
    }

    fn read(bytes: &[u8]) -> Result<Vec<(Frame, Bytes)>> {
        let (_, mut reader) = Reader::new(bytes)?;
        std::iter::from_fn(|| reader.frame().transpose()).collect()
    }

    #[test]
    fn frames_come_back_without_the_machine_code() {
        let expected = [(Call::Load(Load::default()), ""), (Call::Start(Start {}), "config")];
        assert_eq!(read(&cassette()).unwrap(), expected.map(|(made, bulk)| (call(made), bulk.into())));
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
        assert!(read(b"HPCASSET\x02\0\0\0").unwrap_err().to_string().contains("upgrade hiprofiler"));
    }
}
