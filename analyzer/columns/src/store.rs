//! Reads a finished file.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use memmap2::Mmap;
use rustc_hash::FxHashMap;

use crate::block::{ENTRY_SIZE, Entry, ROWS};
use crate::layout::Source;
use crate::strings;
use crate::word::{NULL, Type, Value, Word, unmix};
use crate::writer::{Catalog, MAGIC};

/// The rows of each integer, or of each text's hash, in order.
pub type Index = FxHashMap<i64, Vec<u32>>;

/// A file of tables, mapped into memory.
#[derive(Debug)]
pub struct Store {
    file: Mmap,
    catalog: Catalog,
    /// For each table, for each column.
    extras: Vec<Vec<Extra>>,
}

#[derive(Debug, Default)]
struct Extra {
    /// The table and the column that a lookup leads to.
    target: (usize, usize),
    index: OnceLock<Index>,
}

impl Store {
    /// Opens what [`Writer::finish`](crate::Writer::finish) completed. Nothing may write to the file afterwards.
    pub fn open(file: &File) -> io::Result<Self> {
        let broken = || io::Error::new(io::ErrorKind::InvalidData, "the file of tables is incomplete");
        // SAFETY: these files are private to their user and are never changed once finished, only unlinked.
        let file = unsafe { Mmap::map(file) }?;
        let (body, offset) = file.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk).ok_or_else(broken)?;
        let catalog = body.get(u64::from_le_bytes(*offset) as usize..).ok_or_else(broken)?;
        let mut store = Self { catalog: serde_json::from_slice(catalog)?, file, extras: Vec::new() };
        let extra = |source: &Source| match source {
            Source::Lookup { table, column, .. } => {
                let target = store.table(table)?.column(column)?;
                Some(Extra { target: (target.table.number, target.number), ..Extra::default() })
            }
            _ => Some(Extra::default()),
        };
        let tables = store.catalog.tables.iter();
        let extras = tables.map(|table| table.layout.columns.iter().map(|column| extra(&column.source)).collect());
        store.extras = extras.collect::<Option<_>>().ok_or_else(broken)?;
        Ok(store)
    }

    /// Every table, by name.
    pub fn tables(&self) -> impl Iterator<Item = Table<'_>> {
        (0..self.catalog.tables.len()).map(|number| Table { store: self, number })
    }

    /// The table of this name.
    pub fn table(&self, name: &str) -> Option<Table<'_>> {
        let number = self.catalog.tables.binary_search_by(|table| table.layout.name.as_str().cmp(name)).ok()?;
        Some(Table { store: self, number })
    }

    fn text(&self, word: Word) -> &str {
        let (chunk, place) = strings::split(word);
        strings::text_at(&self.file, self.catalog.text_chunks[chunk] as usize + place)
    }
}

/// One table of a [`Store`].
#[derive(Debug, Clone, Copy)]
pub struct Table<'a> {
    store: &'a Store,
    number: usize,
}

impl<'a> Table<'a> {
    /// Its name.
    pub fn name(self) -> &'a str {
        &self.store.catalog.tables[self.number].layout.name
    }

    /// How many rows it has.
    pub fn rows(self) -> usize {
        self.store.catalog.tables[self.number].rows
    }

    /// Its columns, in order.
    pub fn columns(self) -> impl Iterator<Item = Column<'a>> {
        let count = self.store.catalog.tables[self.number].layout.columns.len();
        (0..count).map(move |number| Column::new(self, number))
    }

    /// The column of this name.
    pub fn column(self, name: &str) -> Option<Column<'a>> {
        self.columns().find(|column| column.name() == name)
    }
}

/// One column of a [`Table`]. Reading a row that the table does not have is a bug.
#[derive(Debug, Clone, Copy)]
pub struct Column<'a> {
    pub(crate) table: Table<'a>,
    number: usize,
    kind: Type,
    source: &'a Source,
    /// Where a stored column's entries are.
    entries: usize,
}

impl<'a> Column<'a> {
    fn new(table: Table<'a>, number: usize) -> Self {
        let written = &table.store.catalog.tables[table.number];
        let layout = &written.layout.columns[number];
        let entries = if let Source::Stored(position) = layout.source { written.stored[position].entries } else { 0 };
        Self { table, number, kind: layout.kind, source: &layout.source, entries }
    }

    /// Its name.
    pub fn name(&self) -> &'a str {
        &self.table.store.catalog.tables[self.table.number].layout.columns[self.number].name
    }

    /// How many rows its table has.
    pub fn rows(&self) -> usize {
        self.table.rows()
    }

    /// The type of its cells.
    pub fn kind(&self) -> Type {
        self.kind
    }

    /// Whether it counts the rows from zero.
    pub fn is_row_number(&self) -> bool {
        matches!(self.source, Source::RowNumber)
    }

    /// Whether it holds integers that never go down, and no NULL.
    pub fn is_sorted(&self) -> bool {
        match *self.source {
            _ if self.kind != Type::Int => false,
            Source::Stored(position) => self.table.store.catalog.tables[self.table.number].stored[position].is_sorted,
            Source::RowNumber => true,
            Source::Lookup { key, .. } => self.sibling(key).is_sorted() && self.target().is_sorted(),
            Source::Constant(_) | Source::Sum(..) => false,
        }
    }

    /// A cell as it is stored.
    #[inline]
    pub fn word(&self, row: usize) -> Word {
        let file = &self.table.store.file;
        match *self.source {
            Source::Stored(_) => Entry::at(file, self.entries + row / ROWS * ENTRY_SIZE).read(file, row % ROWS),
            Source::RowNumber => row as Word,
            Source::Constant(word) => word,
            _ => self.derived(row).unwrap_or(NULL),
        }
    }

    fn derived(&self, row: usize) -> Option<Word> {
        match *self.source {
            Source::Sum(first, second) => self.sibling(first).int(row)?.checked_add(self.sibling(second).int(row)?),
            Source::Lookup { key, .. } => self.target().int(self.sibling(key).int(row)? as usize),
            _ => None,
        }
    }

    /// A cell of any type.
    #[inline]
    pub fn value(&self, row: usize) -> Value<'a> {
        let word = self.word(row);
        match unmix(self.kind, word) {
            _ if word == NULL => Value::Null,
            (Type::Real, bits) => Value::Real(f64::from_bits(bits.cast_unsigned())),
            (Type::Text, text) => Value::Text(self.table.store.text(text)),
            (Type::Int | Type::Mixed, number) => Value::Int(number),
        }
    }

    /// A cell, if it is an integer.
    #[inline]
    pub fn int(&self, row: usize) -> Option<i64> {
        if let Value::Int(number) = self.value(row) { Some(number) } else { None }
    }

    /// A cell, if it is a text.
    pub fn text(&self, row: usize) -> Option<&'a str> {
        if let Value::Text(text) = self.value(row) { Some(text) } else { None }
    }

    pub(crate) fn index(&self) -> &'a OnceLock<Index> {
        &self.table.store.extras[self.table.number][self.number].index
    }

    fn sibling(&self, number: usize) -> Self {
        Self::new(self.table, number)
    }

    fn target(&self) -> Self {
        let (table, column) = self.table.store.extras[self.table.number][self.number].target;
        Self::new(Table { store: self.table.store, number: table }, column)
    }
}
