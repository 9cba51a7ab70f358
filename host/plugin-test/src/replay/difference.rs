//! Puts into words where a replay departs from its cassette.

use hiprofiler_contract::{Request, files, host, outputs};
use hiprofiler_reader::json::Decoded;
use hiprofiler_text::truncated;
use serde_json::Value;

use crate::transcript::{Record, Scribe};

const MAX_QUOTED_BYTES: usize = 200;

/// `None` stands for returning from the callback.
pub fn of_requests(recorded: Option<&Request>, now: Option<&Request>) -> String {
    // Of two long lists of files, the part that they share says nothing.
    let paths = recorded.and_then(paths_read).zip(now.and_then(paths_read));
    let shared = paths.map_or(0, |(recorded, now)| recorded.iter().zip(now).take_while(|(a, b)| a == b).count());
    let words = |request: Option<&Request>| request.map_or("returned".into(), |request| in_words(request, shared));
    format!("it {}, where the recorded plugin {}", words(now), words(recorded))
}

fn paths_read(request: &Request) -> Option<&[String]> {
    match request {
        Request::Files(files::Request::Read { paths }) => Some(paths),
        _ => None,
    }
}

fn in_words(request: &Request, shared_paths: usize) -> String {
    match (request, paths_read(request).map(|paths| &paths[shared_paths..])) {
        (_, Some([])) => "read no further file".into(),
        (_, Some([path])) => format!("read {path}"),
        (_, Some([path, more @ ..])) => format!("read {path} and {} more", more.len()),
        (Request::Files(files::Request::ListFolder { path }), _) => format!("listed {path}"),
        (Request::Host(host::Request::Now {}), _) => "read the clocks".into(),
        (Request::Host(host::Request::GetContext {}), _) => "asked for the context".into(),
        (Request::Outputs(outputs::Request::OutputNew { name }), _) => format!("opened the stream {name:?}"),
        (Request::Close(_), _) => "closed a probe".into(),
        _ => format!("asked for {}", shortened(&format!("{request:?}"))),
    }
}

/// `None` stands for no record in that place.
pub fn of_records(recorded: Option<&Record>, now: Option<&Record>, scribe: &Scribe<'_>) -> String {
    let words = |record: Option<&Record>| match record {
        Some(record) if record.write.preamble => format!("a preamble of {}", scribe.name_of(record)),
        Some(record) => format!("a record of {}", scribe.name_of(record)),
        None => "no further record".into(),
    };
    match recorded.zip(now).filter(|(recorded, now)| recorded.write == now.write) {
        None => format!("it wrote {}, where the recorded plugin wrote {}", words(now), words(recorded)),
        Some((recorded, now)) => {
            let decoded = |record| serde_json::to_value(Decoded(&scribe.decode(record).ok()?)).ok();
            let in_a_field = decoded(recorded).zip(decoded(now)).and_then(|(old, new)| of_values("data", &old, &new));
            let byte = recorded.data.iter().zip(&now.data).take_while(|(a, b)| a == b).count();
            let difference = in_a_field.unwrap_or_else(|| format!("the bytes differ from offset {byte} on"));
            format!("in {}, {difference}", words(Some(now)))
        }
    }
}

fn of_values(path: &str, recorded: &Value, now: &Value) -> Option<String> {
    match (recorded, now) {
        _ if recorded == now => None,
        (Value::Object(old), Value::Object(new)) => {
            new.keys().chain(old.keys()).find_map(|key| of_values(&format!("{path}.{key}"), &recorded[key], &now[key]))
        }
        (Value::Array(old), Value::Array(new)) => {
            (0..old.len().max(new.len())).find_map(|at| of_values(&format!("{path}[{at}]"), &recorded[at], &now[at]))
        }
        _ => {
            let words = |value: &Value| if value.is_null() { "unset".into() } else { shortened(&value.to_string()) };
            Some(format!("{path} is {}, and was {}", words(now), words(recorded)))
        }
    }
}

fn shortened(text: &str) -> String {
    let start = truncated(text, MAX_QUOTED_BYTES);
    format!("{start}{}", if start.len() < text.len() { "..." } else { "" })
}

#[test]
fn the_first_differing_field_is_named_by_its_path() {
    let difference = |recorded: &str, now: &str| of_values("data", &recorded.parse().unwrap(), &now.parse().unwrap());
    assert_eq!(difference(r#"{"a": [{"b": 1}]}"#, r#"{"a": [{"b": 1}]}"#), None);
    assert_eq!(
        difference(r#"{"a": [1, {"b": 1}]}"#, r#"{"a": [1, {"b": 2}]}"#).unwrap(),
        "data.a[1].b is 2, and was 1"
    );
    assert_eq!(difference(r#"{"a": [1, 2]}"#, r#"{"a": [1]}"#).unwrap(), "data.a[1] is unset, and was 2");
    assert_eq!(difference(r#"{"gone": "x"}"#, "{}").unwrap(), r#"data.gone is unset, and was "x""#);
}
