//! What a finished capture's file holds, where its receipt would mislead.

use std::path::Path;

use hiprofiler_import::{Trace, tables};

use crate::library::About;
use crate::tally::Tally;

/// A larger file has more than schemas, symbols and receipts.
const LARGEST_EMPTY_BYTES: u64 = 4 << 20;

/// A flight recorder's file has only the end of what its plugins wrote.
pub fn describe(path: &Path, is_flight_recorder: bool, about: &mut About) {
    let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_EMPTY_BYTES);
    if is_flight_recorder {
        about.tally = Tally::of_trace(path);
    }
    if (is_flight_recorder || is_small)
        && let Ok(trace) = hiprofiler_client::traces::open(path)
    {
        about.is_empty = is_empty(&trace);
        if is_flight_recorder {
            about.elapsed_ms = (trace.span().duration() / 1_000_000).cast_unsigned();
        }
    }
}

fn is_empty(trace: &Trace) -> bool {
    let tables::SourceTable { row_count, .. } = trace.table();
    let of_stacks = trace.rows::<tables::StackSample>()
        + trace.rows::<tables::Allocation>()
        + trace.rows::<tables::NativeHookStatistic>();
    of_stacks == 0 && (0..trace.rows::<tables::SourceTable>()).all(|row| row_count.word(row) == 0)
}
