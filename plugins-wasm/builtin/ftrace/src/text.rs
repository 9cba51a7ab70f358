//! Writes what the kernel calls text, which may be any bytes.

use hiprofiler_proc::text::disarm;
use hiprofiler_sdk::ftrace::format::until_nul;
use hiprofiler_sdk::wire::{Key, Writer};

/// The most that one byte of input becomes: a negative number of two bytes takes ten.
pub const MOST_GROWTH: usize = 5;

const ONES: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = ONES << 7;

pub trait WriteText {
    /// Writes bytes as they are, but for what SmartPerf cannot bear.
    fn disarmed(&mut self, key: Key, bytes: &[u8]);

    /// Writes text as valid UTF-8, without which parsers refuse the whole record.
    fn text(&mut self, key: Key, text: &[u8]);

    /// Writes a thread's name, which most events of a trace have one or two of. Leaves out an empty one.
    fn name(&mut self, key: Key, name: &[u8; 16]);
}

impl WriteText for Writer<'_> {
    #[inline(always)]
    fn disarmed(&mut self, key: Key, bytes: &[u8]) {
        self.bytes_with(key, |to| put_bytes(to, bytes));
    }

    #[inline(always)]
    fn text(&mut self, key: Key, text: &[u8]) {
        self.bytes_with(key, |to| put_text(to, text));
    }

    #[inline(always)]
    fn name(&mut self, key: Key, name: &[u8; 16]) {
        let [low, high] = [0, 8].map(|at| u64::from_le_bytes(*name[at..].first_chunk().expect("half of 16")));
        // The lowest flag is at the first byte that is NUL or is not ASCII.
        let flags = |word: u64| (word.wrapping_sub(ONES) | word) & HIGH_BITS;
        let bits = if flags(low) != 0 { flags(low).trailing_zeros() } else { 64 + flags(high).trailing_zeros() };
        let length = bits as usize / 8;
        if name.get(length).is_some_and(|&byte| byte != 0) {
            self.text(key, until_nul(name));
        } else if length != 0 {
            self.short_bytes(key, name, length);
        }
    }
}

/// Appends the first `length` bytes of two halves, which are encoded already. The second is seldom needed.
#[inline(always)]
pub fn put_halves<const N: usize, const IS_SMALL: bool>(to: &mut Writer<IS_SMALL>, halves: &[[u8; N]; 2], length: u8) {
    let length = usize::from(length);
    to.prepared(&halves[0], length.min(N));
    if length > N {
        to.prepared(&halves[1], length - N);
    }
}

#[inline(never)]
fn put_bytes(to: &mut [u8], bytes: &[u8]) -> usize {
    to[..bytes.len()].copy_from_slice(bytes);
    disarm(&mut to[..bytes.len()]);
    bytes.len()
}

#[inline(never)]
fn put_text(to: &mut [u8], text: &[u8]) -> usize {
    if text.is_ascii() {
        return put_bytes(to, text);
    }
    let mut length = 0;
    for chunk in text.utf8_chunks() {
        length += put_bytes(&mut to[length..], chunk.valid().as_bytes());
        if !chunk.invalid().is_empty() {
            length += char::REPLACEMENT_CHARACTER.encode_utf8(&mut to[length..]).len();
        }
    }
    length
}

#[cfg(test)]
mod tests {
    use hiprofiler_sdk::wire::{Buffer, FIELD_ROOM};
    use proptest::prelude::*;
    use prost::encoding;

    use super::*;

    fn written(room: usize, write: impl FnOnce(&mut Writer)) -> Vec<u8> {
        let mut buffer = Buffer::default();
        buffer.append(room, write);
        buffer.as_slice().to_vec()
    }

    fn as_prost_has_text(field: u16, text: &[u8]) -> Vec<u8> {
        let mut expected = Vec::new();
        encoding::string::encode(field.into(), &String::from_utf8_lossy(text).into_owned(), &mut expected);
        expected
    }

    proptest! {
        #[test]
        fn text_of_any_bytes_is_valid(field in 1..5000u16, text in prop::collection::vec(any::<u8>(), 0..300)) {
            let ours = written(FIELD_ROOM + 3 * text.len(), |to| to.text(Key::nested(field), &text));
            prop_assert_eq!(ours, as_prost_has_text(field, &text));
        }

        #[test]
        fn names_end_at_their_nul(name in prop::array::uniform16(prop_oneof![12 => 1..128u8, 1 => Just(0), 1 => any::<u8>()])) {
            let expected = if name[0] == 0 { Vec::new() } else { as_prost_has_text(1, until_nul(&name)) };
            prop_assert_eq!(written(FIELD_ROOM + 48, |to| to.name(Key::nested(1), &name)), expected);
        }
    }

    #[test]
    fn the_text_that_makes_a_file_unreadable_is_never_written() {
        let ours = written(99, |to| to.text(Key::nested(1), b"MarkPositionJSON->\xffa->MarkPositionJSON->"));
        assert_eq!(ours, as_prost_has_text(1, b"MarkPositionJSON-_\xffa->MarkPositionJSON-_"));
    }
}
