//! Turns any perf.data into the plainest kind: a pipe's stream of whole, uncompressed records of the kernel's.
//!
//! linux-perf-data reads files too. But it refuses one that is cut or was never finished, allocates whatever sizes a
//! file claims, and knows neither simpleperf's long records nor a pipe's tracing data. And hiperf marks no rounds, so
//! all its records would be held in memory to be sorted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use hiprofiler_perf_data::feature;
use hiprofiler_reader::limits::{EXPANSION_FLOOR, EXPANSION_RATIO};
use linux_perf_data::Feature;
use zstd::stream::raw::{Decoder, Operation};

use super::bytes::Fields;
use crate::storage_error::StorageError;

/// The first of the record types that tools, and not the kernel, write.
const PIPED_ATTRIBUTES: u32 = 64;
const PIPED_TRACING_DATA: u32 = 66;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const PIPED_FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_WITH_SIZE: u32 = 83;
const SIMPLEPERF_FIRST: u32 = 32768;
const SIMPLEPERF_EVENT_IDS: u32 = 32774;
/// What the losses of a file with no plugin are put down to.
pub const SOURCE: &str = "perf.data";
const RECORD_HEADER_SIZE: usize = 8;
const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;
const SPAN_SIZE: usize = 16;
const MOST_EVENTS: usize = 4096;
/// How many of an event's ids fit in one record with its attributes.
const IDS_PER_RECORD: usize = 7000;
/// hiperf and simpleperf write nearly in order. Linux perf marks its own rounds, which are far shorter than this.
const ROUND_BYTES: [u64; 2] = [2 << 20, 512 << 20];

#[derive(Debug, Clone, Copy)]
pub enum Flaw {
    Unfinished,
    CutShort,
}

pub struct Framed {
    /// Each `perf_event_attr`, with its ids.
    pub events: Vec<(Vec<u8>, Vec<u64>)>,
    pub features: BTreeMap<u32, Vec<u8>>,
    pub flaw: Option<Flaw>,
    pub hardware_traces: u64,
    records: BufWriter<File>,
    /// Which event each of simpleperf's later ids belongs to.
    later_ids: Vec<(u64, u64)>,
    bytes_per_round: u64,
    bytes_in_round: u64,
}

impl Framed {
    /// `parts` are the other files of a folder, which hold only records.
    pub fn read(source: &mut dyn Read, parts: Option<Vec<BufReader<File>>>, scratch: File) -> Result<Self> {
        let (events, features, flaw, hardware_traces, later_ids, bytes_in_round) = Default::default();
        let (records, bytes_per_round) = (BufWriter::new(scratch), parts.as_ref().map_or(ROUND_BYTES[1], |_| u64::MAX));
        let mut framed =
            Self { events, features, flaw, hardware_traces, records, later_ids, bytes_per_round, bytes_in_round };
        let start = take(source, PIPE_HEADER_SIZE);
        match Fields(start.strip_prefix(b"PERFILE2").context("it does not begin as perf.data does")?).u64() {
            Some(PIPE_HEADER_SIZE) => framed.take_records(source)?,
            _ => framed.take_file(start, source)?.context("its header is damaged or cut short")?,
        }
        let is_in_parts =
            Fields(framed.features.get(&Feature::DIR_FORMAT.0).map_or(&[], Vec::as_slice)).u64() > Some(0);
        ensure!(!is_in_parts || parts.is_some(), "its samples are in the files beside it: name their folder");
        parts.into_iter().flatten().try_for_each(|mut part| framed.take_records(&mut part))?;
        ensure!((1..=MOST_EVENTS).contains(&framed.events.len()), "it defines no event, or over {MOST_EVENTS}");
        for (event, id) in std::mem::take(&mut framed.later_ids) {
            framed.events.get_mut(event as usize).into_iter().for_each(|(_, ids)| ids.push(id));
        }
        framed.records.flush().map_err(StorageError)?;
        Ok(framed)
    }

    /// The stream, and for each of its attributes the index of their event. One with very many ids has several.
    pub fn pipe(&self) -> Result<(impl Read + use<>, Vec<usize>), StorageError> {
        let (mut head, mut owners) = ([&b"PERFILE2"[..], &PIPE_HEADER_SIZE.to_le_bytes()].concat(), Vec::new());
        for (index, (attributes, ids)) in self.events.iter().enumerate() {
            for ids in ids.chunks(IDS_PER_RECORD).chain(ids.is_empty().then_some(&[][..])) {
                head.extend(header(PIPED_ATTRIBUTES, attributes.len() + size_of_val(ids)));
                head.extend(attributes.iter().copied().chain(ids.iter().flat_map(|id| id.to_le_bytes())));
                owners.push(index);
            }
        }
        let mut records = self.records.get_ref().try_clone().map_err(StorageError)?;
        records.rewind().map_err(StorageError)?;
        Ok((Cursor::new(head).chain(BufReader::new(records)), owners))
    }

