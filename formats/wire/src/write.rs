//! Appends fields to a buffer.

/// The most that a key and a number or a length take, with the excess after them.
pub const FIELD_ROOM: usize = 16;
/// The most that [`Buffer::append_small`] appends. No length in so few bytes needs a second byte.
pub const SMALL_BYTES: usize = 128;
/// A small writer takes its position modulo 256, so the compiler sees that it cannot leave this many bytes.
const SMALL_ROOM: usize = 256 + 64;
const HIGH_BITS: u64 = 0x8080_8080_8080_8080;

/// The encoded number and wire type of a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key {
    bytes: u32,
    length: u8,
}

impl Key {
    /// For a varint: an integer that is not fixed or zigzag, a bool or an enum.
    #[inline(always)]
    pub const fn number(field: u16) -> Self {
        Self::new((field as u32) << 3)
    }

    /// For text, bytes, messages and packed numbers.
    #[inline(always)]
    pub const fn nested(field: u16) -> Self {
        Self::new((field as u32) << 3 | 2)
    }

    #[inline(always)]
    const fn new(key: u32) -> Self {
        let groups = key & 0x7f | (key >> 7 & 0x7f) << 8 | (key >> 14) << 16;
        match key {
            ..0x80 => Self { bytes: groups, length: 1 },
            0x80..0x4000 => Self { bytes: groups | 0x80, length: 2 },
            _ => Self { bytes: groups | 0x8080, length: 3 },
        }
    }
}

/// A number that is encoded once, with its key, and then written often by [`Writer::put`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Field {
    bytes: [u8; 8],
    length: u8,
}

impl Field {
    /// A zero is written too.
    pub fn new(key: Key, value: u32) -> Self {
        let mut to = Writer::<false> { bytes: &mut [0; FIELD_ROOM], at: 0 };
        to.number_or_zero(key, value.into());
        Self { bytes: *to.bytes.first_chunk().expect("half of the room"), length: to.at as u8 }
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
    /// Appends what `write` does, which panics if it needs more than `room`: [`FIELD_ROOM`] a field, and their contents.
    #[inline(always)]
    pub fn append(&mut self, room: usize, write: impl FnOnce(&mut Writer)) {
        if self.bytes.len() - self.used < room {
            self.grow(room);
        }
        let mut writer = Writer { bytes: &mut self.bytes, at: self.used };
        write(&mut writer);
        self.used = writer.at;
    }

    /// Appends at most [`SMALL_BYTES`], and panics after more. It checks for room once, and not at each field.
    #[inline(always)]
    pub fn append_small(&mut self, write: impl FnOnce(&mut Writer<true>)) {
        if self.bytes.len() - self.used < SMALL_ROOM {
            self.grow(SMALL_ROOM);
        }
        let mut writer = Writer { bytes: &mut self.bytes[self.used..][..SMALL_ROOM], at: 0 };
        write(&mut writer);
        assert!(writer.at <= SMALL_BYTES, "too much for append_small");
        self.used += writer.at;
    }

    /// Appends one of packed numbers. Up to 14 bits, that takes no branch on its size.
    #[inline(always)]
    pub fn varint(&mut self, value: u64) {
        match self.bytes.get_mut(self.used..self.used + 2) {
            Some(to) if value < 1 << 14 => {
                let is_long = u64::from(value >= 0x80);
                to.copy_from_slice(&((value & 0x7f | is_long << 7 | (value & 0x3f80) << 1) as u16).to_le_bytes());
                self.used += 1 + is_long as usize;
            }
            _ => self.any_varint(value),
        }
    }

    #[cold]
    #[inline(never)]
    fn any_varint(&mut self, value: u64) {
        self.append(FIELD_ROOM, |to| to.varint(value));
    }

    /// Appends bytes that are encoded already.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.append(bytes.len(), |to| to.raw(bytes));
    }

    /// All that was appended.
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.used]
    }

    /// Makes all but the first [`FIELD_ROOM`] bytes, which were kept free for this, into one nested field. Returns
    /// where that begins.
    pub fn wrap(&mut self, key: Key) -> usize {
        let mut head = Writer::<false> { bytes: &mut [0; FIELD_ROOM], at: 0 };
        // A key and a length are the same bytes as a key and a number.
        head.number_or_zero(key, (self.used - FIELD_ROOM) as u64);
        self.bytes[FIELD_ROOM - head.at..FIELD_ROOM].copy_from_slice(&head.bytes[..head.at]);
        FIELD_ROOM - head.at
    }

    /// The bytes of memory that it holds.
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

/// Appends fields to a [`Buffer`]. Its methods are inlined, and call nothing that borrows it, so that it stays in registers.
pub struct Writer<'a, const IS_SMALL: bool = false> {
    bytes: &'a mut [u8],
    at: usize,
}

