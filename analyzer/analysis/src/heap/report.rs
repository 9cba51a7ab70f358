//! `report --heap`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use hiprofiler_text::{for_terminal, size, truncated};
use serde::Serialize;

use super::amount::Amount;
use super::changes::SHORT_LIFE_NS;
use super::site::{SLICES, Site};
use super::{Heap, caveats};

/// The text shows this many different functions of a stack. The JSON has them all.
const SHOWN_FUNCTIONS: usize = 6;
const SHOWN_LINES: usize = 3;
const LONGEST_NAME: usize = 80;

/// From a row's bytes, count and growth to what it is sorted by.
type Rank = fn(u64, u64, Option<u64>) -> (Option<u64>, u64);

/// The stacks that matter most, in five ways.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Zero when every allocation was recorded.
    sample_interval_bytes: u64,
    /// What the config left out.
    left_out: Vec<String>,
    /// Why blocks that count as held may have been released. Empty when every release was seen.
    leak_doubts: Vec<String>,
    /// Counted from the start of the trace.
    peak_at_seconds: f64,
    /// By their rate.
    growing: Section,
    /// Those that keep growing first.
    leaked: Section,
    peak: Section,
    allocated: Section,
    /// By their count. Absent when the trace has only sums.
    short_lived: Option<Section>,
}

#[derive(Debug, Serialize)]
struct Section {
    bytes: u64,
    count: u64,
    stack_count: usize,
    stacks: Vec<Row>,
}

#[derive(Debug, Serialize)]
struct Row {
    pid: i64,
    /// `malloc` or `mmap`.
    kind: &'static str,
    bytes: u64,
    count: u64,
    growth_bytes_per_second: Option<u64>,
    /// Innermost first.
    functions: Vec<String>,
    /// The places that called the allocator, as `file:line`, where there is debug info.
    lines: Vec<String>,
}

impl Report {
    /// Each section has at most `top` stacks.
    pub fn new(heap: &Heap, top: usize) -> Self {
        let slice_seconds = (heap.span.to - heap.span.from).max(1) as f64 / 1e9 / SLICES as f64;
        let names = Vec::from_iter(BTreeSet::from_iter(heap.selection.stacks.frames.iter().map(|it| it.function)));
        // Calls from different lines of the same functions make one row.
        let mut groups = BTreeMap::<_, Vec<(&Site, Option<(&str, u32)>)>>::new();
        for (key, (thread, site)) in &heap.sites {
            let frames = || key.stack.into_iter().flat_map(|stack| heap.selection.frames_of(stack));
            let line = frames().next().filter(|frame| frame.line > 0).map(|frame| (frame.source_file, frame.line));
            let functions: Box<[u32]> =
                frames().map(|it| names.partition_point(|&name| name < it.function) as u32).collect();
            let group = groups.entry((thread.pid, key.is_mapping, functions));
            group.or_insert_with(|| Vec::with_capacity(1)).push((site, line));
        }
        let section = |of: fn(&Site) -> Amount, rank: Rank| {
            let (mut total, mut rows) = (Amount::default(), Vec::new());
            for (group, sites) in &groups {
                let mut amount = Amount::default();
                sites.iter().map(|(site, _)| of(site)).filter(|part| part.bytes >= 0.0).for_each(|part| amount += part);
                total += amount;
                let growth = sites.iter().filter_map(|(site, _)| site.growth()).reduce(|one, other| one + other);
                let ((bytes, count), growth) =
                    (amount.rounded(), growth.map(|bytes| (bytes / slice_seconds).ceil() as u64));
                rows.extend((bytes > 0 || count > 0).then_some((group, bytes, count, growth)));
            }
            rows.sort_by_key(|&(_, bytes, count, growth)| Reverse(rank(bytes, count, growth)));
            let ((bytes, count), stack_count) = (total.rounded(), rows.len());
            let stacks = rows.into_iter().take(top).map(|(group, bytes, count, growth)| {
                let (pid, is_mapping, functions) = group;
                let counted = groups[group].iter().filter(|(site, _)| of(site).rounded() != (0, 0));
                let lines: BTreeSet<_> = counted.filter_map(|(_, line)| line.as_ref()).collect();
                let lines = lines.into_iter().map(|(file, line)| format!("{file}:{line}")).collect();
                let kind = if *is_mapping { "mmap" } else { "malloc" };
                Row {
                    pid: *pid,
                    kind,
                    bytes,
                    count,
                    growth_bytes_per_second: growth,
                    functions: functions.iter().map(|&number| names[number as usize].into()).collect(),
                    lines,
                }
            });
            Section { bytes, count, stack_count, stacks: stacks.collect() }
        };
        let (by_growth, by_bytes) = (|bytes, _, growth| (growth, bytes), |bytes, _, _| (None, bytes));
        Self {
            sample_interval_bytes: heap.sample_interval,
            left_out: caveats::left_out(heap.trace()),
            leak_doubts: caveats::leak_doubts(heap),
            peak_at_seconds: (heap.peak_ts - heap.trace().span().from) as f64 / 1e9,
            growing: section(|site| site.growth().map(|_| site.live()).unwrap_or_default(), by_growth),
            leaked: section(Site::live, by_growth),
            peak: section(|site| site.at_peak, by_bytes),
            allocated: section(|site| site.allocated, by_bytes),
            short_lived: heap.has_events.then(|| section(|site| site.short_lived, |_, count, _| (None, count))),
        }
    }