    /// `Ok(None)` when the header makes no sense.
    fn take_file(&mut self, mut head: Vec<u8>, source: &mut dyn Read) -> Result<Option<()>> {
        head.extend(take(source, FILE_HEADER_SIZE - PIPE_HEADER_SIZE));
        let mut fields = Fields(&head);
        let words: Vec<u64> = std::iter::from_fn(|| fields.u64()).collect();
        let [_, _, entry_size, entries_at, entries_size, data_at, data_size, _, _, ref present @ ..] = words[..] else {
            return Ok(None);
        };
        let has = |number: u32| present.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 == 1);
        if has(feature::SYMBOLS) || has(Feature::SIMPLEPERF_META_INFO.0) {
            self.bytes_per_round = ROUND_BYTES[0];
        }
        head.extend(take(source, data_at.saturating_sub(FILE_HEADER_SIZE)));
        // A recorder that was killed never wrote the size, or the features. With no records, their table comes next.
        let first = take(source, SPAN_SIZE as u64);
        let count = (0..256).filter(|&number| has(number)).count();
        let table_end = data_at.saturating_add((count * SPAN_SIZE) as u64);
        let is_table = Fields(&first).u64().is_some_and(|offset| (table_end..=table_end + 64).contains(&offset));
        let (is_unfinished, source) = (data_size == 0 && !is_table, &mut first.as_slice().chain(source));
        self.take_records(&mut source.take(if is_unfinished { u64::MAX } else { data_size }))?;

        let (tail, tail_at) = (take(source, u64::MAX), data_at.saturating_add(data_size));
        let span = |offset: u64, size| match offset.checked_sub(tail_at) {
            Some(offset) => Fields(tail.get(offset as usize..)?).take(size),
            None => Fields(head.get(offset as usize..)?).take(size),
        };
        // Every span could be of the whole file.
        let mut room = head.len() + tail.len();
        let mut next = |fields: &mut Fields| {
            let content = span(fields.u64()?, fields.u64()?)?;
            room.checked_sub(content.len()).map(|left| room = left).map(|()| content)
        };
        let mut table = Fields(&tail);
        for number in (0..256).filter(|&number| has(number)) {
            match next(&mut table) {
                Some(content) => _ = self.features.insert(number, content.into()),
                None => self.flaw = Some(Flaw::CutShort),
            }
        }
        self.flaw = is_unfinished.then_some(Flaw::Unfinished).or(self.flaw);
        let Some(entries) = span(entries_at, entries_size).filter(|_| entry_size > 64) else { return Ok(None) };
        for entry in entries.chunks_exact(entry_size as usize) {
            let (attributes, ids) = entry.split_at(entry.len() - SPAN_SIZE);
            self.add_event(attributes, next(&mut Fields(ids)).unwrap_or_default());
        }
        Ok(Some(()))
    }

    fn add_event(&mut self, attributes: &[u8], ids: &[u8]) {
        // Recorders differ on the size that they state, and the fields that matter here are the first.
        let mut attributes = attributes.to_vec();
        attributes.resize(128, 0);
        attributes[4..8].copy_from_slice(&128_u32.to_le_bytes());
        self.events.push((attributes, ids.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()));
    }

    fn take_records(&mut self, source: &mut dyn Read) -> Result<()> {
        let (mut record, mut unpacker) = (Vec::new(), None);
        loop {
            record.clear();
            _ = source.take(RECORD_HEADER_SIZE as u64).read_to_end(&mut record);
            let size = size_of_record(&record);
            _ = source.take(size.map_or(0, |size| size - RECORD_HEADER_SIZE) as u64).read_to_end(&mut record);
            if size != Some(record.len()) {
                self.flaw = self.flaw.or((!record.is_empty()).then_some(Flaw::CutShort));
                // The features lie after whatever is left of the data.
                _ = io::copy(source, &mut io::sink());
                return Ok(());
            }
            let (kind, mut body) = (Fields(&record).u32().unwrap_or(0), Fields(&record[RECORD_HEADER_SIZE..]));
            let mut skip = |size: Option<u64>| _ = io::copy(&mut source.take(size.unwrap_or(0)), &mut io::sink());
            match kind {
                PIPED_ATTRIBUTES => {
                    let size = { body }.u64().unwrap_or(0) >> 32;
                    body.take(size).inspect(|attributes| self.add_event(attributes, body.0));
                }
                PIPED_FEATURE => self.features.extend(body.u64().map(|number| (number as u32, body.0.into()))),
                // The payloads of these two follow them.
                PIPED_TRACING_DATA => skip(body.u32().map(Into::into)),
                AUXTRACE => {
                    self.hardware_traces += 1;
                    skip(body.u64());
                }
                SIMPLEPERF_EVENT_IDS => {
                    body.u64();
                    self.later_ids.extend(std::iter::from_fn(|| body.u64().zip(body.u64())));
                }
                COMPRESSED | COMPRESSED_WITH_SIZE => {
                    let size = if kind == COMPRESSED { Some(body.0.len() as u64) } else { body.u64() };
                    let unpacker = match &mut unpacker {
                        Some(unpacker) => unpacker,
                        None => unpacker.insert(Unpacker {
                            zstd: Decoder::new()?,
                            waiting: Vec::new(),
                            room: EXPANSION_FLOOR,
                        }),
                    };
                    unpacker.unpack(size.and_then(|size| body.take(size)).unwrap_or_default(), self)?;
                }
                _ => self.keep(&record)?,
            }
        }
    }

    fn keep(&mut self, record: &[u8]) -> Result<(), StorageError> {
        let kind = Fields(record).u32().unwrap_or(0);
        if kind < PIPED_ATTRIBUTES {
            self.records.write_all(record).map_err(StorageError)?;
            self.bytes_in_round += record.len() as u64;
        }
        if kind == FINISHED_ROUND || self.bytes_in_round >= self.bytes_per_round {
            self.bytes_in_round = 0;
            // The files of a folder each span all of the time.
            let is_marked = self.bytes_per_round != u64::MAX;
            self.records
                .write_all(&header(FINISHED_ROUND, 0)[..if is_marked { 8 } else { 0 }])
                .map_err(StorageError)?;
        }
        Ok(())
    }
}

