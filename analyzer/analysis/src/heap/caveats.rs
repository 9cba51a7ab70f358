//! What a reader must know before believing a heap's numbers.

use hiprofiler_import::{Loss, Trace, tables};

use super::Heap;
use super::changes::{recorders, setting};

/// The units of the losses that can hide a release.
const RELEASE_UNITS: [&str; 4] = ["events", "releases", "recordings", "allocators"];

/// The losses after which a block that was released would still count as held.
pub fn leak_doubts(heap: &Heap) -> Vec<String> {
    let (trace, recorders) = (heap.trace(), recorders(heap.trace()));
    let tables::RecordGap { ts, records, plugin, cause, .. } = trace.table();
    // Sums make up for a gap, and one before the first allocation hides no release of what is here.
    let gaps = (0..trace.rows::<tables::RecordGap>()).filter(|&row| {
        heap.has_events && plugin.text(row).is_some_and(|it| recorders.contains(&it)) && ts.word(row) > heap.span.from
    });
    let gaps = gaps.map(|row| {
        let cause = cause.text(row).unwrap_or_default();
        Loss {
            source: plugin.text(row).unwrap_or_default(),
            count: records.int(row),
            unit: "records",
            cause,
            ..Loss::default()
        }
    });
    let hides_releases = |loss: &Loss| loss.count.is_none() || RELEASE_UNITS.contains(&loss.unit);
    let losses = trace.losses().into_iter().filter(|loss| recorders.contains(&loss.source) && hides_releases(loss));
    losses.chain(gaps.take(1)).map(|loss| loss.to_string()).collect()
}

/// A sentence for each setting that makes the sums smaller than the program's.
pub fn left_out(trace: &Trace) -> Vec<String> {
    let small =
        setting(trace, "filter_size").map(|size| format!("Blocks under {} bytes are left out.", size.min(65535)));
    let brief = setting(trace, "malloc_free_matching_interval").map(|seconds| {
        format!("Blocks that were released within their window of {seconds} s are left out: only leaks are whole.")
    });
    let expired = trace
        .meta("expired_records")
        .map(|_| "This is a flight recorder's last stretch: blocks that were allocated before it are left out.".into());
    small.into_iter().chain(brief).chain(expired).collect()
}