impl<const IS_SMALL: bool> Writer<'_, IS_SMALL> {
    /// Leaves out a zero, as proto3 does.
    #[inline(always)]
    pub fn number(&mut self, key: Key, value: u64) {
        if value != 0 {
            self.number_or_zero(key, value);
        }
    }

    /// As [`number`](Self::number), and quicker for values that vary and are seldom over 14 bits.
    #[inline(always)]
    pub fn small_number(&mut self, key: Key, value: u64) {
        if value >> 14 != 0 {
            return self.number_or_zero(key, value);
        }
        let is_long = u64::from(value >= 0x80);
        let digits = value & 0x7f | is_long << 7 | (value & 0x3f80) << 1;
        let length = if value == 0 { 0 } else { usize::from(key.length) + 1 + is_long as usize };
        self.prepared(&(u64::from(key.bytes) | digits << (8 * key.length)).to_le_bytes(), length);
    }

    /// Appends a field that is encoded already.
    #[inline(always)]
    pub fn put(&mut self, field: Field) {
        self.prepared(&field.bytes, field.length.into());
    }

    /// Writes a zero too.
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

    /// Begins a message, or packed numbers.
    #[inline(always)]
    pub fn open(&mut self, key: Key) -> Opened {
        *self.window() = key.bytes.to_le_bytes();
        // One byte is kept for the length, which is nearly always enough.
        self.at += usize::from(key.length) + 1;
        Opened(self.at)
    }

    /// Ends what [`open`](Self::open) began.
    #[inline(always)]
    pub fn close(&mut self, Opened(start): Opened) {
        match self.at - start {
            length if IS_SMALL => self.bytes[(start - 1) % 256] = length as u8,
            length @ ..0x80 => self.bytes[start - 1] = length as u8,
            length => self.at += widen_length(&mut self.bytes[start - 1..], length),
        }
    }

    /// Grows by each byte that is written.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.at
    }

    /// Appends the first `length` of `bytes`, which are encoded already. A small writer takes at most 64 at a time.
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

    /// Writes bytes, or text, which parsers want to be UTF-8.
    #[inline(always)]
    pub fn bytes(&mut self, key: Key, bytes: &[u8]) {
        let opened = self.open(key);
        self.raw(bytes);
        self.close(opened);
    }

    #[inline(always)]
    fn window<const N: usize>(&mut self) -> &mut [u8; N] {
        let at = if IS_SMALL { self.at % 256 } else { self.at };
        self.bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut).expect("too little room was asked for")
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

#[cfg(test)]
mod tests {
    use prost::encoding;

    use super::*;

    fn write_numbers<const IS_SMALL: bool>(to: &mut Writer<IS_SMALL>, field: u16, value: u64) {
        let message = to.open(Key::nested(field));
        to.number(Key::number(field), value);
        to.small_number(Key::number(field), value);
        to.put(Field::new(Key::number(field), value as u32));
        to.close(message);
    }

    #[test]
    fn numbers_and_keys_of_every_length_are_as_prost_writes_them() {
        let values = (0..64).flat_map(|bits| [1 << bits, (u64::MAX - 1) >> bits, 0x9e37_79b9_7f4a_7c15 >> bits, 0]);
        for (value, field) in values.flat_map(|value| [1, 15, 16, 2047, 2048, u16::MAX].map(|field| (value, field))) {
            let (mut buffer, mut inner, mut expected) = (Buffer::default(), Vec::new(), Vec::new());
            buffer.append(4 * FIELD_ROOM, |to| write_numbers(to, field, value));
            buffer.append_small(|to| write_numbers(to, field, value));
            (0..if value == 0 { 0 } else { 2 })
                .for_each(|_| encoding::uint64::encode(field.into(), &value, &mut inner));
            encoding::uint32::encode(field.into(), &(value as u32), &mut inner);
            encoding::bytes::encode(field.into(), &inner, &mut expected);
            assert_eq!(buffer.as_slice(), expected.repeat(2), "{value:#x} in {field}");
        }
    }

    #[test]
    fn bytes_of_every_length_are_as_prost_writes_them() {
        for length in (0..300).chain([16383, 16384]) {
            let (bytes, mut expected) = (Vec::from_iter((0..length).map(|at| at as u8)), Vec::new());
            let mut buffer = Buffer { bytes: vec![0xaa; FIELD_ROOM + length], used: 0 };
            buffer.append(FIELD_ROOM + length, |to| to.bytes(Key::nested(99), &bytes));
            encoding::bytes::encode(99, &bytes, &mut expected);
            assert_eq!(buffer.as_slice(), expected);
        }
    }

    #[test]
    #[should_panic = "too much for append_small"]
    fn a_small_writer_refuses_to_write_more() {
        Buffer::default().append_small(|to| (0..30).for_each(|_| to.number(Key::number(1), u64::MAX)));
    }
}