/// The compressed records of a file are one stream, which is cut anywhere.
struct Unpacker {
    zstd: Decoder<'static>,
    waiting: Vec<u8>,
    room: u64,
}

impl Unpacker {
    fn unpack(&mut self, mut packed: &[u8], framed: &mut Framed) -> Result<()> {
        // Copies of stacks are mostly unused bytes, so they shrink far more than any trace does.
        const RATIO: u64 = 10 * EXPANSION_RATIO;
        self.room += RATIO * packed.len() as u64;
        let mut chunk = [0; 1 << 16];
        loop {
            let Ok(done) = self.zstd.run_on_buffers(packed, &mut chunk) else {
                framed.flaw = Some(Flaw::CutShort);
                return Ok(());
            };
            let room = self.room.checked_sub(done.bytes_written as u64);
            self.room = room.with_context(|| format!("it expands to over {RATIO} times its size"))?;
            packed = &packed[done.bytes_read..];
            self.waiting.extend(&chunk[..done.bytes_written]);
            let mut rest = self.waiting.as_slice();
            while let Some(record) = size_of_record(rest).and_then(|size| rest.split_off(..size)) {
                framed.keep(record)?;
            }
            if rest.len() > u16::MAX.into() {
                (framed.flaw, rest) = (Some(Flaw::CutShort), &[]);
            }
            self.waiting.drain(..self.waiting.len() - rest.len());
            if packed.is_empty() && done.bytes_written < chunk.len() {
                return Ok(());
            }
        }
    }
}

/// Up to this many bytes. A source that fails has ended, and whoever gave it reports why.
fn take(source: &mut dyn Read, count: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = source.take(count).read_to_end(&mut bytes);
    bytes
}

fn size_of_record(start: &[u8]) -> Option<usize> {
    let mut fields = Fields(start);
    let (kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
    // simpleperf's own records keep the high half of their size where the kernel's have flags.
    let high = if kind >= SIMPLEPERF_FIRST { usize::from(misc) << 16 } else { 0 };
    Some(high | usize::from(size)).filter(|&size| size >= RECORD_HEADER_SIZE)
}

fn header(kind: u32, body_size: usize) -> [u8; RECORD_HEADER_SIZE] {
    (u64::from(kind) | ((RECORD_HEADER_SIZE + body_size) as u64) << 48).to_le_bytes()
}
