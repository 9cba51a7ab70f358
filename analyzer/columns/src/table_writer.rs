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
    /// The rows of the block that is being filled, one after another.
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
        let end = self.tail.len() + self.columns.len();
        self.tail.extend_from_slice(head);
        // A loop, since for so few words a call to `memcpy` costs more than the copying.
        rest.iter().for_each(|&word| self.tail.push(word));
        assert!(self.tail.len() <= end, "a row has no more words than its table has columns");
        self.tail.resize(end, NULL);
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS) {
            self.end_block(HELD_BLOCKS);
        }
        self.rows - 1
    }

    /// Fills in a cell that was pushed as [`PENDING`] and has not been set since. `column` counts stored columns.
    #[inline]
    pub fn set(&mut self, row: usize, column: usize, word: Word) {
        let (block, at) = (row / ROWS, row % ROWS);
        if block == self.rows / ROWS {
            self.tail[at * self.columns.len() + column] = word;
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
    fn end_block(&mut self, may_hold: usize) {
        let width = self.columns.len();
        for (at, column) in self.columns.iter_mut().enumerate() {
            if !self.tail.is_empty() {
                column.held.push_back(self.tail.chunks_exact(width).map(|row| row[at]).collect());
            }
            column.write_held(&self.output.sink, may_hold);
        }
        self.tail.clear();
    }
}

impl ColumnWriter {
    fn write_held(&mut self, sink: &Sink, may_hold: usize) {
        while let Some(words) = self.held.front() {
            let is_sorted = words.is_sorted();
            let bounds = if is_sorted { (words[0], words[words.len() - 1]) } else { bounds_of(words.iter()) };
            let has_absent = bounds.0 <= PENDING && words.iter().copied().any(is_absent);
            if has_absent && self.held.len() <= may_hold && words.contains(&PENDING) {
                return;
            }
            self.is_unsorted = self.is_unsorted || has_absent || self.last > Some(words[0]) || !is_sorted;
            self.last = words.last().copied();
            let bounds = if has_absent { bounds_of(words.iter().filter(|&&word| !is_absent(word))) } else { bounds };
            self.written.push(Entry::write(words, bounds, has_absent, sink));
            self.held.pop_front();
        }
    }
}

fn bounds_of<'a>(words: impl Iterator<Item = &'a Word>) -> (Word, Word) {
    words.fold((Word::MAX, Word::MIN), |(low, high), &word| (low.min(word), high.max(word)))
}

impl Drop for TableWriter {
    fn drop(&mut self) {
        self.end_block(0);
        let sink = &self.output.sink;
        let stored = self.columns.iter().map(|column| {
            let entries: Vec<_> = column.written.iter().map(|entry| entry.to_bytes()).collect();
            WrittenColumn { entries: sink.append(entries.as_flattened()) as usize, is_sorted: !column.is_unsorted }
        });
        let table = WrittenTable { layout: self.layout.clone(), rows: self.rows, stored: stored.collect() };
        self.output.tables.borrow_mut().push(table);
    }
}
