//! Turns names from a trace into names for SQL.

use std::collections::HashSet;

const LONGEST_NAME: usize = 120;

/// Hands out names that are plain identifiers and that differ from each other.
#[derive(Debug, Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// Begins with some names taken.
    pub fn besides(taken: &[&str]) -> Self {
        Self(taken.iter().map(|&name| name.into()).collect())
    }

    /// `wanted` in lower case with `_` for anything else, and with `_2`, `_3` and so on if that is taken.
    pub fn unique(&mut self, wanted: &str) -> String {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
        let base: String = wanted.chars().take(LONGEST_NAME).map(plain).collect();
        let mut candidates = [base.clone()].into_iter().chain((2u64..).map(|number| format!("{base}_{number}")));
        candidates.find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}
