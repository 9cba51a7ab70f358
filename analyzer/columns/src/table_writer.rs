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
    rows: usize,
}

#[derive(Debug, Default)]
struct ColumnWriter {
    written: Vec<Entry>,
    held: VecDeque<Vec<Word>>,
    tail: Vec<Word>,
    last: Option<Word>,
    is_unsorted: bool,
}

impl TableWriter {
    pub(crate) fn new(output: Rc<Output>, layout: Layout) -> Self {
        let columns = (0..layout.stored_count()).map(|_| ColumnWriter::default()).collect();
        Self { output, layout, columns, rows: 0 }
    }

    /// How many rows have been pushed, which is the number of the next one.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Appends a row, and returns its number. Columns beyond the words given are NULL.
    #[inline]
    pub fn push(&mut self, words: &[Word]) -> usize {
        self.push_parts(&[], words)
    }

    /// Appends the row that is `head` followed by `rest`.
    #[inline]
    pub fn push_parts(&mut self, head: &[Word], rest: &[Word]) -> usize {
        let (first, others) = self.columns.split_at_mut(head.len());
        let (second, missing) = others.split_at_mut(rest.len());
        for (columns, words) in [(first, head), (second, rest)] {
            columns.iter_mut().zip(words).for_each(|(column, &word)| column.tail.push(word));
        }
        missing.iter_mut().for_each(|column| column.tail.push(NULL));
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS) {
            self.columns.iter_mut().for_each(|column| column.end_block(&self.output.sink, HELD_BLOCKS));
        }
        self.rows - 1
    }

    /// Fills in a cell that was pushed as [`PENDING`] and has not been set since. `column` counts stored columns.
    #[inline]
    pub fn set(&mut self, row: usize, column: usize, word: Word) {
        let column = &mut self.columns[column];
        let (block, at) = (row / ROWS, row % ROWS);
        match block.checked_sub(column.written.len()) {
            Some(held) => column.held.get_mut(held).unwrap_or(&mut column.tail)[at] = word,
            None => {
                let offset = column.written[block].offset + (at * size_of::<Word>()) as u64;
                self.output.sink.overwrite(offset, &word.to_le_bytes());
            }
        }
    }
}

impl ColumnWriter {
    fn end_block(&mut self, sink: &Sink, may_hold: usize) {
        if !self.tail.is_empty() {
            self.held.push_back(std::mem::replace(&mut self.tail, Vec::with_capacity(ROWS)));
        }
        loop {
            let is_over = self.held.len() > may_hold;
            let Some(words) = self.held.pop_front_if(|words| is_over || !words.contains(&PENDING)) else { return };
            self.is_unsorted = self.is_unsorted
                || self.last > Some(words[0])
                || !words.is_sorted()
                || words.iter().copied().any(is_absent);
            self.last = words.last().copied();
            self.written.push(Entry::write(&words, sink));
        }
    }
}

impl Drop for TableWriter {
    fn drop(&mut self) {
        let sink = &self.output.sink;
        let stored = self.columns.iter_mut().map(|column| {
            column.end_block(sink, 0);
            let entries: Vec<_> = column.written.iter().map(|entry| entry.to_bytes()).collect();
            WrittenColumn { entries: sink.append(entries.as_flattened()) as usize, is_sorted: !column.is_unsorted }
        });
        let table = WrittenTable { layout: self.layout.clone(), rows: self.rows, stored: stored.collect() };
        self.output.tables.borrow_mut().push(table);
    }
}
