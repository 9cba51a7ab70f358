//! Joins pieces into a file: a header, the events, the data, and the features.

use std::collections::BTreeMap;

use prost::Message;

use crate::event::ATTRIBUTES_SIZE;
use crate::symbols::Symbols;
use crate::{PerfDataPiece, PerfEvent, Put, feature};

const HEADER_SIZE: usize = 104;
/// An offset and a size.
const SPAN_SIZE: usize = 16;
const FEATURE_COUNT: u32 = 256;
const MOST_FEATURE_BYTES: usize = 1 << 20;
const MOST_SYMBOL_BYTES: usize = 1 << 30;

/// Why a piece cannot join the file. The assembler is as it was before.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PieceError {
    #[error("a record is not of its stream's type")]
    Malformed,
    #[error("samples came before their events were defined")]
    NoEvents,
    #[error("the events changed during the recording")]
    EventsChanged,
    #[error("an event's attributes are not {ATTRIBUTES_SIZE} bytes")]
    Attributes,
    #[error("a feature's number or size is over the limit")]
    Feature,
    #[error("the symbols are over the limit of 1 GiB")]
    TooManySymbols,
}

/// Holds all but the data, which the caller stores as it comes.
///
/// The file is [`head`](Self::head), then all that [`add`](Self::add) has returned, then [`tail`](Self::tail). The
/// head keeps its size once there are events, so it can be rewritten in place.
#[derive(Debug, Default)]
pub struct Assembler {
    events: Vec<PerfEvent>,
    features: BTreeMap<u32, Vec<u8>>,
    symbols: Symbols,
    data_size: u64,
}

impl Assembler {
    /// Takes an encoded [`PerfDataPiece`], and returns what it adds to the data.
    pub fn add(&mut self, piece: &[u8]) -> Result<Vec<u8>, PieceError> {
        self.join(PerfDataPiece::decode(piece).map_err(|_| PieceError::Malformed)?)
    }

    /// The same, for one that is not encoded.
    pub fn join(
        &mut self,
        PerfDataPiece { events, features, records, files }: PerfDataPiece,
    ) -> Result<Vec<u8>, PieceError> {
        if events.is_empty() && self.events.is_empty() {
            return Err(PieceError::NoEvents);
        } else if !events.is_empty() && !self.events.is_empty() && events != self.events {
            return Err(PieceError::EventsChanged);
        } else if events.iter().any(|event| event.attributes.len() != ATTRIBUTES_SIZE) {
            return Err(PieceError::Attributes);
        } else if features.iter().any(|it| it.number >= FEATURE_COUNT || it.content.len() > MOST_FEATURE_BYTES) {
            return Err(PieceError::Feature);
        } else if self.symbols.bytes > MOST_SYMBOL_BYTES {
            return Err(PieceError::TooManySymbols);
        }
        if self.events.is_empty() {
            self.events = events;
        }
        self.features.extend(features.into_iter().map(|feature| (feature.number, feature.content)));
        files.into_iter().for_each(|file| self.symbols.add(file));
        self.data_size += records.len() as u64;
        Ok(records)
    }

    /// Whether no piece has been added.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Where the data begins.
    pub fn data_offset(&self) -> u64 {
        (self.attributes_offset() + self.events.len() * (ATTRIBUTES_SIZE + SPAN_SIZE)) as u64
    }

    /// Where the data ends.
    pub fn tail_offset(&self) -> u64 {
        self.data_offset() + self.data_size
    }

    /// What precedes the data.
    pub fn head(&self) -> Vec<u8> {
        let entry_size = (ATTRIBUTES_SIZE + SPAN_SIZE) as u64;
        let attributes = [self.attributes_offset() as u64, self.events.len() as u64 * entry_size];
        let spans = [[HEADER_SIZE as u64, entry_size], attributes, [self.data_offset(), self.data_size], [0, 0]];
        let mut head = b"PERFILE2".to_vec();
        spans.as_flattened().iter().for_each(|&value| head.put_u64(value));
        let mut present = [0u8; FEATURE_COUNT as usize / 8];
        self.all_features().keys().for_each(|number| present[*number as usize / 8] |= 1 << (number % 8));
        head.extend_from_slice(&present);

        self.events.iter().flat_map(|event| &event.ids).for_each(|&id| head.put_u64(id));
        let mut ids_offset = HEADER_SIZE as u64;
        for event in &self.events {
            let ids_size = 8 * event.ids.len() as u64;
            head.extend_from_slice(&event.attributes);
            head.put_u64(ids_offset);
            head.put_u64(ids_size);
            ids_offset += ids_size;
        }
        head
    }

    /// What follows the data.
    pub fn tail(&self) -> Vec<u8> {
        let features = self.all_features();
        let mut tail = Vec::new();
        let mut offset = self.tail_offset() + (features.len() * SPAN_SIZE) as u64;
        for content in features.values() {
            tail.put_u64(offset);
            tail.put_u64(content.len() as u64);
            offset += content.len() as u64;
        }
        tail.extend(features.into_values().flatten());
        tail
    }

    fn attributes_offset(&self) -> usize {
        HEADER_SIZE + self.events.iter().map(|event| 8 * event.ids.len()).sum::<usize>()
    }

    fn all_features(&self) -> BTreeMap<u32, Vec<u8>> {
        let mut descriptions = Vec::new();
        descriptions.put_u32(self.events.len() as u32);
        descriptions.put_u32(ATTRIBUTES_SIZE as u32);
        for event in &self.events {
            descriptions.extend_from_slice(&event.attributes);
            descriptions.put_u32(event.ids.len() as u32);
            descriptions.put_text(&event.name);
            event.ids.iter().for_each(|&id| descriptions.put_u64(id));
        }
        let mut features = self.features.clone();
        features.insert(feature::EVENT_DESCRIPTIONS, descriptions);
        features.insert(feature::SYMBOLS, self.symbols.tables());
        features.insert(feature::SOURCES, self.symbols.sources());
        features.retain(|_, content| !content.is_empty());
        features
    }
}

/// The whole file that these encoded pieces make.
pub fn assemble<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<u8>, PieceError> {
    let (mut assembler, mut data) = (Assembler::default(), Vec::new());
    for piece in pieces {
        data.append(&mut assembler.add(piece)?);
    }
    if assembler.is_empty() {
        Err(PieceError::NoEvents)
    } else {
        Ok([assembler.head(), data, assembler.tail()].concat())
    }
}
