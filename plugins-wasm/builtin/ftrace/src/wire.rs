//! Writes protobuf into a buffer that has room already.
//!
//! In wasm a copy of variable length is a call out of the guest. So this writes whole words, past the end of what it
//! means to write, and the next field overwrites the excess.

use hiprofiler_proc::text::disarm;
use hiprofiler_sdk::ftrace::format::until_nul;

/// The most that a key and a number or a length take, with the excess after them.
pub const FIELD_ROOM: usize = 16;
/// The most that one byte of input becomes: a negative number of two bytes takes ten.
pub const MOST_GROWTH: usize = 5;

const ONES: u64 = u64::MAX / 0xff;
const HIGH_BITS: u64 = ONES << 7;

/// The encoded number and wire type of a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key {
    bytes: u32,
    length: u8,
}

impl Key {
    pub const fn number(field: u16) -> Self {
        Self::new((field as u32) << 3)
    }

    /// For text, bytes, messages and packed numbers.
    pub const fn nested(field: u16) -> Self {
        Self::new((field as u32) << 3 | 2)
    }

    const fn new(key: u32) -> Self {
        let groups = key & 0x7f | (key >> 7 & 0x7f) << 8 | (key >> 14) << 16;
        match key {
            ..0x80 => Self { bytes: groups, length: 1 },
            0x80..0x4000 => Self { bytes: groups | 0x80, length: 2 },
            _ => Self { bytes: groups | 0x8080, length: 3 },
        }
    }
}

/// Encoded fields that grow at their end.
#[derive(Debug, Default)]
pub struct Buffer {
    /// All initialised, so that a writer can have a slice of it.
    bytes: Vec<u8>,
    used: usize,
}

impl Buffer {
    /// Appends at most `room` bytes.
    #[inline(always)]
    pub fn append(&mut self, room: usize, write: impl FnOnce(&mut Writer)) {
        if self.bytes.len() - self.used < room {
            self.grow(room);
        }
        let mut writer = Writer { bytes: &mut self.bytes, at: self.used };
        write(&mut writer);
        self.used = writer.at;
    }

    /// Appends a message of under 128 bytes, with keys of one byte: a number, and then the first `length` bytes of
    /// fields that are encoded already. It checks for room once, where a [`Writer`] would at each step.
    #[inline(always)]
    pub fn append_short<const N: usize>(&mut self, keys: [Key; 2], number: u64, halves: &[[u8; N]; 2], length: u8) {
        const ROOM: usize = 128;
        const { assert!(3 + 15 + 2 * N <= ROOM) };
        if self.bytes.len() - self.used < ROOM {
            self.grow(ROOM);
        }
        let window: &mut [u8; ROOM] = self.bytes[self.used..].first_chunk_mut().expect("room was made");
        let at = 3 + (put_varint(&mut window[3..], number) & 15);
        let end = at + usize::from(length);
        window[..3].copy_from_slice(&[keys[0].bytes as u8, (end - 2) as u8, keys[1].bytes as u8]);
        window[at..][..N].copy_from_slice(&halves[0]);
        if usize::from(length) > N {
            window[at + N..][..N].copy_from_slice(&halves[1]);
        }
        self.used += end;
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.used]
    }

    /// The last `length` bytes, and the spare room after them.
    #[inline(always)]
    pub fn padded_end(&self, length: usize) -> &[u8] {
        &self.bytes[self.used - length..]
    }

    /// Makes all but the first [`FIELD_ROOM`] bytes, which were kept free for this, into one nested field. Returns
    /// where that begins.
    pub fn wrap(&mut self, key: Key) -> usize {
        let mut head = Writer { bytes: &mut [0; FIELD_ROOM], at: 0 };
        // A key and a length are the same bytes as a key and a number.
        head.number_or_zero(key, (self.used - FIELD_ROOM) as u64);
        self.bytes[FIELD_ROOM - head.at..FIELD_ROOM].copy_from_slice(&head.bytes[..head.at]);
        FIELD_ROOM - head.at
    }

    pub fn capacity(&self) -> usize {
        self.bytes.len()
    }

    /// Keeps its memory.
    pub fn clear(&mut self) {
        self.used = 0;
    }

    #[cold]
    fn grow(&mut self, room: usize) {
        self.bytes.resize((self.used + room).next_power_of_two(), 0);
    }
}

/// Where the contents of an unfinished nested field begin.
#[must_use]
pub struct Opened(usize);

/// Its methods are inlined, and call nothing that borrows it, so that it stays in registers.
pub struct Writer<'a> {
    bytes: &'a mut [u8],
    at: usize,
}

