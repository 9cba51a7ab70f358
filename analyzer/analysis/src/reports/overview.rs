//! `report` with no option: a little on each thing that the trace holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use hiprofiler_import::{TimeRange, Trace, tables};
use hiprofiler_text::for_terminal;
use serde::Serialize;

pub use crate::reports::counters::Counter;
pub use crate::reports::histograms::Histogram;
use crate::reports::layout::{self, duration, moment};
use crate::reports::slices::{self, Total};
use crate::reports::{Chosen, counters, frames, histograms, sched};

/// Writes what every report begins with: the losses, which may make any figure wrong, and then the time that it covers.
pub fn write_heading(trace: &Trace, range: TimeRange, out: &mut dyn Write) -> io::Result<()> {
    let losses = trace.losses();
    writeln!(out, "{}", if losses.is_empty() { "Losses: none reported" } else { "Losses" })?;
    losses.iter().try_for_each(|loss| writeln!(out, "  {loss}"))?;
    let tables::Meta { name, value } = trace.table();
    for row in (0..trace.rows::<tables::Meta>()).filter(|&row| name.text(row) == Some("warning")) {
        writeln!(out, "Warning while recording: {}", for_terminal(value.text(row).unwrap_or_default()))?;
    }
    let span = trace.span();
    write!(out, "Trace: {}, from @{} to @{}", duration(span.duration()), span.from, span.to)?;
    if range != span {
        write!(out, "; reported from {} s to {} s", moment(range.from, span.from), moment(range.to, span.from))?;
    }
    writeln!(out)
}

/// A table of events or of a plugin's results.
#[derive(Debug, Clone, Serialize)]
pub struct Source {
    /// For `hiprofiler query`.
    pub table: String,
    /// Those in the range.
    pub rows: usize,
}

/// The slices of one of a plugin's tracks.
#[derive(Debug, Clone, Default, Serialize)]
#[expect(missing_docs, reason = "as for a total of slices")]
pub struct SliceTrack {
    pub count: u64,
    pub total_ns: i64,
    pub max_ns: i64,
}

/// What a range of a trace holds.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// If it has scheduling.
    pub sched: Option<sched::Report>,
    /// If it has frames.
    pub frames: Option<frames::Report>,
    /// The threads' slices.
    pub slices: Vec<Total>,
    /// The plugins' slices, by track.
    pub slice_tracks: BTreeMap<String, SliceTrack>,
    /// Every counter.
    pub counters: Vec<Counter>,
    /// Every histogram.
    pub histograms: Vec<Histogram>,
    /// How many lines the log has at each level.
    pub log_levels: BTreeMap<String, u64>,
    /// The log's last errors.
    pub log_errors: Vec<String>,
    /// With the most rows first. `None` when threads were chosen, since not every table has them.
    pub sources: Option<Vec<Source>>,
}

impl Report {
    /// Keeps the `top` worst of each list that has no other bound.
    pub fn new(trace: &Trace, range: TimeRange, chosen: &Chosen, top: usize) -> Self {
        let rows_of =
            |table: &str| Some(trace.store().table(table)?.column("ts")?.rows_within(range.from..=range.to).len());
        let tables::SourceTable { name: names, .. } = trace.table();
        let names = (0..trace.rows::<tables::SourceTable>()).filter_map(|row| names.text(row));
        let mut sources: Vec<_> =
            names.map(|name| Source { table: name.into(), rows: rows_of(name).unwrap_or(0) }).collect();
        sources.sort_by_key(|source| Reverse(source.rows));

        let (tracks, mut slice_tracks) = (trace.tracks(), BTreeMap::<String, SliceTrack>::new());
        let is_chosen = |id: usize| chosen.owns(tracks[id].itid, tracks[id].ipid);
        for slice in trace.track_slices(range).filter(|slice| is_chosen(slice.track_id)) {
            let total = slice_tracks.entry(tracks[slice.track_id].name.into()).or_default();
            let ns = range.clip(slice.ts, Some(slice.dur)).map_or(0, TimeRange::duration);
            *total = SliceTrack {
                count: total.count + 1,
                total_ns: total.total_ns.saturating_add(ns),
                max_ns: total.max_ns.max(ns),
            };
        }

        let tables::Log { ts, level, context: text, pid, tid, .. } = trace.table();
        let owns = chosen.by_ids(trace);
        let lines = || ts.rows_within(range.from..=range.to).filter(|&row| owns(pid.word(row), tid.word(row)));
        let mut log_levels = BTreeMap::new();
        lines().filter_map(|row| level.text(row)).for_each(|level| *log_levels.entry(level.into()).or_default() += 1);
        let errors = lines().rev().filter(|&row| matches!(level.text(row), Some("E" | "F")));
        let mut log_errors: Vec<String> = errors.filter_map(|row| text.text(row)).take(top).map(String::from).collect();
        log_errors.reverse();

        Self {
            sched: sched::Report::new(trace, range, chosen, top).ok(),
            frames: frames::Report::new(trace, range, chosen, &frames::Rule::default(), top).ok(),
            slices: slices::totals(trace, range, chosen),
            slice_tracks,
            counters: counters::summarise(trace, range, chosen),
            histograms: histograms::summarise(trace, range, &owns),
            log_levels,
            log_errors,
            sources: chosen.is_all().then_some(sources),
        }
    }

    /// Writes the `top` rows of each table.
    pub fn write(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        if let Some(frames) = &self.frames {
            frames.write_series(top, out)?;
            if let Some(worst) = frames.late_frames.iter().max_by_key(|frame| frame.dur_ns) {
                let (took, cause) = (duration(worst.dur_ns), worst.explanation.in_words());
                writeln!(out, "  The longest took {took} ({cause}). --frames explains each late one.")?;
            }
        }
        if let Some(sched) = &self.sched {
            sched.write_processes(top, out)?;
            sched.write_delays(out)?;
        }
        slices::write(&self.slices, top, out)?;
        let mut tracks: Vec<_> = self.slice_tracks.iter().collect();
        tracks.sort_by_key(|(_, track)| Reverse(track.total_ns));
        let rows = tracks.iter().take(top).map(|(name, track)| {
            vec![duration(track.total_ns), track.count.to_string(), duration(track.max_ns), layout::name(name)]
        });
        layout::table(
            &layout::titled("Slices from plugins", top, tracks.len()),
            ">Total|>Count|>Longest|Track",
            rows,
            out,
        )?;
        histograms::write(&self.histograms, top, out)?;
        counters::write(&self.counters, top, out)?;

        if !self.log_levels.is_empty() {
            let levels: Vec<_> = self.log_levels.iter().map(|(level, count)| format!("{count} {level}")).collect();
            writeln!(out, "\nLog lines by level: {}", levels.join(", "))?;
            self.log_errors.iter().try_for_each(|error| writeln!(out, "  {}", for_terminal(error)))?;
        }
        let Some(sources) = &self.sources else { return Ok(()) };
        if sources.is_empty() {
            return writeln!(out, "\nThe trace holds no events or results.");
        }
        let rows = sources.iter().take(top).map(|source| vec![source.rows.to_string(), source.table.clone()]);
        layout::table(&layout::titled("Tables for `hiprofiler query`", top, sources.len()), ">Rows|Table", rows, out)
    }
}
