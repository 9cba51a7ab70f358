//! Keeps records under the host's limit of 16 MiB.

use hiprofiler_sdk::Output;
use prost::Message;

/// How much of a record one list may fill. The rest is left for its other fields.
pub const MAX_RECORD_BYTES: usize = 8 << 20;

/// A list entry's tag and length.
const FRAMING_BYTES: usize = 6;

/// Cuts `entries` into runs of at most `most_bytes` when encoded. There is always a run, if only an empty one.
pub fn split_by_size<T: Message>(entries: Vec<T>, most_bytes: usize) -> Vec<Vec<T>> {
    let size = |entry: &T| entry.encoded_len() + FRAMING_BYTES;
    if entries.iter().map(size).sum::<usize>() <= most_bytes {
        return vec![entries];
    }
    let (mut runs, mut run, mut filled) = (Vec::new(), Vec::new(), 0);
    for entry in entries {
        if filled + size(&entry) > most_bytes && !run.is_empty() {
            runs.push(std::mem::take(&mut run));
            filled = 0;
        }
        filled += size(&entry);
        run.push(entry);
    }
    runs.push(run);
    runs
}

/// Returns entries that fit one record. When there are more, it first writes those to the main stream, as `record`s.
pub fn write_all_but_last<T: Message, R: Message>(entries: Vec<T>, record: impl Fn(Vec<T>) -> R) -> Vec<T> {
    let mut runs = split_by_size(entries, MAX_RECORD_BYTES);
    let last = runs.pop().unwrap_or_default();
    for run in runs {
        Output::main().write(&record(run));
    }
    last
}

#[test]
fn entries_are_split_in_order_and_none_is_lost() {
    let entries: Vec<String> = [30, 30, 30, 200, 1].map(|length| "x".repeat(length)).into();
    let runs = split_by_size(entries.clone(), 100);
    assert_eq!(runs.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1, 1, 1]);
    assert_eq!(runs.concat(), entries);
    assert_eq!(split_by_size(entries.clone(), 1000), [entries]);
}