    /// As text for a terminal.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.sample_interval_bytes > 0 {
            writeln!(out, "\nSampled every {}: sizes and counts are estimates.", size(self.sample_interval_bytes))?;
        }
        self.left_out.iter().try_for_each(|sentence| writeln!(out, "\n{sentence}"))?;
        let leaked = if self.leak_doubts.is_empty() {
            "Leaked, or still in use at the end"
        } else {
            writeln!(out, "\nReleases may be missing, so growth, leaks and the peak are in doubt")?;
            self.leak_doubts.iter().try_for_each(|doubt| writeln!(out, "  {doubt}"))?;
            "Perhaps leaked, or released unseen"
        };
        let sections = [
            ("Keeps growing".to_owned(), Some(&self.growing)),
            (leaked.to_owned(), Some(&self.leaked)),
            (format!("Peak, at {:.3} s", self.peak_at_seconds), Some(&self.peak)),
            ("Allocated".to_owned(), Some(&self.allocated)),
            (format!("Short-lived, under {} ms", SHORT_LIFE_NS / 1_000_000), self.short_lived.as_ref()),
        ];
        sections.iter().try_for_each(|(title, section)| section.map_or(Ok(()), |section| section.write(title, out)))
    }
}

impl Section {
    fn write(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let Self { bytes, count, stack_count, stacks } = self;
        if stacks.is_empty() {
            return writeln!(out, "\n{title}: nothing");
        }
        writeln!(out, "\n{title}: {} in {count} allocations ({} of {stack_count} stacks)", size(*bytes), stacks.len())?;
        writeln!(
            out,
            "  {:>13}  {:>10}  {:>12}  {:>7}  {:<6}  Stack, innermost first",
            "Bytes", "Count", "Growth", "Pid", "Kind"
        )?;
        for Row { pid, kind, bytes, count, growth_bytes_per_second, functions, lines } in stacks {
            let growth = growth_bytes_per_second.map_or(String::new(), |rate| format!("{}/s", size(rate)));
            let calls = functions.chunk_by(|one, next| one == next).enumerate().map(|(depth, calls)| {
                let name = for_terminal(truncated(&calls[0], LONGEST_NAME));
                match calls.len() {
                    _ if depth == SHOWN_FUNCTIONS => "...".to_owned(),
                    1 => name.into_owned(),
                    times => format!("{name} x{times}"),
                }
            });
            let stack = calls.take(SHOWN_FUNCTIONS + 1).collect::<Vec<_>>().join(" < ");
            let lines = lines.iter().take(SHOWN_LINES).filter_map(|line| line.rsplit('/').next());
            let lines: String =
                lines.map(|line| format!(" [{}]", for_terminal(truncated(line, LONGEST_NAME)))).collect();
            writeln!(out, "  {bytes:>13}  {count:>10}  {growth:>12}  {pid:>7}  {kind:<6}  {stack}{lines}")?;
        }
        Ok(())
    }
}
