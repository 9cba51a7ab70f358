//! A scope that is kept by the kernel's own filter.

use std::collections::BTreeSet;

use crate::threads::numbers_in;
use crate::{Instance, Result};

const FILTER: &str = "set_event_pid";

#[derive(Debug, Default)]
pub struct Filter {
    admitted: BTreeSet<i32>,
    is_written: bool,
}

impl Filter {
    pub fn is_written(&self) -> bool {
        self.is_written
    }

    /// Returns how many of the processes the kernel had not added by itself.
    pub fn admit(&mut self, instance: &Instance, in_scope: BTreeSet<i32>) -> Result<u64> {
        let new: Vec<i32> = in_scope.difference(&self.admitted).copied().collect();
        self.admitted = in_scope;
        let mut late = BTreeSet::new();
        // A second round finds the threads that began between the listing and the write.
        for _ in 0..if new.is_empty() { 0 } else { 2 } {
            let traced = traced_threads(instance)?;
            let threads = new.iter().flat_map(|pid| numbers_in(&format!("/proc/{pid}/task")));
            let missing: Vec<i32> = threads.filter(|tid| !traced.contains(tid)).collect();
            late.extend(missing.iter().copied().filter(|tid| self.admitted.contains(tid)));
            if !missing.is_empty() {
                instance.write(FILTER, String::from_iter(missing.iter().map(|tid| format!("{tid} "))))?;
                self.is_written = true;
            }
        }
        Ok(late.len() as u64)
    }
}

/// The living threads that the filter lets through.
pub fn traced_threads(instance: &Instance) -> Result<BTreeSet<i32>> {
    Ok(instance.read(FILTER)?.split_whitespace().filter_map(|tid| tid.parse().ok()).collect())
}
