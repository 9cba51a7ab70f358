//! Appends the rows of one table.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::block::{Entry, ROWS};
use crate::layout::Layout;
use crate::sink::Sink;
use crate::word::{NULL, PENDING, Word, is_absent};

/// How many full blocks a column keeps in memory for the sake of a pending cell. Filling in an older one costs a
/// system call, which only a slice that outlasts half a million others needs.
const HELD_BLOCKS: usize = 512;
/// Not a power of two, or the cells of a row would all compete for one place in the processor's cache.
const STRIDE: usize = ROWS + 8;

/// What all the tables of a file share.
#[derive(Debug)]
pub(crate) struct Output {
    pub sink: Sink,
    pub tables: RefCell<Vec<WrittenTable>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WrittenTable {
    pub layout: Layout,
    pub rows: usize,
    pub stored: Vec<WrittenColumn>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WrittenColumn {
    /// Where the entries of its blocks are.
    pub entries: usize,
    pub is_sorted: bool,
}

/// A table that is being written. Dropping it completes the table.
#[derive(Debug)]
pub struct TableWriter {
    output: Rc<Output>,
    layout: Layout,
    columns: Vec<ColumnWriter>,
    /// The block that is being filled, one column after another, each [`STRIDE`] long.
    tail: Vec<Word>,
    rows: usize,
}

#[derive(Debug, Default)]
struct ColumnWriter {
    written: Vec<Entry>,
    held: VecDeque<Vec<Word>>,

    last: Option<Word>,
    is_unsorted: bool,
}

impl TableWriter {
    pub(crate) fn new(output: Rc<Output>, layout: Layout) -> Self {
        let columns = (0..layout.stored_count()).map(|_| ColumnWriter::default()).collect();
        Self { output, layout, columns, tail: Vec::new(), rows: 0 }
    }

    /// How many rows have been pushed, which is the number of the next one.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Appends a row, and returns its number. Columns beyond the words given are NULL.
    #[inline(always)]
    pub fn push(&mut self, words: &[Word]) -> usize {
        self.push_parts(words, &[])
    }

    /// Appends the row that is `head` followed by `rest`.
    #[inline(always)]
    pub fn push_parts(&mut self, head: &[Word], rest: &[Word]) -> usize {
        assert!(head.len() + rest.len() <= self.columns.len(), "a row has no more words than its table has columns");
        // Many tables stay empty.
        if self.tail.is_empty() {
            self.tail.resize(self.columns.len() * STRIDE, NULL);
        }
        let (at, columns) = (self.rows % ROWS, self.tail.as_chunks_mut::<STRIDE>().0);
        let (first, others) = columns.split_at_mut(head.len());
        first.iter_mut().zip(head).for_each(|(column, &word)| column[at] = word);
        others.iter_mut().zip(rest).for_each(|(column, &word)| column[at] = word);
        others[rest.len()..].iter_mut().for_each(|column| column[at] = NULL);
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS) {
            self.end_block(ROWS, HELD_BLOCKS);
        }
        self.rows - 1
    }

    /// Fills in a cell that was pushed as [`PENDING`] and has not been set since. `column` counts stored columns.
    #[inline]
    pub fn set(&mut self, row: usize, column: usize, word: Word) {
        let (block, at) = (row / ROWS, row % ROWS);
        if block == self.rows / ROWS {
            self.tail[column * STRIDE + at] = word;
            return;
        }
        let column = &mut self.columns[column];
        match block.checked_sub(column.written.len()) {
            Some(held) => column.held[held][at] = word,
            None => {
                let offset = column.written[block].offset + (at * size_of::<Word>()) as u64;
                self.output.sink.overwrite(offset, &word.to_le_bytes());
            }
        }
    }

    #[inline(never)]
    fn end_block(&mut self, rows: usize, may_hold: usize) {
        let sink = &self.output.sink;
        for (column, words) in self.columns.iter_mut().zip(self.tail.chunks(STRIDE)) {
            if rows > 0 && !(column.held.is_empty() && column.write(&words[..rows], may_hold > 0, sink)) {
                column.held.push_back(words[..rows].into());
            }
            while let Some(words) = column.held.pop_front() {
                if !column.write(&words, column.held.len() < may_hold, sink) {
                    column.held.push_front(words);
                    break;
                }
            }
        }
    }
}

impl ColumnWriter {
    /// Returns false for a block that waits for a pending cell.
    fn write(&mut self, words: &[Word], may_wait: bool, sink: &Sink) -> bool {
        // Pending cells are among the latest.
        if may_wait && words.iter().rev().take(64).any(|&word| word == PENDING) {
            return false;
        }
        let is_sorted = words.is_sorted();
        let bounds = if is_sorted { (words[0], words[words.len() - 1]) } else { bounds_of(words.iter()) };
        let has_absent = bounds.0 <= PENDING && words.iter().copied().any(is_absent);
        if has_absent && may_wait && words.contains(&PENDING) {
            return false;
        }
        self.is_unsorted = self.is_unsorted || has_absent || self.last > Some(words[0]) || !is_sorted;
        self.last = words.last().copied();
        let bounds = if has_absent { bounds_of(words.iter().filter(|&&word| !is_absent(word))) } else { bounds };
        self.written.push(Entry::write(words, bounds, has_absent, sink));
        true
    }
}

fn bounds_of<'a>(words: impl Iterator<Item = &'a Word>) -> (Word, Word) {
    words.fold((Word::MAX, Word::MIN), |(low, high), &word| (low.min(word), high.max(word)))
}

impl Drop for TableWriter {
    fn drop(&mut self) {
        self.end_block(self.rows % ROWS, 0);
        let sink = &self.output.sink;
        let stored = self.columns.iter().map(|column| {
            let entries: Vec<_> = column.written.iter().map(|entry| entry.to_bytes()).collect();
            WrittenColumn { entries: sink.append(entries.as_flattened()) as usize, is_sorted: !column.is_unsorted }
        });
        let table = WrittenTable { layout: self.layout.clone(), rows: self.rows, stored: stored.collect() };
        self.output.tables.borrow_mut().push(table);
    }
}
