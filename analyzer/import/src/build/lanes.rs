//! Lays overlapping slices side by side.

use std::collections::BTreeSet;

/// Gives each slice the lowest lane that is free when it begins.
#[derive(Debug, Default)]
pub struct Lanes {
    count: usize,
    free: BTreeSet<usize>,
}

impl Lanes {
    pub fn take(&mut self) -> usize {
        self.free.pop_first().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }

    /// Returns how many lanes are still taken.
    pub fn release(&mut self, lane: usize) -> usize {
        self.free.insert(lane);
        self.count - self.free.len()
    }
}
