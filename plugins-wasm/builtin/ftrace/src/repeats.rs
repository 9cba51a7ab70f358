//! Remembers the encoding of recent events. The same threads wake and switch to each other again and again, so many
//! scheduling events differ from an earlier one only in their time.

use hiprofiler_sdk::ftrace::EventType;

/// Fits the events of scheduling and interrupts.
const RECORD_WORDS: usize = 8;
/// Fits a context switch between threads with the longest names.
pub const ENCODED_BYTES: usize = 96;
const SLOT_BITS: u32 = 9;

/// Whether events of this kind repeat. One that holds a counter or an address would only pay for being remembered.
pub fn are_likely(kind: &EventType) -> bool {
    ["sched/sched_switch", "sched/sched_wak", "irq/", "power/cpu_"].iter().any(|start| kind.name.starts_with(start))
}

/// All that an event's encoding depends on, its time apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fingerprint {
    record: [u64; RECORD_WORDS],
    /// The record's length, and the generation of the threads' names.
    context: u64,
}

impl Fingerprint {
    /// `None` for a record that is too long.
    #[inline(always)]
    pub fn of(record: &[u8], generation: u32) -> Option<Self> {
        let last = record.len().checked_sub(8).filter(|_| record.len() <= 8 * RECORD_WORDS)?;
        // A short record repeats its last word, which takes no branch.
        let word = |index: usize| record[last.min(8 * index)..].first_chunk().copied().map_or(0, u64::from_le_bytes);
        let words = [word(0), word(1), word(2), word(3), word(4), word(5), word(6), word(7)];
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
    pub length: usize,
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
            (encoded.bytes[0], encoded.bytes[1], encoded.length) = (bytes[0], bytes[1], length);
        }
    }
}
