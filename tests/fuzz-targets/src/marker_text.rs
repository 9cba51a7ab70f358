//! What any program may write to `trace_marker`.

use hiprofiler_marker_format::{Chain, Kind, Marker, make_safe, plain_name};
use hiprofiler_markers_probe::fuzzing::marker_in_line;

use crate::Target;

/// Text is changed only where it would abort SmartPerf's reader, and cannot change how its own line is read.
pub const TARGET: Target = Target { check, seeds };

const LINE_START: &[u8] = b"           <...>-15012   (  15012) [001] ...1.  1871.186884: tracing_mark_write: ";

fn check(written: &[u8]) {
    // A marker with a line break in it is the start of a further line.
    assert!(marker_in_line(written).is_none_or(|text| written.ends_with(text)));
    assert_eq!(marker_in_line(&[LINE_START, written].concat()), Some(written));

    let safe = make_safe(written);
    assert_eq!(make_safe(safe.as_bytes()), safe);
    assert!(!safe.contains('\0') && (!safe.starts_with("B|") || safe.matches('|').count() >= 2));
    let Some(marker) = Marker::parse(&safe) else { return };
    if let Some(original) = str::from_utf8(written).ok().filter(|text| !text.contains('\0')).and_then(Marker::parse) {
        assert_eq!(original.pid, marker.pid);
        assert!(original == marker || safe.contains("|?H:"), "{safe:?}");
    }
    assert!(marker.pid.is_some() || marker.kind == Kind::End);
    if let Kind::Begin { name, .. } | Kind::AsyncBegin { name, .. } | Kind::Counter { name, .. } = marker.kind {
        assert!(!name.is_empty() && name.ends_with(plain_name(name)));
        assert!(Chain::of(name).is_none_or(|chain| plain_name(name).len() + chain.chain_id.len() < name.len()));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let markers = [
        "B|7|H:[8b0e,2,1]#C##draw|I3062|a=1\n",
        "B|7|H:ReceiveVsync dataCount:24bytes now:2113 expectedEnd:4000 vsyncId:3",
        "E|7|M62\n",
        "S|7|H:load|3|M62|pages|k=v",
        "F|7|H:load page 3",
        "C|7|queue|-5",
        "G|7|net|get|3",
        "H|7|net|3",
        "I|7|tap",
        "N|7|input|tap",
        "CPU:1 [LOST 7 EVENTS]",
    ];
    markers.map(Vec::from).into_iter().chain([[LINE_START, b"E|7"].concat()]).collect()
}
