//! A list that can sum up any run of its items without reading them all.

use std::ops::Range;

const BLOCK: usize = 64;

/// An item that can be summed up with its neighbours.
pub trait Summable {
    type Sum: Copy;

    fn sum(&self) -> Self::Sum;
    fn join(earlier: Self::Sum, later: Self::Sum) -> Self::Sum;
}

pub struct Summed<T: Summable> {
    pub items: Vec<T>,
    /// The sum of each whole block of items.
    blocks: Vec<T::Sum>,
}

impl<T: Summable> Summed<T> {
    pub fn new(items: Vec<T>) -> Self {
        let blocks = items.as_chunks::<BLOCK>().0.iter().flat_map(|block| block.iter().map(T::sum).reduce(T::join));
        Self { blocks: blocks.collect(), items }
    }

    /// `None` for an empty run.
    pub fn sum(&self, run: Range<usize>) -> Option<T::Sum> {
        let singly = |run: Range<usize>| self.items[run].iter().map(T::sum);
        let (first, end) = (run.start.div_ceil(BLOCK), run.end / BLOCK);
        if first >= end {
            return singly(run).reduce(T::join);
        }
        let blocks = self.blocks[first..end].iter().copied();
        singly(run.start..first * BLOCK).chain(blocks).chain(singly(end * BLOCK..run.end)).reduce(T::join)
    }

    /// The first item after `from` for which `holds` is false. It is usually near, so the search widens from there.
    pub fn run_end(&self, from: usize, holds: impl Fn(&T) -> bool) -> usize {
        let (rest, mut reach) = (&self.items[from + 1..], 1);
        while rest.get(reach - 1).is_some_and(&holds) {
            reach *= 2;
        }
        from + 1 + reach / 2 + rest[reach / 2..reach.min(rest.len())].partition_point(holds)
    }
}

/// A stretch of time, cut into steps of about a pixel. Steps count from 0, so panning does not change what they hold.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub from: i64,
    pub to: i64,
    pub step: i64,
}

impl Grid {
    pub fn end_of_step(self, time: i64) -> i64 {
        time.saturating_add(self.step - time.rem_euclid(self.step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Summable for usize {
        type Sum = usize;

        fn sum(&self) -> usize {
            *self
        }

        fn join(earlier: usize, later: usize) -> usize {
            earlier + later
        }
    }

    #[test]
    fn every_run_has_the_sum_and_the_end_that_counting_gives() {
        let list = Summed::new((0..3 * BLOCK + 5).collect::<Vec<usize>>());
        for start in 0..list.items.len() {
            assert_eq!(list.sum(start..start), None);
            for end in start + 1..=list.items.len() {
                assert_eq!(list.sum(start..end), Some((start..end).sum()));
                assert_eq!(list.run_end(start, |&item| item < end), end);
            }
        }
    }
}
