//! Keeps kernel addresses from a plugin that was not granted them.
//!
//! Types cannot be trusted to say what is an address, since many events keep one in an `unsigned long`. So values
//! decide. Each address becomes a token, the same one throughout a capture, so that events still pair up by it.
//! Bytes that belong to no field are whatever an earlier event left in the ring, and become zeros.

use std::hash::{BuildHasher, RandomState};

use hiprofiler_ftrace_format::{Common, Content, EventFormat, Field, Integer, PageLayout, Record, until_nul};
use rustc_hash::FxHashMap;

use crate::{PageSpan, pages};

/// No kernel code or data is in the last 8 MiB, where negative numbers such as error codes are.
const SMALL_NEGATIVES: u64 = -(8i64 << 20) as u64;

/// Rewrites the pages of one capture.
#[derive(Debug, Default)]
pub struct Concealer {
    key: RandomState,
    /// Each event's fields, and whether they could hold an address.
    events: FxHashMap<u16, Vec<(Field, bool)>>,
    record: Vec<u8>,
}

impl Concealer {
    /// Of an event that was not added, only the common fields are kept.
    pub fn add_event(&mut self, format: EventFormat) {
        let prints_pointers = format.print_format.contains("%p");
        let is_suspect = |field: &Field| match field.content {
            Content::Integer(number) | Content::TextPointer(number) | Content::Array(number) => {
                matches!(number, Integer { size: 8, signed } if !signed || prints_pointers)
            }
            Content::Text | Content::Bytes => false,
        };
        self.events.insert(format.id, format.fields.iter().map(|field| (field.clone(), is_suspect(field))).collect());
    }

    /// `value` itself, unless it looks like a kernel address.
    pub fn token(&self, value: u64) -> u64 {
        // The upper half of the address space on x86_64 and aarch64, where the top byte may also carry a tag.
        let is_address = (value >> 56 == 0xff || (value >> 48) & 0xf0ff == 0xf0ff) && value < SMALL_NEGATIVES;
        if is_address { self.key.hash_one(value) >> 16 | 1 << 48 } else { value }
    }

    /// Builds the pages anew from the fields of their events. Returns how many could not be read to their end.
    pub fn rewrite(&mut self, layout: PageLayout, spans: &mut [PageSpan], bytes: &mut Vec<u8>) -> u64 {
        pages::rebuild(layout, spans, bytes, |record, page| {
            page.push(record.timestamp_ns, self.conceal(record));
            true
        })
    }

    /// One event, from its fields alone.
    pub fn conceal(&mut self, Record { common, data, .. }: Record) -> &[u8] {
        let mut record = std::mem::take(&mut self.record);
        record.clear();
        record.resize(data.len(), 0);
        record[..Common::SIZE].copy_from_slice(&common.to_bytes());
        for (field, is_suspect) in self.events.get(&common.id).into_iter().flatten() {
            let Some(mut range) = field.location.range(data) else { continue };
            if let Some(word) = field.location.pointer_range() {
                record[word.clone()].copy_from_slice(&data[word]);
            }
            if field.content == Content::Text {
                range.end = range.start + until_nul(&data[range.clone()]).len();
            }
            let copy = &mut record[range.clone()];
            copy.copy_from_slice(&data[range]);
            for number in copy.as_chunks_mut().0.iter_mut().filter(|_| *is_suspect) {
                *number = self.token(u64::from_le_bytes(*number)).to_le_bytes();
            }
        }
        self.record = record;
        &self.record
    }
}

#[cfg(test)]
mod tests {
    use hiprofiler_ftrace_format::{Page, PageBuilder, Value};

    use super::*;

    const ADDRESS: u64 = 0xffff_ffff_8123_4567;

    #[test]
    fn only_addresses_become_tokens() {
        let concealer = Concealer::default();
        for address in [ADDRESS, 0xffff_8880_0000_1000, 0xff11_0001_0000_0000, 0xf3ff_0000_1234_0000] {
            assert_eq!(concealer.token(address) >> 48, 1);
            assert_ne!(concealer.token(address), Concealer::default().token(address));
        }
        for number in [0, 0x7fff_ffff_e000, -100i64 as u64, u64::MAX, 1 << 63] {
            assert_eq!(concealer.token(number), number);
        }
    }

    #[test]
    fn no_byte_of_an_address_survives_in_a_field_a_hole_or_after_a_name() {
        let text = "name: e\nID: 9\nfield:unsigned long ip; offset:8; size:8; signed:0;
            field:char comm[16]; offset:24; size:16; signed:0;
            field:__data_loc u64[] stack; offset:40; size:4; signed:0;
            field:int n; offset:44; size:4; signed:1;";
        let format = EventFormat::parse(text, 8).unwrap();
        let words = [9 | 5 << 32, ADDRESS, ADDRESS, u64::from(b'a'), ADDRESS, 48 | 16 << 16 | 7 << 32, ADDRESS, 3];
        let layout = PageLayout { long_size: 8, page_size: 4096 };
        let mut bytes = PageBuilder::new(layout, 1).push(2, &words.map(u64::to_le_bytes).concat()).finish(true);
        let mut concealer = Concealer::default();
        concealer.add_event(format.clone());
        concealer.rewrite(layout, &mut [PageSpan { cpu: 0, length: bytes.len() as u32 }], &mut bytes);

        assert!(!bytes.windows(4).any(|part| part == (ADDRESS as u32).to_le_bytes()));
        let page = Page::parse(layout, &bytes).unwrap();
        let record = page.records().next().unwrap().unwrap();
        let value = |name: &str| format.field(name).unwrap().value(record.data).unwrap();
        let Value::Array(stack) = value("stack") else { panic!() };
        assert_eq!(stack.collect::<Vec<_>>(), [concealer.token(ADDRESS), 3]);
        assert_eq!(value("ip"), Value::Unsigned(concealer.token(ADDRESS)));
        assert_eq!((value("comm"), value("n")), (Value::Text(b"a"), Value::Signed(7)));
        assert_eq!((page.follows_loss, record.timestamp_ns, record.common.tid), (true, 2, 5));
    }
}
