//! Pairs the begins and ends of each thread, and finds the watched slices that were slow.

use std::collections::BTreeMap;

use hiprofiler_marker_format::{self as format, Kind, plain_name};
use hiprofiler_sdk::markers::Marker;

use crate::messages::slow_slice::Overrun;

/// How long after its budget a slice that has not ended counts as stuck.
const GRACE_NS: u64 = 1_000_000_000;

pub struct Watch {
    slice: String,
    budget_ns: u64,
    /// By thread: its outermost watched slice, and how many slices are open inside that.
    open: BTreeMap<u32, (Overrun, u32)>,
}

impl Watch {
    pub fn new(slice: &str, budget_ns: u64) -> Self {
        Self { slice: slice.to_owned(), budget_ns, open: BTreeMap::new() }
    }

    /// Returns the slice that this marker ends, if it was over budget.
    pub fn follow(&mut self, marker: &Marker) -> Option<Overrun> {
        let &Marker { time_ns, tid, tgid: pid, .. } = marker;
        match (format::Marker::parse(&marker.text)?.kind, self.open.get_mut(&tid)) {
            (Kind::Begin { .. }, Some((_, depth))) => *depth += 1,
            (Kind::Begin { name, .. }, None) if plain_name(name).starts_with(&self.slice) => {
                let slice =
                    Overrun { begin_ns: time_ns, name: plain_name(name).into(), pid, tid, ..Overrun::default() };
                self.open.insert(tid, (slice, 0));
            }
            (Kind::End, Some((_, depth @ 1..))) => *depth -= 1,
            (Kind::End, Some(_)) => {
                let (slice, _) = self.open.remove(&tid)?;
                let duration_ns = time_ns.saturating_sub(slice.begin_ns);
                return (duration_ns > self.budget_ns).then_some(Overrun { duration_ns, ..slice });
            }
            _ => {}
        }
        None
    }

    /// Gives up on the slices that are stuck, and returns them.
    pub fn stuck(&mut self, now_ns: u64) -> impl Iterator<Item = Overrun> {
        let begun_before_ns = now_ns.saturating_sub(self.budget_ns + GRACE_NS);
        let stuck = self.open.extract_if(.., move |_, (slice, _)| slice.begin_ns < begun_before_ns);
        stuck.map(move |(_, (slice, _))| Overrun { duration_ns: now_ns - slice.begin_ns, unfinished: true, ..slice })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn durations(watch: &mut Watch, markers: &[(u64, u32, &str)]) -> Vec<u64> {
        let marker = |&(time_ns, tid, text): &(u64, u32, &str)| Marker {
            time_ns,
            cpu: 0,
            tid,
            tgid: 1,
            comm: String::new(),
            tags: 0,
            text: text.into(),
        };
        markers.iter().filter_map(|fields| watch.follow(&marker(fields))).map(|slow| slow.duration_ns).collect()
    }

    #[test]
    fn only_the_watched_slices_own_end_counts() {
        let markers = [
            (0, 1, "B|1|H:Other"),
            (10, 1, "B|1|H:Draw 7"),
            (11, 1, "B|1|H:Inner"),
            (12, 2, "E|1|"),
            (40, 1, "E|1|"),
            (50, 1, "E|1|"),
            (60, 1, "B|1|Draw 8"),
            (80, 1, "E"),
            (999, 1, "E|1|"),
        ];
        assert_eq!(durations(&mut Watch::new("Draw", 20), &markers), [40]);
    }

    #[test]
    fn a_slice_that_never_ends_is_reported_once() {
        let mut watch = Watch::new("Draw", 20);
        durations(&mut watch, &[(10, 1, "B|1|Draw")]);
        assert_eq!([GRACE_NS, 2 * GRACE_NS, 3 * GRACE_NS].map(|now_ns| watch.stuck(now_ns).count()), [0, 1, 0]);
    }
}
