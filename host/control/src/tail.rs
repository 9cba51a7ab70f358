//! Follows a trace that is being written, and cuts small traces from what is new in it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_htrace::{Envelope, HEADER_SIZE, Header, LENGTH_SIZE, MAGIC};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::PluginSchema;
use prost::Message;

/// The messages of events, which cost too much to import every second.
const SKIPPED_TYPES: [&str; 5] = [
    "TracePluginResult",
    "BatchNativeHookData",
    "hiprofiler.v1.GenericEvents",
    "hiprofiler.v1.PerfDataPiece",
    "hiprofiler.v1.Stacks",
];
/// Of each stream, an excerpt has about this much of the newest records.
const BYTES_PER_STREAM: usize = 256 << 10;
const MAX_RECORD_BYTES: usize = 4 << 20;
/// Enough for a record's length and its name, which comes first.
const HEAD_BYTES: usize = LENGTH_SIZE + 2 + 127;

/// Records with their lengths.
#[derive(Default)]
struct Batch {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Tail {
    path: PathBuf,
    /// Where the first unread record begins.
    offset: u64,
    schemas: Vec<u8>,
    /// The names of the records that are followed.
    followed: BTreeSet<String>,
    /// Each stream's latest batch. The next excerpt repeats it, since a rate needs the sample before.
    previous: BTreeMap<String, Batch>,
}

impl Tail {
    /// A whole trace with the new records of polled plugins, if there are any. `trace` may be a folder of parts.
    pub fn excerpt(&mut self, trace: &Path) -> Result<Option<Vec<u8>>> {
        let Some(path) = hiprofiler_reader::files_of(trace)?.pop() else { return Ok(None) };
        let mut file = BufReader::new(File::open(&path)?);
        if path != self.path {
            (self.path, self.offset, self.schemas) = (path, HEADER_SIZE as u64, Vec::new());
        }
        let mut header = [0; HEADER_SIZE];
        file.read_exact(&mut header)?;
        let header = Header::parse(&header)?;
        // The writer counts a record in the header only once it is whole.
        let fresh = self.read_until(HEADER_SIZE as u64 + header.payload_size, &mut file)?;
        if fresh.is_empty() {
            return Ok(None);
        }
        let mut records = self.schemas.clone();
        for (name, batch) in fresh {
            let before = self.previous.get(&name).into_iter().flat_map(|before| &before.frames);
            before.chain(&batch.frames).for_each(|frame| records.extend_from_slice(frame));
            self.previous.insert(name, batch);
        }
        Ok(Some([&Header { payload_size: records.len() as u64, ..header }.to_bytes()[..], &records].concat()))
    }

    fn read_until(&mut self, end: u64, file: &mut BufReader<File>) -> io::Result<BTreeMap<String, Batch>> {
        let mut fresh = BTreeMap::<String, Batch>::new();
        file.seek(SeekFrom::Start(self.offset))?;
        while self.offset + LENGTH_SIZE as u64 <= end {
            let mut length = [0; LENGTH_SIZE];
            file.read_exact(&mut length)?;
            let size = LENGTH_SIZE + u32::from_le_bytes(length) as usize;
            if self.offset + size as u64 > end || MAGIC.starts_with(&length) {
                break;
            }
            let mut frame = length.to_vec();
            read_up_to(size.min(HEAD_BYTES), &mut frame, file)?;
            match name_in(&frame[LENGTH_SIZE..]).filter(|_| size <= MAX_RECORD_BYTES) {
                Some(name) if name == record_name::SCHEMA => {
                    read_up_to(size, &mut frame, file)?;
                    let schema =
                        Envelope::parse(&frame[LENGTH_SIZE..]).and_then(|it| PluginSchema::decode(it.data).ok());
                    let streams = schema.into_iter().flat_map(|schema| schema.streams);
                    let streams = streams.filter(|stream| !SKIPPED_TYPES.contains(&stream.message_type.as_str()));
                    self.followed.extend(streams.map(|stream| stream.record_name));
                    self.schemas.extend(frame);
                }
                Some(name) if self.followed.contains(&name) => {
                    read_up_to(size, &mut frame, file)?;
                    fresh.entry(name).or_default().push(frame);
                }
                _ => file.seek_relative((size - frame.len()) as i64)?,
            }
            self.offset += size as u64;
        }
        Ok(fresh)
    }
}

impl Batch {
    fn push(&mut self, frame: Vec<u8>) {
        while self.bytes > BYTES_PER_STREAM {
            self.bytes -= self.frames.pop_front().map_or(self.bytes, |oldest| oldest.len());
        }
        self.bytes += frame.len();
        self.frames.push_back(frame);
    }
}

fn read_up_to(size: usize, frame: &mut Vec<u8>, file: &mut impl Read) -> io::Result<()> {
    let read = frame.len();
    frame.resize(size, 0);
    file.read_exact(&mut frame[read..])
}

fn name_in(head: &[u8]) -> Option<String> {
    let [0x0a, size, rest @ ..] = head else { return None };
    String::from_utf8(rest.get(..usize::from(*size))?.to_vec()).ok()
}
