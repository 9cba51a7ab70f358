//! One record: upstream's `ProfilerPluginData`, read without copying and written as SmartPerf needs it.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// The size of the length that precedes each record.
pub const LENGTH_SIZE: usize = 4;

const NAME: u32 = 1;
const DATA: u32 = 3;
const CLOCK_ID: u32 = 4;
const SECONDS: u32 = 5;
const NANOSECONDS: u32 = 6;
const VERSION: u32 = 7;
const SAMPLE_INTERVAL: u32 = 8;

/// A reader tries to parse at every byte of a damaged stretch, so what one try costs must not grow with the record.
const MOST_FIELDS: usize = 64;
const LONGEST_NAME: usize = 1024;

const UPSTREAM_VERSION: &[u8] = b"1.02";
const NS_PER_SECOND: u64 = 1_000_000_000;

/// When a record was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Stamp {
    /// Linux's number for the clock. Zero is `CLOCK_REALTIME`.
    pub clock_id: u32,
    /// That clock's reading.
    pub time_ns: u64,
}

/// One record of a trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Envelope<'a> {
    /// Names the plugin and the stream. Never empty in a file that we write.
    pub name: &'a str,
    /// An encoded message, whose type the name decides.
    pub data: &'a [u8],
    /// Absent from config records.
    pub stamp: Option<Stamp>,
    /// In milliseconds. Only config records have one.
    pub sample_interval: u32,
}

impl<'a> Envelope<'a> {
    /// Decodes a record's body. Returns `None` when it is not a protobuf message with a text name.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut envelope = Self::default();
        let (mut clock_id, mut seconds, mut nanoseconds) = (0, None, None);
        let mut fields_left = MOST_FIELDS;
        while !bytes.is_empty() {
            fields_left = fields_left.checked_sub(1)?;
            let (number, wire_type) = decode_key(&mut bytes).ok()?;
            let size = match wire_type {
                WireType::Varint => {
                    let value = decode_varint(&mut bytes).ok()?;
                    match number {
                        CLOCK_ID => clock_id = value as u32,
                        SECONDS => seconds = Some(value),
                        NANOSECONDS => nanoseconds = Some(value),
                        SAMPLE_INTERVAL => envelope.sample_interval = value as u32,
                        _ => {}
                    }
                    continue;
                }
                WireType::LengthDelimited => usize::try_from(decode_varint(&mut bytes).ok()?).ok()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => return None,
            };
            let value = bytes.split_off(..size)?;
            match (number, wire_type) {
                (NAME, WireType::LengthDelimited) if size > LONGEST_NAME => return None,
                (NAME, WireType::LengthDelimited) => envelope.name = str::from_utf8(value).ok()?,
                (DATA, WireType::LengthDelimited) => envelope.data = value,
                _ => {}
            }
        }
        if seconds.is_some() || nanoseconds.is_some() {
            let whole = seconds.unwrap_or(0).saturating_mul(NS_PER_SECOND);
            envelope.stamp = Some(Stamp { clock_id, time_ns: whole.saturating_add(nanoseconds.unwrap_or(0)) });
        }
        Some(envelope)
    }

    /// The record with its length in front, as it stands in a file.
    pub fn to_frame(&self) -> Vec<u8> {
        let mut frame = self.frame_start(self.data.len());
        frame.extend_from_slice(self.data);
        frame
    }

    /// A frame up to where its data begins, with room for `data_size` bytes that the caller appends in place of
    /// `self.data`. The data comes last so that it can be read straight into the frame.
    pub fn frame_start(&self, data_size: usize) -> Vec<u8> {
        let mut frame = Vec::with_capacity(64 + self.name.len() + data_size);
        frame.extend_from_slice(&[0; LENGTH_SIZE]);
        put_text(NAME, self.name.as_bytes(), &mut frame);
        if let Some(Stamp { clock_id, time_ns }) = self.stamp {
            if clock_id != 0 {
                put_number(CLOCK_ID, clock_id.into(), &mut frame);
            }
            put_number(SECONDS, time_ns / NS_PER_SECOND, &mut frame);
            // SmartPerf discards a stamp with no nanoseconds, and re-encoding for gRPC would drop a zero.
            put_number(NANOSECONDS, (time_ns % NS_PER_SECOND).max(1), &mut frame);
            put_text(VERSION, UPSTREAM_VERSION, &mut frame);
        }
        if self.sample_interval != 0 {
            put_number(SAMPLE_INTERVAL, self.sample_interval.into(), &mut frame);
        }
        encode_key(DATA, WireType::LengthDelimited, &mut frame);
        encode_varint(data_size as u64, &mut frame);
        let length = (frame.len() - LENGTH_SIZE + data_size) as u32;
        frame[..LENGTH_SIZE].copy_from_slice(&length.to_le_bytes());
        frame
    }
}

