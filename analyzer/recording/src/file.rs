//! The frame of a perf.data file: its events, records and features.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use crate::bytes::Fields;
use crate::event::{Attributes, has};

pub const SAMPLE: u32 = 9;
/// The first of the record types that tools, and not the kernel, write.
const PIPED_ATTRIBUTES: u32 = 64;
const PIPED_TRACING_DATA: u32 = 66;
const AUXTRACE: u32 = 71;
const PIPED_FEATURE: u32 = 80;
const COMPRESSED: [u32; 2] = [81, 83];
const SIMPLEPERF_FIRST: u32 = 32768;
const SIMPLEPERF_EVENT_IDS: u32 = 32774;
const PIPED_HEADER_SIZE: u64 = 16;

#[derive(Debug, Clone, Copy)]
pub struct RawRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

#[derive(Debug, Default)]
pub struct PerfFile<'a> {
    /// At least one.
    pub events: Vec<Attributes>,
    event_by_id: FxHashMap<u64, usize>,
    /// The kernel's, in the file's order.
    pub records: Vec<RawRecord<'a>>,
    pub features: BTreeMap<u32, &'a [u8]>,
    pub is_cut_short: bool,
}

impl<'a> PerfFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut header = Fields(bytes.strip_prefix(b"PERFILE2").context("it does not begin as perf.data does")?);
        let mut file = Self::default();
        let data = match header.u64() {
            Some(PIPED_HEADER_SIZE) => header.0,
            _ => file.read_header(bytes, header).context("its header is damaged or cut short")?,
        };
        file.read_records(Fields(data))?;
        ensure!(!file.events.is_empty(), "it defines no event");
        Ok(file)
    }

    /// Returns the data.
    fn read_header(&mut self, bytes: &'a [u8], mut header: Fields<'a>) -> Option<&'a [u8]> {
        const SPAN_SIZE: usize = 16;
        let span = |fields: &mut Fields| {
            let (offset, size) = (fields.u64()?, fields.u64()?);
            Fields(bytes.get(offset as usize..)?).take(size)
        };
        let entry_size = header.u64().filter(|&size| size > 64)? as usize;
        let mut id_bytes = 0;
        for entry in span(&mut header)?.chunks_exact(entry_size) {
            let (attributes, ids) = entry.split_at(entry_size - SPAN_SIZE);
            let ids = span(&mut Fields(ids)).unwrap_or_default();
            // Every event could point at the whole file.
            id_bytes = Some(id_bytes + ids.len()).filter(|&total| total <= bytes.len())?;
            self.add_event(attributes, ids);
        }
        let (mut rest, data_size) = (Fields(bytes.get(header.u64()? as usize..)?), header.u64()?);
        let present = &header.take(48)?[SPAN_SIZE..];
        // A recorder that was killed never wrote the size, or the features.
        let Some(data) = rest.take(data_size).filter(|data| !data.is_empty() || present == [0; 32]) else {
            self.is_cut_short = data_size != 0;
            return Some(rest.0);
        };
        for number in (0..256).filter(|&number| present[number as usize / 8] >> (number % 8) & 1 == 1) {
            match span(&mut rest) {
                Some(content) => _ = self.features.insert(number, content),
                None => self.is_cut_short = true,
            }
        }
        Some(if data.is_empty() { rest.0 } else { data })
    }

    fn add_event(&mut self, attributes: &[u8], ids: &[u8]) {
        self.event_by_id.extend(ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.events.len())));
        self.events.push(Attributes::parse(attributes));
    }

    fn read_records(&mut self, mut data: Fields<'a>) -> Result<()> {
        while !data.0.is_empty() {
            let Some(record) = next_record(&mut data) else {
                self.is_cut_short |= !self.records.is_empty();
                break;
            };
            let mut body = Fields(record.body);
            match record.kind {
                ..PIPED_ATTRIBUTES => self.records.push(record),
                PIPED_ATTRIBUTES => {
                    let size = body.u64().unwrap_or(0) >> 32;
                    if let Some((attributes, ids)) = record.body.split_at_checked(size as usize) {
                        self.add_event(attributes, ids);
                    }
                }
                PIPED_FEATURE => self.features.extend(body.u64().map(|number| (number as u32, body.0))),
                // The payloads of these two follow them.
                PIPED_TRACING_DATA => _ = body.u32().and_then(|size| data.take(size.into())),
                AUXTRACE => _ = body.u64().and_then(|size| data.take(size)),
                SIMPLEPERF_EVENT_IDS => {
                    body.u64();
                    while let (Some(event), Some(id)) = (body.u64(), body.u64()) {
                        self.event_by_id.insert(id, event as usize);
                    }
                }
                kind if COMPRESSED.contains(&kind) => {
                    bail!("its records are compressed with zstd: record without -z, or unpack it with `perf inject`")
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The index of a record's event. All events keep their id in the same place, so the first says where.
    pub fn event_of(&self, record: &RawRecord) -> Option<usize> {
        let first = &self.events[0];
        let from_end = |fields| record.body.len().checked_sub(first.size_of(fields));
        let offset = match (record.kind == SAMPLE, first.has(has::IDENTIFIER)) {
            _ if self.events.len() == 1 || !first.has(has::ID | has::IDENTIFIER) => return Some(0),
            (true, true) => 0,
            (true, false) => first.size_of(has::IP | has::TID | has::TIME | has::ADDR),
            (false, _) if !first.has_trailers => return Some(0),
            (false, true) => from_end(has::IDENTIFIER)?,
            (false, false) => from_end(has::ID | has::STREAM_ID | has::CPU)?,
        };
        let event = self.event_by_id.get(&Fields(record.body.get(offset..)?).u64()?).copied();
        // Records that the tool made up have no id.
        event.filter(|&event| event < self.events.len()).or((record.kind != SAMPLE).then_some(0))
    }
}

fn next_record<'a>(data: &mut Fields<'a>) -> Option<RawRecord<'a>> {
    let (kind, misc, size) = (data.u32()?, data.u16()?, data.u16()?);
    // simpleperf's own records keep the high half of their size where the kernel's have flags.
    let high = if kind >= SIMPLEPERF_FIRST { u64::from(misc) << 16 } else { 0 };
    Some(RawRecord { kind, misc, body: data.take((high | u64::from(size)).checked_sub(8)?)? })
}
