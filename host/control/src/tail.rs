//! Follows a trace that is being written, and cuts small traces from what is new in it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_hiprof::{BLOCK_HEADER_SIZE, Block, Kind, START_SIZE, Unpacker};
use hiprofiler_htrace::{Frames, Header};
use hiprofiler_protos::record_name;
use hiprofiler_reader::convert::StreamTypes;

/// The messages of events, which cost too much to import every second.
const SKIPPED_TYPES: [&str; 6] = [
    "hiprofiler.v1.KernelEvents",
    "TracePluginResult",
    "BatchNativeHookData",
    "hiprofiler.v1.GenericEvents",
    "hiprofiler.v1.PerfDataPiece",
    "hiprofiler.v1.Stacks",
];
/// Of each stream, an excerpt has about this much of the newest records.
const BYTES_PER_STREAM: usize = 256 << 10;
const MAX_RECORD_BYTES: usize = 4 << 20;

/// Records with their lengths.
#[derive(Default)]
struct Batch {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Tail {
    path: PathBuf,
    /// Where the first unread block begins.
    offset: u64,
    unpacker: Unpacker,
    header: Header,
    schemas: Vec<u8>,
    types: StreamTypes,
    /// Each stream's latest batch. The next excerpt repeats it, since a rate needs the sample before.
    previous: BTreeMap<String, Batch>,
}

impl Tail {
    /// A whole trace with the new records of polled plugins, if there are any. `trace` may be a folder of parts.
    pub fn excerpt(&mut self, trace: &Path) -> Result<Option<Vec<u8>>> {
        let Some(path) = hiprofiler_reader::files_of(trace)?.pop() else { return Ok(None) };
        let mut file = BufReader::new(File::open(&path)?);
        if path != self.path {
            (self.path, self.offset, self.schemas) = (path, START_SIZE as u64, Vec::new());
        }
        let fresh = self.read_on(&mut file)?;
        if fresh.is_empty() {
            return Ok(None);
        }
        let mut records = self.schemas.clone();
        for (name, batch) in fresh {
            let before = self.previous.get(&name).into_iter().flat_map(|before| &before.frames);
            before.chain(&batch.frames).for_each(|frame| records.extend_from_slice(frame));
            self.previous.insert(name, batch);
        }
        Ok(Some(
            [&Header { payload_size: records.len() as u64, ..self.header.clone() }.to_bytes()[..], &records].concat(),
        ))
    }

    /// Up to a block that is still being written.
    fn read_on(&mut self, file: &mut BufReader<File>) -> Result<BTreeMap<String, Batch>> {
        let (mut fresh, mut bytes) = (BTreeMap::<String, Batch>::new(), Vec::new());
        file.seek(SeekFrom::Start(self.offset))?;
        loop {
            bytes.clear();
            file.take(BLOCK_HEADER_SIZE as u64).read_to_end(&mut bytes)?;
            let Some(block) = Block::parse(&bytes) else { return Ok(fresh) };
            if file.take((block.size() - BLOCK_HEADER_SIZE) as u64).read_to_end(&mut bytes)? + BLOCK_HEADER_SIZE
                < block.size()
            {
                return Ok(fresh);
            }
            self.offset += block.size() as u64;
            let body = self.unpacker.unpack(&block, &bytes)?;
            if block.kind == Kind::Section {
                self.header = Header::parse(body)?;
            }
            for (record, frame) in Frames::new(if block.kind == Kind::Records { body } else { &[] }).parsed() {
                self.types.learn(&record);
                if record.name == record_name::SCHEMA {
                    self.schemas.extend(frame);
                } else if self.types.of(record.name).is_some_and(|it| !SKIPPED_TYPES.contains(&it))
                    && frame.len() <= MAX_RECORD_BYTES
                {
                    fresh.entry(record.name.into()).or_default().push(frame.into());
                }
            }
        }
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
