//! A map for the kernel's numbers, which are looked up several times for each event.

use hiprofiler_columns::Word;
use rustc_hash::FxHashMap;

/// An array for the numbers below `LIMIT`. Only a damaged trace has others, and they must not make the array huge.
#[derive(Debug, Default)]
pub struct ByNumber<T, const LIMIT: usize> {
    usual: Vec<T>,
    others: FxHashMap<Word, T>,
}

impl<T: Default, const LIMIT: usize> ByNumber<T, LIMIT> {
    /// The value of a number, which is the default at first.
    #[inline(always)]
    pub fn at(&mut self, number: Word) -> &mut T {
        if (number as usize) < self.usual.len() { &mut self.usual[number as usize] } else { self.beyond(number) }
    }

    #[cold]
    fn beyond(&mut self, number: Word) -> &mut T {
        if number as usize >= LIMIT {
            return self.others.entry(number).or_default();
        }
        self.usual.resize_with(number as usize + 1, T::default);
        &mut self.usual[number as usize]
    }
}
