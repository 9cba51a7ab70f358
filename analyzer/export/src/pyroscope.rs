//! What Pyroscope's `/ingest` takes: pprof's format, for one service and one measure at a time.

use std::collections::BTreeMap;

use hiprofiler_analysis::profile::Sum;

use crate::labelled::{Kind, Labelled, identifier, in_messages, label};
use crate::pprof::{self, Heading, Tag};

/// Each request's query, and its body before gzip.
pub fn requests(all: &Labelled<'_>) -> Vec<(String, Vec<u8>)> {
    let mut groups = BTreeMap::<_, Vec<Sum>>::new();
    for row in all.rows() {
        groups.entry((all.label(row.pid, label::SERVICE).unwrap_or("unknown"), row.profile)).or_default().push(row.sum);
    }
    let from_ns = all.recording.start_ns.unwrap_or(0);
    let [from, until] = [from_ns, from_ns + all.recording.duration_ns].map(|ns| ns / 1_000_000_000);
    let mut requests = Vec::new();
    for ((service, profile), sums) in groups {
        let (profile, kind) = (&all.profiles[profile], Kind::of(&all.profiles[profile]));
        // The query has no way to quote, so the other labels are the samples', which Pyroscope takes for the same.
        let name = service.replace(|it: char| !it.is_ascii_alphanumeric() && !"-./".contains(it), "_");
        let query = format!("name={name}&from={from}&until={until}&format=pprof&spyName=hiprofiler");
        let tags = |sum: &Sum| {
            let labels =
                all.labels_of(profile.thread_of(sum.thread).pid).map(|(name, value)| (identifier(name), value));
            let labels = BTreeMap::from_iter(labels.filter(|(name, _)| name != "service_name"));
            labels.into_iter().map(|(name, value)| (name.into(), Tag::Text(value))).collect()
        };
        let heading = Heading { counted: kind.counted, weight: &kind.name, period: &kind.period };
        let bodies = in_messages(&sums, &|sums| pprof::encode(profile, sums, &all.recording, &heading, tags));
        requests.extend(bodies.into_iter().map(|body| (query.clone(), body)));
    }
    requests
}
