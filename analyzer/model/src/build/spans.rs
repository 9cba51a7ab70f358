//! The table `source_span`: when each source was watching.

use std::collections::BTreeMap;

use hiprofiler_columns::{Layout, Writer};

use crate::coverage::KERNEL_SOURCES;
use crate::series::SeriesList;
use crate::time::TimeRange;

#[derive(Debug, Default)]
pub struct Spans {
    kernel: Option<TimeRange>,
    by_series: Vec<Option<TimeRange>>,
}

impl Spans {
    #[inline]
    pub fn kernel_event(&mut self, ts: i64) {
        widen(&mut self.kernel, TimeRange { from: ts, to: ts });
    }

    pub fn series(&mut self, series: usize, from: i64, to: i64) {
        self.by_series.resize(self.by_series.len().max(series + 1), None);
        widen(&mut self.by_series[series], TimeRange { from, to });
    }

    pub fn write(&self, writer: &Writer, series: &SeriesList) {
        let mut by_source = BTreeMap::from(KERNEL_SOURCES.map(|source| (source, self.kernel)));
        for (series, span) in series.all.iter().zip(&self.by_series) {
            span.iter().for_each(|&span| widen(by_source.entry(&series.source).or_default(), span));
        }
        let mut table = writer.table(Layout::new("source_span").texts("source").ints("start_ts end_ts"));
        for (source, span) in by_source {
            span.iter().for_each(|span| _ = table.push(&[writer.text(source), span.from, span.to]));
        }
    }
}

#[inline]
fn widen(span: &mut Option<TimeRange>, other: TimeRange) {
    *span = Some(span.map_or(other, |span| span.joined(other)));
}
