//! The texts of a file. Each is a 32-bit length and UTF-8, within a chunk. Its word is the chunk's number and its place.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::block::array_at;
use crate::sink::Sink;
use crate::table_writer::TableWriter;
use crate::word::Word;

const PLACE_BITS: u32 = 20;
const LENGTH_SIZE: usize = 4;
/// The memory that each of the two maps may take. A map that is full starts afresh, so a text may be stored again.
const MAP_BUDGET: usize = 32 << 20;
const MAP_ENTRY_COST: usize = 80;

#[derive(Debug, Default)]
pub struct Strings {
    /// Where each finished chunk is.
    chunks: Vec<u64>,
    chunk: Vec<u8>,
    words: FxHashMap<Box<[u8]>, Word>,
    /// The same for texts of up to 16 bytes, such as the names of threads, which are most of what is asked for.
    short_words: FxHashMap<ShortKey, Word>,
    words_cost: usize,
    texts: FxHashMap<Word, Rc<str>>,
    texts_cost: usize,
    /// Lists every text by its word.
    pub dictionary: Option<TableWriter>,
}

impl Strings {
    #[inline]
    pub fn word_of(&mut self, bytes: &[u8], sink: &Sink) -> Word {
        let known = match short_key(bytes) {
            Some(key) => self.short_words.get(&key),
            None => self.words.get(bytes),
        };
        known.copied().unwrap_or_else(|| self.add(bytes, sink))
    }

    fn add(&mut self, bytes: &[u8], sink: &Sink) -> Word {
        if self.chunk.len() >> PLACE_BITS > 0 {
            self.end_chunk(sink);
        }
        let word = (self.chunks.len() << PLACE_BITS | self.chunk.len()) as Word;
        let text = String::from_utf8_lossy(bytes);
        self.chunk.extend_from_slice(&(text.len() as u32).to_le_bytes());
        self.chunk.extend_from_slice(text.as_bytes());
        if is_over_budget(&mut self.words_cost, bytes.len()) {
            self.words.clear();
            self.short_words.retain(|_, word| *word == 0);
        }
        match short_key(bytes) {
            Some(key) => self.short_words.insert(key, word),
            None => self.words.insert(bytes.into(), word),
        };
        if let Some(dictionary) = &mut self.dictionary {
            dictionary.push(&[word, word]);
        }
        word
    }

    pub fn text_of(&mut self, word: Word, sink: &Sink) -> Rc<str> {
        if let Some(text) = self.texts.get(&word) {
            return text.clone();
        }
        let (chunk, place) = split(word);
        let text: Rc<str> = match self.chunks.get(chunk) {
            None => text_at(&self.chunk, place).into(),
            Some(offset) => {
                let mut length = [0; LENGTH_SIZE];
                sink.read(offset + place as u64, &mut length);
                let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
                sink.read(offset + (place + LENGTH_SIZE) as u64, &mut bytes);
                String::from_utf8_lossy(&bytes).into()
            }
        };
        if is_over_budget(&mut self.texts_cost, text.len()) {
            self.texts.clear();
        }
        self.texts.insert(word, text.clone());
        text
    }

    /// Writes what is left, and returns where the chunks are.
    pub fn finish(&mut self, sink: &Sink) -> Vec<u64> {
        self.dictionary = None;
        self.end_chunk(sink);
        self.chunks.clone()
    }

    fn end_chunk(&mut self, sink: &Sink) {
        self.chunks.push(sink.append(&self.chunk));
        self.chunk.clear();
    }
}

/// The length, and the first and the last bytes, which between them cover the text.
#[derive(Debug, PartialEq, Eq)]
struct ShortKey(u8, u64, u64);

impl Hash for ShortKey {
    /// Names such as `worker-12` differ only in high bits, which the map's own multiplication does not spread.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let product = u128::from(self.1 ^ 0x9e37_79b9_7f4a_7c15) * u128::from(self.2 ^ 0xc2b2_ae3d_27d4_eb4f);
        hasher.write_u64(product as u64 ^ (product >> 64) as u64);
    }
}

#[inline]
fn short_key(bytes: &[u8]) -> Option<ShortKey> {
    let (first, last) = match bytes.len() {
        ..4 => (bytes.iter().fold(0, |key, &byte| key << 8 | u64::from(byte)), 0),
        4..8 => (u32::from_le_bytes(*bytes.first_chunk()?).into(), u32::from_le_bytes(*bytes.last_chunk()?).into()),
        8..=16 => (u64::from_le_bytes(*bytes.first_chunk()?), u64::from_le_bytes(*bytes.last_chunk()?)),
        _ => return None,
    };
    Some(ShortKey(bytes.len() as u8, first, last))
}

fn is_over_budget(cost: &mut usize, added: usize) -> bool {
    *cost += added + MAP_ENTRY_COST;
    let is_over = *cost > MAP_BUDGET;
    if is_over {
        *cost = 0;
    }
    is_over
}

/// A word's chunk, and its place in it.
pub fn split(word: Word) -> (usize, usize) {
    (word as usize >> PLACE_BITS, word as usize & ((1 << PLACE_BITS) - 1))
}

pub fn text_at(bytes: &[u8], at: usize) -> &str {
    let length = u32::from_le_bytes(array_at(bytes, at)) as usize;
    str::from_utf8(&bytes[at + LENGTH_SIZE..][..length]).expect("texts are made valid when they are written")
}
