//! Finds rows without reading them all.

use std::hash::BuildHasher;
use std::ops::{Range, RangeInclusive};

use rustc_hash::FxBuildHasher;

use crate::store::{Column, Index};
use crate::word::Value;

impl<'a> Column<'a> {
    /// The rows of a [sorted](Column::is_sorted) column whose values lie in `values`.
    pub fn rows_within(&self, values: RangeInclusive<i64>) -> Range<usize> {
        let start = self.count_while(|word| word < *values.start());
        start..self.count_while(|word| word <= *values.end()).max(start)
    }

    fn count_while(&self, holds: impl Fn(i64) -> bool) -> usize {
        let (mut low, mut high) = (0, self.table.rows());
        while low < high {
            let middle = low.midpoint(high);
            if holds(self.word(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The rows that hold an integer or a text, in order. For a text, a few other rows may be among them.
    ///
    /// The first call builds an index of four bytes a row, which is kept for as long as the store.
    pub fn rows_with(&self, value: Value<'_>) -> &'a [u32] {
        let index = self.index().get_or_init(|| {
            let mut index = Index::default();
            for row in 0..self.table.rows() {
                if let Some(key) = key_of(self.value(row)) {
                    index.entry(key).or_default().push(u32::try_from(row).expect("a table has under 2^32 rows"));
                }
            }
            index
        });
        key_of(value).and_then(|key| index.get(&key)).map_or(&[], Vec::as_slice)
    }

    /// Whether [`Column::rows_with`] has built its index.
    pub fn is_indexed(&self) -> bool {
        self.index().get().is_some()
    }
}

fn key_of(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Int(number) => Some(number),
        Value::Text(text) => Some(FxBuildHasher.hash_one(text).cast_signed()),
        Value::Null | Value::Real(_) => None,
    }
}
