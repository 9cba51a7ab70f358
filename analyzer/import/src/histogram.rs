//! Counts of values, by the upper bounds of their buckets.

use std::cmp::Ordering;
use std::collections::BTreeMap;

/// Only those that are not empty.
#[derive(Debug, Clone, Default)]
pub struct Buckets(BTreeMap<Bound, i64>);

#[derive(Debug, Clone, Copy)]
struct Bound(f64);

impl Ord for Bound {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Bound {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Bound {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Bound {}

impl Buckets {
    /// A bound that is not a number is none.
    pub fn add(&mut self, bound: f64, count: i64) {
        if count > 0 {
            let sum = self.0.entry(Bound(if bound.is_nan() { f64::INFINITY } else { bound })).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Each bound with its count, from the lowest.
    pub fn iter(&self) -> impl Iterator<Item = (f64, i64)> {
        self.0.iter().map(|(bound, &count)| (bound.0, count))
    }

    /// How many values there are.
    pub fn count(&self) -> i128 {
        self.0.values().map(|&count| i128::from(count)).sum()
    }

    /// The lowest bound that this share of the values does not exceed.
    pub fn percentile(&self, percent: u32) -> Option<f64> {
        let mut left = self.count() * i128::from(percent);
        let reaches = |&(_, count): &(f64, i64)| {
            left -= 100 * i128::from(count);
            left <= 0
        };
        self.iter().find(reaches).map(|(bound, _)| bound)
    }

    /// The growth of running totals. `None` if one has fallen.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let mut growth = self.0.clone();
        for (bound, then) in &earlier.0 {
            *growth.get_mut(bound).filter(|now| **now >= *then)? -= then;
        }
        growth.retain(|_, count| *count > 0);
        Some(Self(growth))
    }
}
