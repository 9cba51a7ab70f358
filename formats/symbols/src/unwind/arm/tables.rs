//! `.ARM.exidx` and `.ARM.extab`, as Arm's exception handling ABI defines them. They hold only at a function's calls.

use super::effect::{Effect, SP, grow, pop};
use super::frame::Frame;
use crate::binary::data::Reader;
use crate::unwind::call_frames::Row;

const ENTRY_BYTES: u64 = 8;
const CANNOT_UNWIND: u32 = 1;
const IS_COMPACT: u32 = 1 << 31;

/// Both sections, with their addresses.
pub(super) struct Tables(pub (u64, Reader), pub Option<(u64, Reader)>);

impl Tables {
    fn word(&self, address: u64) -> Option<u32> {
        let word = |section| Some(u32::from_le_bytes(*super::bytes_at(section, address)?.first_chunk()?));
        word(&self.0).or_else(|| word(self.1.as_ref()?))
    }

    /// An offset of 31 bits from the word that holds it.
    fn pointer(&self, address: u64) -> Option<u64> {
        address.checked_add_signed(((self.word(address)? << 1).cast_signed() >> 1).into())
    }

    pub fn row(&self, address: u64) -> Option<Row> {
        let (first, (mut low, mut high)) = (self.0.0, (0, self.0.1.bytes().len() as u64 / ENTRY_BYTES));
        while low < high {
            let middle = low.midpoint(high);
            let is_before = self.pointer(first.checked_add(middle * ENTRY_BYTES)?)? & !1 <= address;
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        let entry = (first + low.checked_sub(1)? * ENTRY_BYTES).checked_add(4)?;
        let is_inline = self.word(entry).filter(|&word| word != CANNOT_UNWIND)? & IS_COMPACT != 0;
        let start = if is_inline { entry } else { self.pointer(entry)? };
        // Where the steps begin, the bytes before them, and how many more words they take.
        let (start, skipped, more) = match self.word(start)?.to_be_bytes() {
            [0x80, ..] => (start, 1, 0),
            [0x81 | 0x82, more, ..] => (start, 2, more),
            [0x83..=0xff, ..] => return None,
            _ => (start.checked_add(4)?, 1, self.word(start.checked_add(4)?)?.to_be_bytes()[0]),
        };
        let words = (0..=u64::from(more)).map(|index| self.word(start.checked_add(4 * index)?));
        let words = words.collect::<Option<Vec<_>>>()?;
        follow(words.into_iter().flat_map(u32::to_be_bytes).skip(skipped))
    }
}

fn follow(mut steps: impl Iterator<Item = u8>) -> Option<Row> {
    let mut frame = Frame::new();
    while let Some(step) = steps.next().filter(|&step| step != 0xb0) {
        let (mut next, low) = (|| steps.next().map(u32::from), i32::from(step & 7));
        frame.follow(match step {
            0x00..=0x3f => grow(-4 - 4 * i32::from(step)),
            0x40..=0x7f => grow(4 + 4 * i32::from(step & 0x3f)),
            0x80..=0x8f => pop(Some((u32::from(step) & 15) << 12 | next()? << 4).filter(|&registers| registers != 0)?),
            0x90..=0x9c | 0x9e => Effect::Set(SP, step & 15, 0),
            0xa0..=0xaf => pop(((0x20 << low) - 0x10) | (u32::from(step) & 8) << 11),
            0xb1 => pop(next()?),
            0xb2 => {
                let bytes =
                    Vec::from_iter(std::iter::successors(next(), |last| (*last > 0x7f).then(&mut next)?).take(3));
                grow(-0x204 - 4 * bytes.iter().rfold(0, |number, byte| number << 7 | byte & 0x7f) as i32)
            }
            // The floating-point registers, of which the old form has a word more.
            0xb3 => grow(-12 - 8 * (next()? as i32 & 15)),
            0xb8..=0xbf => grow(-12 - 8 * low),
            0xc8 | 0xc9 => grow(-8 - 8 * (next()? as i32 & 15)),
            0xd0..=0xd7 => grow(-8 - 8 * low),
            _ => return None,
        });
    }
    frame.rule_of_table()
}
