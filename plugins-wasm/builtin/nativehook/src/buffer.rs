//! The record that is being made. Small fields are stored a word at a time with no checks for room, which is many times
//! as fast as prost in wasm.

const WINDOW_BYTES: usize = 256 + 8;

#[derive(Default)]
pub struct Buffer {
    /// Longer than what is filled, so that nothing is cleared for each event.
    bytes: Vec<u8>,
    filled: usize,
}

impl Buffer {
    pub fn filled(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    pub fn clear(&mut self) {
        self.filled = 0;
    }

    #[inline(always)]
    fn room(&mut self, size: usize) -> &mut [u8] {
        if self.bytes.len() < self.filled + size {
            self.grow(size);
        }
        &mut self.bytes[self.filled..]
    }

    #[cold]
    fn grow(&mut self, size: usize) {
        self.bytes.resize(2 * (self.filled + size), 0);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Appends what `write` does, which is at most 255 bytes.
    #[inline(always)]
    pub fn with_fields(&mut self, write: impl FnOnce(&mut Fields)) {
        let bytes = self.room(WINDOW_BYTES).first_chunk_mut().expect("there is room");
        let mut fields = Fields { bytes, length: 0 };
        write(&mut fields);
        self.filled += usize::from(fields.length);
    }
}

pub struct Fields<'a> {
    bytes: &'a mut [u8; WINDOW_BYTES],
    length: u8,
}

/// One field that is encoded already. Its value has at most 49 bits.
#[derive(Clone, Copy, Default)]
pub struct Field {
    bytes: u64,
    length: u8,
}

impl Field {
    #[inline(always)]
    pub fn new(number: u8, value: u64) -> Self {
        let fourteens = value & 0xfff_ffff | (value & 0xff_ffff_f000_0000) << 4;
        let sevens = fourteens & 0x3fff_0000_3fff | (fourteens & 0xfff_c000_0fff_c000) << 2;
        let digits = sevens & 0x7f_007f_007f_007f | (sevens & 0x3f80_3f80_3f80_3f80) << 1;
        let top = (digits | 1).ilog2() & !7;
        let continued = 0x8080_8080_8080_8080 & ((1 << top) - 1);
        Self { bytes: u64::from(number << 3) | (digits | continued) << 8, length: (top / 8 + 2) as u8 }
    }
}

impl Fields<'_> {
    #[inline(always)]
    pub fn put(&mut self, field: Field) {
        self.bytes[usize::from(self.length)..][..8].copy_from_slice(&field.bytes.to_le_bytes());
        self.length += field.length;
    }

    /// Zero is left out.
    #[inline(always)]
    pub fn number(&mut self, number: u8, value: u64) {
        if value >> 49 != 0 {
            self.put(Field::new(number, value & 0x3ff_ffff_ffff | 1 << 42));
            self.length -= 1;
            let rest = Field::new(0, value >> 42);
            self.put(Field { bytes: rest.bytes >> 8, length: rest.length - 1 });
        } else if value != 0 {
            self.put(Field::new(number, value));
        }
    }

    /// Likewise, and quicker for a value that is seldom over 14 bits.
    #[inline(always)]
    pub fn small_number(&mut self, number: u8, value: u64) {
        if value >> 14 != 0 {
            return self.number(number, value);
        }
        let is_long = u64::from(value >= 0x80);
        let digits = value & 0x7f | is_long << 7 | (value & 0x3f80) << 1;
        let length = if value == 0 { 0 } else { 2 + is_long as u8 };
        self.put(Field { bytes: u64::from(number << 3) | digits << 8, length });
    }

    /// Begins a message of at most 127 bytes, and returns where its length goes.
    #[inline(always)]
    pub fn open(&mut self, number: u8) -> u8 {
        self.put(Field { bytes: u64::from(number << 3 | 2), length: 2 });
        self.length - 1
    }

    #[inline(always)]
    pub fn close(&mut self, opened: u8) {
        self.bytes[usize::from(opened)] = self.length - opened - 1;
    }
}

#[test]
fn numbers_of_every_length_are_encoded_as_prost_does() {
    for value in (0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits, 0x9e37_79b9_7f4a_7c15 >> bits]) {
        let (mut buffer, mut inner, mut expected) = (Buffer::default(), Vec::new(), Vec::new());
        buffer.with_fields(|fields| {
            let message = fields.open(1);
            fields.number(15, value);
            fields.small_number(14, value);
            fields.close(message);
        });
        [15, 14].into_iter().for_each(|number| prost::encoding::uint64::encode(number, &value, &mut inner));
        prost::encoding::bytes::encode(1, &inner, &mut expected);
        assert_eq!(buffer.filled(), expected, "{value:#x}");
    }
}
