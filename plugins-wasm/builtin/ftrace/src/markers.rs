//! Apps' markers, which become print events.

use hiprofiler_marker_format::tags;
use hiprofiler_sdk::markers::{Clock, Options, Reader};
use hiprofiler_sdk::{ProbeError, ftrace};

use crate::records::{Print, Records};
use crate::settings::Markers;

pub fn open(wanted: &Markers, clock: ftrace::Clock) -> Result<Reader, ProbeError> {
    let clock = match clock {
        ftrace::Clock::Boot => Clock::Boot,
        ftrace::Clock::Monotonic => Clock::Monotonic,
        ftrace::Clock::Global => Clock::Global,
        ftrace::Clock::Local => Clock::Local,
    };
    Reader::open(&Options { tags: tags_of(wanted), apps: wanted.apps.clone(), clock })
}

/// Whoever names an app wants at least its own markers, and all of them unless a category says which.
fn tags_of(wanted: &Markers) -> u64 {
    match (wanted.print_was_named, wanted.apps.is_empty(), wanted.tags) {
        (true, _, _) | (_, false, 0) => tags::ALL,
        (_, false, of_categories) => of_categories | tags::APP,
        (_, true, of_categories) => of_categories,
    }
}

pub fn read(reader: &Reader, records: &mut Records) -> Result<(), ProbeError> {
    let mut markers = reader.read()?;
    markers.sort_by_key(|marker| (marker.time_ns, marker.cpu));
    for marker in markers {
        records.add_print(Print {
            cpu: marker.cpu,
            timestamp_ns: marker.time_ns,
            tid: marker.tid as i32,
            tgid: marker.tgid as i32,
            comm: marker.comm.as_bytes(),
            text: marker.text.as_bytes(),
        });
    }
    Ok(())
}