fn put_number(field: u32, value: u64, to: &mut Vec<u8>) {
    encode_key(field, WireType::Varint, to);
    encode_varint(value, to);
}

fn put_text(field: u32, value: &[u8], to: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, to);
    encode_varint(value.len() as u64, to);
    to.extend_from_slice(value);
}

/// Yields the body of each whole record in a run of framed records.
#[derive(Debug, Clone)]
pub struct Frames<'a>(&'a [u8]);

impl<'a> Frames<'a> {
    /// Begins at the first record's length.
    pub fn new(records: &'a [u8]) -> Self {
        Self(records)
    }

    /// Each record that can be parsed, with its whole frame.
    pub fn parsed(self) -> impl Iterator<Item = (Envelope<'a>, &'a [u8])> {
        let mut rest = self.0;
        self.filter_map(move |body| {
            let frame = rest.split_off(..LENGTH_SIZE + body.len())?;
            Some((Envelope::parse(body)?, frame))
        })
    }

    /// What has not been yielded. At the end, that is a record that was cut short, or nothing.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (length, after) = self.0.split_first_chunk()?;
        let (body, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(body)
    }
}

#[cfg(test)]
mod tests {
    use hiprofiler_protos::upstream::ProfilerPluginData;
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    #[test]
    fn a_whole_second_keeps_its_nanoseconds_field() {
        let stamp = Some(Stamp { clock_id: 0, time_ns: 7 * NS_PER_SECOND });
        let frame = Envelope { name: "p", stamp, ..Envelope::default() }.to_frame();
        let decoded = ProfilerPluginData::decode(&frame[LENGTH_SIZE..]).unwrap();
        assert_eq!((decoded.tv_sec, decoded.tv_nsec), (7, 1));
    }

    #[test]
    fn a_cut_record_is_left_over() {
        let frame = Envelope { name: "p", data: b"data", ..Envelope::default() }.to_frame();
        let run = [&frame[..], &frame[..6]].concat();
        let mut frames = Frames::new(&run);
        assert_eq!(frames.by_ref().count(), 1);
        assert_eq!(frames.rest(), &frame[..6]);
    }

    proptest! {
        #[test]
        fn agrees_with_prost_both_ways(name in "[a-z-]{1,40}", data: Vec<u8>, seconds: u32, ns in 1..NS_PER_SECOND) {
            let stamp = Some(Stamp { clock_id: 7, time_ns: u64::from(seconds) * NS_PER_SECOND + ns });
            let envelope = Envelope { name: &name, data: &data, stamp, sample_interval: 3 };
            let frame = envelope.to_frame();
            let theirs = ProfilerPluginData::decode(Frames::new(&frame).next().unwrap()).unwrap();
            prop_assert_eq!((&theirs.name, &theirs.data[..], theirs.tv_nsec), (&name, &data[..], ns));
            let encoded = theirs.encode_to_vec();
            prop_assert_eq!(Envelope::parse(&encoded), Some(envelope));
        }
    }
}
