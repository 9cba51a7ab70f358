//! Numbers for values that repeat.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Gives each distinct value a number, from 0 up.
#[derive(Debug, Clone)]
pub struct Interner<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    /// The value's number, which is new if the value is.
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    /// By number.
    pub fn values(&self) -> &[T] {
        &self.values
    }
}
