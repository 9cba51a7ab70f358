//! Times as people type them, and ranges of time.

use std::str::FromStr;

use anyhow::{Result, ensure};
use hiprofiler_columns::Column;

/// A stretch of a trace, in the nanoseconds of its tables. Both ends belong to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the two ends")]
pub struct TimeRange {
    pub from: i64,
    pub to: i64,
}

impl TimeRange {
    /// How long it is.
    pub fn duration(self) -> i64 {
        self.to - self.from
    }

    /// Whether a moment lies in it.
    pub fn contains(self, ts: i64) -> bool {
        (self.from..=self.to).contains(&ts)
    }

    /// What it has in common with another.
    pub fn shared(self, other: Self) -> Option<Self> {
        Some(Self { from: self.from.max(other.from), to: self.to.min(other.to) }).filter(|it| it.from <= it.to)
    }

    /// The shortest that holds both it and another.
    #[must_use]
    pub fn joined(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    /// The part of a slice that lies in it. A slice with no `dur` never ended.
    pub fn clip(self, ts: i64, dur: Option<i64>) -> Option<Self> {
        let end = dur.map_or(i64::MAX, |dur| ts.saturating_add(dur));
        let overlaps = ts <= self.to && (ts >= self.from || end > self.from);
        overlaps.then(|| Self { from: ts.max(self.from), to: end.min(self.to) })
    }

    /// The numbers of the rows that overlap it, given their table's `ts` and `dur`.
    pub fn rows_of<'a>(self, [ts, dur]: [Column<'a>; 2]) -> impl Iterator<Item = usize> + use<'a> {
        let within = ts.rows_within(self.from..=self.to);
        (0..within.start).filter(move |&row| self.clip(ts.word(row), dur.int(row)).is_some()).chain(within)
    }

    /// The part of this, the span of a trace, that a user asked for.
    pub fn narrowed(self, from: Option<Moment>, to: Option<Moment>) -> Result<Self> {
        let resolve = |moment| match moment {
            Moment::AfterStart(ns) => self.from.saturating_add(ns),
            Moment::Timestamp(ts) => ts,
        };
        let (from, to) = (from.map_or(i64::MIN, resolve), to.map_or(i64::MAX, resolve));
        ensure!(from <= to, "--from is later than --to");
        ensure!(
            from <= self.to && to >= self.from,
            "that range is outside the trace, which lasts {:.6} s, from @{} to @{}",
            self.duration() as f64 / 1e9,
            self.from,
            self.to
        );
        Ok(Self { from: from.max(self.from), to: to.min(self.to) })
    }
}

/// A time in a trace, as a user gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// `1.5`, `1.5s` or `200ms`: this many nanoseconds after the trace's first event.
    AfterStart(i64),
    /// `@81234500000`: a `ts` from the tables.
    Timestamp(i64),
}

/// Text that is not what was asked for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ParseTimeError {
    #[error("expected a time after the trace's start, such as 1.5 or 200ms, or @ and a ts")]
    NoMoment,
    #[error("expected a number that is not negative, with ns, us, ms, s, min or h after it if you like")]
    NoDuration,
}

impl FromStr for Moment {
    type Err = ParseTimeError;

    fn from_str(text: &str) -> Result<Self, ParseTimeError> {
        let moment = match text.trim().strip_prefix('@') {
            Some(ts) => ts.parse().ok().map(Self::Timestamp),
            None => parse_duration(text, "s").ok().map(Self::AfterStart),
        };
        moment.ok_or(ParseTimeError::NoMoment)
    }
}

/// Reads a duration such as `16.6ms` as nanoseconds. A bare number is in `default_unit`.
pub fn parse_duration(text: &str, default_unit: &str) -> Result<i64, ParseTimeError> {
    let (number, unit) = text.trim().split_at(text.trim().trim_end_matches(char::is_alphabetic).len());
    let scale = match if unit.is_empty() { default_unit } else { unit } {
        "ns" => Some(1.0),
        "us" | "µs" => Some(1e3),
        "ms" => Some(1e6),
        "s" => Some(1e9),
        "m" | "min" => Some(60e9),
        "h" => Some(3600e9),
        _ => None,
    };
    match (number.trim().parse::<f64>(), scale) {
        (Ok(number), Some(scale)) if number >= 0.0 => Ok((number * scale).round() as i64),
        _ => Err(ParseTimeError::NoDuration),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_read_in_each_spelling() {
        for text in ["1.5", "1.5s", " 1500 ms", "1500000us", "1.5e9ns"] {
            assert_eq!(text.parse(), Ok(Moment::AfterStart(1_500_000_000)), "{text}");
        }
        assert_eq!("@17".parse(), Ok(Moment::Timestamp(17)));
        for text in ["", "-1", "1,5", "nan", "inf", "1 day", "@1.5"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_slice_that_only_touches_the_start_is_outside() {
        let range = TimeRange { from: 10, to: 20 };
        assert_eq!(range.clip(5, Some(5)), None);
        assert_eq!(range.clip(10, Some(0)), Some(TimeRange { from: 10, to: 10 }));
        assert_eq!(range.clip(5, None), Some(range));
        assert_eq!(range.clip(21, None), None);
    }
}
