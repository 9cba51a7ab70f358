//! One line of a lane: spans that do not overlap, and what they look like from afar.

use super::summed::{Grid, Summable, Summed};

/// Among the spans in one pixel, the longest of the highest rank stands for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Nothing is happening, as in a sleep.
    Quiet,
    Plain,
    Notable,
    /// Such as a late frame, which must be seen at any zoom.
    Urgent,
}

/// Times count from the start of the trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    /// In the table of its lane's kind.
    pub row: u32,
    pub rank: Rank,
}

impl Span {
    pub fn duration(self) -> i64 {
        self.end.saturating_sub(self.start)
    }
}

/// One span, or all the short ones that begin in one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub start: i64,
    pub end: i64,
    pub count: u32,
    /// The time in those that are not quiet.
    pub busy_ns: i64,
    /// The rank, the duration and the row of the one that stands for all.
    pub chief: (Rank, i64, u32),
}

impl Summable for Span {
    type Sum = Mark;

    fn sum(&self) -> Mark {
        let busy_ns = if self.rank == Rank::Quiet { 0 } else { self.duration() };
        Mark { start: self.start, end: self.end, count: 1, busy_ns, chief: (self.rank, self.duration(), self.row) }
    }

    fn join(earlier: Mark, later: Mark) -> Mark {
        Mark {
            start: earlier.start,
            end: later.end,
            count: earlier.count + later.count,
            busy_ns: earlier.busy_ns.saturating_add(later.busy_ns),
            chief: earlier.chief.max(later.chief),
        }
    }
}

pub struct Level(Summed<Span>);

impl Level {
    /// From spans in order of their starts. One whose end was lost is cut off where the next begins.
    pub fn new(spans: impl Iterator<Item = Span>) -> Self {
        let mut spans: Vec<Span> = spans.collect();
        for next in 1..spans.len() {
            spans[next - 1].end = spans[next - 1].end.min(spans[next].start);
        }
        Self(Summed::new(spans))
    }

    /// The time that any of the spans covers.
    pub fn union(spans: impl Iterator<Item = Span>) -> Self {
        let mut joined: Vec<Span> = Vec::new();
        for span in spans {
            match joined.last_mut().filter(|last| last.end >= span.start) {
                Some(last) => last.end = last.end.max(span.end),
                None => joined.push(span),
            }
        }
        Self(Summed::new(joined))
    }

    pub fn spans(&self) -> &[Span] {
        &self.0.items
    }

    /// The position of the last span that begins at or before `time`.
    pub fn position_at(&self, time: i64) -> Option<usize> {
        self.spans().partition_point(|span| span.start <= time).checked_sub(1)
    }

    /// A table is in time order, so the rows of a level rise.
    pub fn position_of(&self, row: u32) -> Option<usize> {
        self.spans().binary_search_by_key(&row, |span| span.row).ok()
    }

    /// At most two marks for each step, however many spans there are.
    pub fn marks(&self, grid: Grid) -> impl Iterator<Item = Mark> {
        let spans = self.spans();
        let mut next = spans.partition_point(|span| span.end < grid.from);
        std::iter::from_fn(move || {
            let first = spans.get(next).filter(|span| span.start <= grid.to)?;
            let step_end = grid.end_of_step(first.start);
            // Only the last span to begin in a step can be longer than one.
            let end = self.0.run_end(next, |span| span.start < step_end && span.duration() < grid.step);
            self.0.sum(std::mem::replace(&mut next, end)..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(all: &[(i64, i64, Rank)]) -> impl Iterator<Item = Span> {
        all.iter().zip(0..).map(|(&(start, end, rank), row)| Span { start, end, row, rank })
    }

    #[test]
    fn short_spans_of_one_step_become_one_mark_and_a_long_one_stays_itself() {
        let all = [(0, 5, Rank::Quiet), (5, 6, Rank::Plain), (6, 8, Rank::Plain), (9, 40, Rank::Plain)];
        let marks: Vec<_> = Level::new(spans(&all)).marks(Grid { from: 0, to: 100, step: 10 }).collect();
        let merged = Mark { start: 0, end: 8, count: 3, busy_ns: 3, chief: (Rank::Plain, 2, 2) };
        assert_eq!(marks, [merged, Mark { start: 9, end: 40, count: 1, busy_ns: 31, chief: (Rank::Plain, 31, 3) }]);
    }

    #[test]
    fn one_urgent_span_among_a_million_is_seen_and_none_is_lost() {
        let rank = |row| if row == 777_777 { Rank::Urgent } else { Rank::Plain };
        let span = |row: u32| Span { start: i64::from(row) * 10, end: i64::from(row) * 10 + 4, row, rank: rank(row) };
        let level = Level::new((0..1_000_000).map(span));
        let marks: Vec<_> = level.marks(Grid { from: 0, to: 10_000_000, step: 10_000 }).collect();
        assert_eq!(marks.len(), 1000);
        assert!(marks.iter().all(|mark| (mark.count, mark.busy_ns) == (1000, 4000)));
        assert_eq!(marks[777].chief, (Rank::Urgent, 4, 777_777));
    }

    #[test]
    fn a_span_that_began_before_the_window_is_in_it() {
        let level = Level::new(spans(&[(0, 5, Rank::Plain), (10, 90, Rank::Plain), (95, 99, Rank::Plain)]));
        assert_eq!(level.marks(Grid { from: 50, to: 60, step: 1 }).map(|mark| mark.start).collect::<Vec<_>>(), [10]);
    }

    #[test]
    fn overlapping_spans_are_cut_or_united() {
        let all = [(0, 50, Rank::Plain), (10, 20, Rank::Plain), (60, 70, Rank::Plain)];
        let ends = |level: Level| level.spans().iter().map(|span| (span.start, span.end)).collect::<Vec<_>>();
        assert_eq!(ends(Level::new(spans(&all))), [(0, 10), (10, 20), (60, 70)]);
        assert_eq!(ends(Level::union(spans(&all))), [(0, 50), (60, 70)]);
    }
}
