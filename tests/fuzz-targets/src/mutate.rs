//! Changes an input in ways that suit its form, so that most of it still parses and the change reaches deep code.

use prost::encoding::{decode_varint, encode_varint};

const LENGTH_DELIMITED: u64 = 2;
const ODD_TEXTS: [&str; 16] =
    ["", "\0", "\n", "\r", " ", "\x1b[2J", "\u{202e}", "渲", "|", "\"", "\\", "-", "..", "*", "[", "{"];

/// The same `seed` gives the same changes.
pub fn mutate(input: &[u8], seed: u64) -> Vec<u8> {
    let mut random = Random(seed);
    (0..=random.below(3)).fold(input.to_vec(), |input, _| random.change(&input, 0))
}

/// SplitMix64.
struct Random(u64);

/// A field of a protobuf message: its key, and its bytes after any length.
type Field = (u64, Vec<u8>);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit.max(1)
    }

    /// Small, or beside a power of two at which a type ends.
    fn number(&mut self) -> u64 {
        let bits = [0, 0, 3, 7, 8, 16, 31, 32, 62, 63, 64][self.below(11)];
        1u64.unbounded_shl(bits).wrapping_add(self.below(4) as u64).wrapping_sub(2)
    }

    fn change(&mut self, input: &[u8], depth: usize) -> Vec<u8> {
        match (fields_of(input).filter(|_| depth < 16), str::from_utf8(input)) {
            (Some(fields), _) if self.below(16) > 0 => self.change_message(fields, depth),
            (_, Ok(text)) if self.below(16) > 0 && !text.contains('\0') => self.change_text(text).into_bytes(),
            _ => self.change_bytes(input.to_vec()),
        }
    }

    /// Removes, repeats or moves one of them.
    fn rearrange<T: Clone>(&mut self, parts: &mut Vec<T>) {
        let (from, to) = (self.below(parts.len()), self.below(parts.len()));
        match self.below(3) {
            _ if parts.is_empty() => {}
            0 => _ = parts.remove(from),
            1 => parts.insert(to, parts[from].clone()),
            _ => parts.swap(from, to),
        }
    }

    fn change_message(&mut self, mut fields: Vec<Field>, depth: usize) -> Vec<u8> {
        let chosen = self.below(fields.len());
        let (key, value) = &mut fields[chosen];
        match (self.below(12), *key & 7) {
            (0, _) => self.rearrange(&mut fields),
            (1, kind) => *key = (1 + self.below(20) as u64) << 3 | kind,
            (_, LENGTH_DELIMITED) => *value = self.change(value, depth + 1),
            (_, 0) => *value = varint(self.number()),
            _ => *value = self.number().to_le_bytes()[..value.len()].to_vec(),
        }
        let encode = |(key, value): &Field| {
            let length = if key & 7 == LENGTH_DELIMITED { varint(value.len() as u64) } else { Vec::new() };
            [varint(*key), length, value.clone()].concat()
        };
        fields.iter().flat_map(encode).collect()
    }

    fn change_text(&mut self, text: &str) -> String {
        if self.below(4) == 0 {
            let mut lines: Vec<_> = text.split_inclusive('\n').collect();
            self.rearrange(&mut lines);
            return lines.concat();
        }
        let letters: Vec<char> = text.chars().collect();
        let is_one_word = |a: &char, b: &char| a.is_alphanumeric() && b.is_alphanumeric();
        let mut words: Vec<String> = letters.chunk_by(is_one_word).map(String::from_iter).collect();
        let numbers: Vec<_> = (0..words.len()).filter(|&at| words[at].parse::<u64>().is_ok()).collect();
        match (self.below(4), numbers.get(self.below(numbers.len()))) {
            (0, Some(&at)) => words[at] = self.number().to_string(),
            (1, Some(&at)) => words[at] = self.number().cast_signed().to_string(),
            (2, _) => self.rearrange(&mut words),
            _ => words.insert(self.below(words.len() + 1), ODD_TEXTS[self.below(ODD_TEXTS.len())].into()),
        }
        words.concat()
    }

    fn change_bytes(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let width = 1 << self.below(4);
        let at = self.below(bytes.len()) / width * width;
        match self.below(10) {
            0 => bytes.truncate(at),
            1 | 2 => {
                let mut pieces: Vec<_> = bytes.chunks(width << self.below(4)).collect();
                self.rearrange(&mut pieces);
                return pieces.concat();
            }
            _ => bytes[at..].iter_mut().zip(&self.number().to_le_bytes()[..width]).for_each(|(to, from)| *to = *from),
        }
        bytes
    }
}

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number, &mut bytes);
    bytes
}

/// `None` unless the bytes are a protobuf message with at least one field.
fn fields_of(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| *key >= 8)?;
        let length = match key & 7 {
            0 => bytes.iter().position(|byte| *byte < 0x80)? + 1,
            1 => 8,
            LENGTH_DELIMITED => decode_varint(&mut bytes).ok()? as usize,
            5 => 4,
            _ => return None,
        };
        fields.push((key, bytes.split_off(..length)?.to_vec()));
    }
    (!fields.is_empty()).then_some(fields)
}
