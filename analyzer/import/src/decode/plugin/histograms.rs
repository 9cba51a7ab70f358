//! The table `histogram`, and two tracks for each histogram that show it over time.

use hiprofiler_columns::{NULL, Word, real};
use indexmap::IndexMap;
use prost_reflect::Value;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::scope::Scope;
use crate::declare::layout;
use crate::decode::Output;
use crate::histogram::Buckets;
use crate::queue::Item;
use crate::series::Series;
use crate::tables;

const LANES: [u32; 2] = [50, 99];

/// With its pid and tid, and the name of the slices that it counts.
type Owned = (Series, Word, Word, String);

#[derive(Debug)]
pub struct Histograms {
    table: usize,
    /// Those of this record, with their times.
    open: IndexMap<(Owned, i64), Buckets, FxBuildHasher>,
    /// The last reading of each cumulative one.
    totals: FxHashMap<Owned, Buckets>,
}

impl Histograms {
    pub fn new(out: &mut Output) -> Self {
        let table = out.add_table(layout::<tables::Histogram>(&out.writer));
        Self { table, open: IndexMap::default(), totals: FxHashMap::default() }
    }

    pub fn add(&mut self, series: &Series, counts: &Value, scope: &Scope) {
        let buckets =
            self.open.entry(((scope.keyed(series), scope.pid, scope.tid, scope.name.clone()), scope.ts)).or_default();
        scope.count(counts, buckets);
    }

    pub fn end_record(&mut self, out: &mut Output) {
        for ((owned, ts), mut buckets) in self.open.drain(..) {
            if owned.0.is_cumulative {
                // The first reading has no growth to show, and nor has one that was reset.
                let earlier = self.totals.insert(owned.clone(), buckets.clone());
                buckets = earlier.and_then(|earlier| buckets.since(&earlier)).unwrap_or_default();
            }
            let (Series { home, source, name, unit, .. }, pid, tid, slice) = owned;
            let slice = if slice.is_empty() { NULL } else { out.writer.text(&slice) };
            let texts = [&name, &unit, &source].map(|text| out.writer.text(text));
            for (bound, count) in buckets.iter() {
                let words = &[texts[0], texts[1], texts[2], pid, tid, real(bound), count, slice];
                out.queue.push(ts, Item::Row { table: self.table, words });
            }
            // Those of slices may be thousands, and have a track already.
            for percent in LANES.into_iter().filter(|_| slice == NULL) {
                if let Some(bound) = buckets.percentile(percent).filter(|bound| bound.is_finite())
                    && let Some(series) =
                        out.facts.series.number(Series::new(home, &source, &format!("{name} p{percent}"), &unit))
                {
                    out.queue.push(ts, Item::Sample { series, pid, tid, value: real(bound) });
                }
            }
        }
    }
}
