//! Numbers for values that repeat.

use std::hash::Hash;

use indexmap::IndexSet;
use indexmap::set::Slice;
use rustc_hash::FxBuildHasher;

/// Gives each distinct value a number, from 0 up.
#[derive(Debug, Clone)]
pub struct Interner<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    /// The value's number, which is new if the value is.
    pub fn number(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    /// By number.
    pub fn values(&self) -> &Slice<T> {
        self.0.as_slice()
    }
}
