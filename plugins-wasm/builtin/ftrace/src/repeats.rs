//! Remembers the encoding of recent events. The same threads wake and switch to each other again and again, so many
//! scheduling events differ from an earlier one only in their time.

use hiprofiler_sdk::ftrace::EventType;

/// Fits the events of scheduling.
const RECORD_WORDS: usize = 8;
/// Fits a context switch between threads with the longest names.
pub const ENCODED_BYTES: usize = 96;
const SLOT_BITS: u32 = 9;

/// Whether events of this kind repeat. One that holds a counter or an address would only pay for being remembered.
pub fn are_likely(kind: &EventType) -> bool {
    ["sched/sched_switch", "sched/sched_wak"].iter().any(|start| kind.name.starts_with(start))
}

/// All that an event's encoding depends on, its time apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fingerprint {
    record: [u64; RECORD_WORDS],
    /// The record's length, and the generation of the threads' names.
    context: u64,
}

impl Fingerprint {
    /// `None` for a record that is too long, or so short that it is as quickly encoded.
    #[inline(always)]
    pub fn of(record: &[u8], generation: u32) -> Option<Self> {
        if record.len() > 8 * RECORD_WORDS {
            return None;
        }
        // The halves of a short record overlap, which takes no branch.
        let (first, last) = (record.first_chunk::<32>()?, record.last_chunk::<32>()?);
        let word = |half: &[u8; 32], index: usize| u64::from_le_bytes(half.as_chunks().0[index]);
        let words = [
            word(first, 0),
            word(first, 1),
            word(first, 2),
            word(first, 3),
            word(last, 0),
            word(last, 1),
            word(last, 2),
            word(last, 3),
        ];
        Some(Self { record: words, context: u64::from(generation) << 32 | record.len() as u64 })
    }

    /// The words that hold the event's id, its threads' ids and its state.
    #[inline(always)]
    fn slot(&self) -> usize {
        let [common, _, _, first, second, _, _, last] = self.record;
        let mixed = common ^ first.rotate_left(13) ^ second.rotate_left(27) ^ last.rotate_left(45);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
    }

    /// In wasm, `==` on an array is a call to a loop over bytes.
    #[inline(always)]
    fn equals(&self, other: &Self) -> bool {
        let differing = |bits, index: usize| bits | self.record[index] ^ other.record[index];
        (0..RECORD_WORDS).fold(self.context ^ other.context, differing) == 0
    }
}

/// The fields of an `FtraceEvent` after its timestamp.
#[derive(Debug, Clone, Copy)]
pub struct Encoded {
    pub bytes: [[u8; ENCODED_BYTES / 2]; 2],
    pub length: u8,
}

#[derive(Debug)]
pub struct Repeats(Box<[(Fingerprint, Encoded); 1 << SLOT_BITS]>);

impl Default for Repeats {
    /// No record has the length zero, so none matches an empty slot.
    fn default() -> Self {
        let empty = (Fingerprint::default(), Encoded { bytes: [[0; ENCODED_BYTES / 2]; 2], length: 0 });
        Self(vec![empty; 1 << SLOT_BITS].try_into().expect("the lengths are the same"))
    }
}

impl Repeats {
    #[inline(always)]
    pub fn find(&self, fingerprint: &Fingerprint) -> Option<&Encoded> {
        let (known, encoded) = &self.0[fingerprint.slot()];
        known.equals(fingerprint).then_some(encoded)
    }

    /// `padded` begins with the `length` bytes to remember.
    #[inline(always)]
    pub fn remember(&mut self, fingerprint: &Fingerprint, padded: &[u8], length: usize) {
        if let (Some(bytes), ..=ENCODED_BYTES) = (padded.as_chunks().0.first_chunk::<2>(), length) {
            let (known, encoded) = &mut self.0[fingerprint.slot()];
            (known.record, known.context) = (fingerprint.record, fingerprint.context);
            (encoded.bytes[0], encoded.bytes[1], encoded.length) = (bytes[0], bytes[1], length as u8);
        }
    }
}
