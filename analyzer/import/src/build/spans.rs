//! The table `source_span`: when each source was watching.

use std::collections::BTreeMap;

use hiprofiler_columns::Writer;

use crate::declare::begin;
use crate::series::KERNEL_SOURCES;
use crate::series::SeriesList;
use crate::tables;
use crate::time::TimeRange;

/// A source that failed was watching for as long as it recorded, and so was one that sees every switch. Any other may
/// well have had nothing to say, and is taken to have watched throughout.
#[derive(Debug)]
pub struct Spans {
    bounded: Vec<String>,
    kernel: Option<TimeRange>,
    by_series: Vec<Option<TimeRange>>,
}

impl Spans {
    pub fn new(mut failed: Vec<String>, sees_switches: bool) -> Self {
        failed.extend(KERNEL_SOURCES.into_iter().filter(|_| sees_switches).map(String::from));
        Self { bounded: failed, kernel: None, by_series: Vec::new() }
    }

    #[inline]
    pub fn kernel_event(&mut self, ts: i64) {
        widen(&mut self.kernel, TimeRange { from: ts, to: ts });
    }

    pub fn series(&mut self, series: usize, from: i64, to: i64) {
        self.by_series.resize(self.by_series.len().max(series + 1), None);
        widen(&mut self.by_series[series], TimeRange { from, to });
    }

    pub fn write(&self, writer: &Writer, series: &SeriesList, whole: TimeRange) {
        let mut by_source = BTreeMap::from(KERNEL_SOURCES.map(|source| (source, self.kernel)));
        for (series, span) in series.all.iter().zip(&self.by_series) {
            span.iter().for_each(|&span| widen(by_source.entry(&series.source).or_default(), span));
        }
        let mut table = begin::<tables::SourceSpan>(writer);
        for (source, span) in by_source {
            let span = span.map(|span| if self.bounded.iter().any(|it| it == source) { span } else { whole });
            span.iter().for_each(|span| _ = table.push(&[writer.text(source), span.from, span.to]));
        }
    }
}

#[inline]
fn widen(span: &mut Option<TimeRange>, other: TimeRange) {
    *span = Some(span.map_or(other, |span| span.joined(other)));
}