impl Writer<'_> {
    /// Leaves out a zero, as proto3 does.
    #[inline(always)]
    pub fn number(&mut self, key: Key, value: u64) {
        if value != 0 {
            self.number_or_zero(key, value);
        }
    }

    #[inline(always)]
    pub fn number_or_zero(&mut self, key: Key, value: u64) {
        let window: &mut [u8; FIELD_ROOM] = self.window();
        let key_length = usize::from(key.length & 3);
        window[..4].copy_from_slice(&key.bytes.to_le_bytes());
        self.at += key_length + put_varint(&mut window[key_length..], value);
    }

    /// One of packed numbers.
    #[inline(always)]
    pub fn varint(&mut self, value: u64) {
        self.at += put_varint(self.window::<FIELD_ROOM>(), value);
    }

    #[inline(always)]
    pub fn open(&mut self, key: Key) -> Opened {
        *self.window() = key.bytes.to_le_bytes();
        // One byte is kept for the length, which is nearly always enough.
        self.at += usize::from(key.length) + 1;
        Opened(self.at)
    }

    #[inline(always)]
    pub fn close(&mut self, Opened(start): Opened) {
        match self.at - start {
            length @ ..0x80 => self.bytes[start - 1] = length as u8,
            length => self.at += widen_length(&mut self.bytes[start - 1..], length),
        }
    }

    /// Appends the first `length` bytes of two halves, which are encoded already. The second is seldom needed.
    #[inline(always)]
    pub fn halves<const N: usize>(&mut self, halves: &[[u8; N]; 2], length: usize) {
        self.prepared(&halves[0], length.min(N));
        if length > N {
            self.prepared(&halves[1], length - N);
        }
    }

    /// How much the buffer holds.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.at
    }

    /// Appends the first `length` of `bytes`, which are encoded already.
    #[inline(always)]
    pub fn prepared<const N: usize>(&mut self, bytes: &[u8; N], length: usize) {
        *self.window() = *bytes;
        self.at += length;
    }

    /// Appends bytes that are encoded already.
    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes[self.at..][..bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len();
    }

    /// Writes bytes as they are, but for what SmartPerf cannot bear.
    #[inline(always)]
    pub fn bytes(&mut self, key: Key, bytes: &[u8]) {
        let opened = self.open(key);
        self.at += put_bytes(&mut self.bytes[self.at..], bytes);
        self.close(opened);
    }

    /// Writes text as valid UTF-8, without which parsers refuse the whole record.
    #[inline(always)]
    pub fn text(&mut self, key: Key, text: &[u8]) {
        let opened = self.open(key);
        self.at += put_text(&mut self.bytes[self.at..], text);
        self.close(opened);
    }

    /// Writes a thread's name, which most events of a trace have one or two of. Leaves out an empty one.
    #[inline(always)]
    pub fn name(&mut self, key: Key, name: &[u8; 16]) {
        let [low, high] = [0, 8].map(|at| u64::from_le_bytes(*name[at..].first_chunk().expect("half of 16")));
        // The lowest flag is at the first byte that is NUL or is not ASCII.
        let flags = |word: u64| (word.wrapping_sub(ONES) | word) & HIGH_BITS;
        let bits = if flags(low) != 0 { flags(low).trailing_zeros() } else { 64 + flags(high).trailing_zeros() };
        let length = bits as usize / 8;
        if name.get(length).is_some_and(|&byte| byte != 0) {
            self.text(key, until_nul(name));
        } else if length != 0 {
            let window: &mut [u8; 4 + 16] = self.window();
            let key_length = usize::from(key.length & 3);
            window[..4].copy_from_slice(&key.bytes.to_le_bytes());
            window[key_length] = length as u8;
            window[key_length + 1..][..8].copy_from_slice(&low.to_le_bytes());
            window[key_length + 9..][..8].copy_from_slice(&high.to_le_bytes());
            self.at += key_length + 1 + length;
        }
    }

    #[inline(always)]
    fn window<const N: usize>(&mut self) -> &mut [u8; N] {
        self.bytes.get_mut(self.at..).and_then(<[u8]>::first_chunk_mut).expect("room was made for the whole event")
    }
}

/// Returns its length. `to` has at least ten bytes.
#[inline(always)]
fn put_varint(to: &mut [u8], value: u64) -> usize {
    if value < 0x80 {
        to[0] = value as u8;
        return 1;
    }
    // Spreads 56 bits over eight bytes, by halves.
    let mut word = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
    word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    if value >> 56 == 0 {
        let unused_bits = word.leading_zeros() & !7;
        to[..8].copy_from_slice(&(word | HIGH_BITS >> 8 >> unused_bits).to_le_bytes());
        return 8 - unused_bits as usize / 8;
    }
    to[..8].copy_from_slice(&(word | HIGH_BITS).to_le_bytes());
    to[8..10].copy_from_slice(&[(value >> 56) as u8, 1]);
    9 + (value >> 63) as usize
}

/// `field` has one byte for a length, and then that many bytes. Moves those along, and returns by how much.
#[inline(never)]
fn widen_length(field: &mut [u8], length: usize) -> usize {
    let mut encoded = [0; FIELD_ROOM];
    let size = put_varint(&mut encoded, length as u64);
    field.copy_within(1..=length, size);
    field[..size].copy_from_slice(&encoded[..size]);
    size - 1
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
    use proptest::prelude::*;
    use prost::encoding;

    use super::*;

    fn written(room: usize, write: impl FnOnce(&mut Writer)) -> Vec<u8> {
        let mut buffer = Buffer { bytes: vec![0xaa; room], used: 0 };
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
        fn numbers_are_as_prost_writes_them(field in 1..5000u16, bits: u64, shift in 0..64u32) {
            let mut expected = Vec::new();
            encoding::uint64::encode(field.into(), &(bits >> shift), &mut expected);
            prop_assert_eq!(written(FIELD_ROOM, |to| to.number_or_zero(Key::number(field), bits >> shift)), expected);
        }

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
