//! The names, types and sources of a table's columns.

use serde::{Deserialize, Serialize};

use crate::word::{Type, Word};

/// Describes a table. A row that is pushed has one word for each stored column, in order. The others take no space.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub(crate) name: String,
    pub(crate) columns: Vec<ColumnLayout>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ColumnLayout {
    pub name: String,
    pub kind: Type,
    pub source: Source,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Source {
    /// The position among the table's stored columns.
    Stored(usize),
    RowNumber,
    Constant(Word),
    Sum(usize, usize),
    Lookup {
        key: usize,
        table: String,
        column: String,
    },
}

impl Layout {
    /// A table with no columns yet.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), columns: Vec::new() }
    }

    /// Adds a stored column.
    pub fn stored(self, name: &str, kind: Type) -> Self {
        let position = self.stored_count();
        self.with(name, kind, Source::Stored(position))
    }

    /// Adds stored integer columns, whose names are separated by spaces.
    pub fn ints(self, names: &str) -> Self {
        names.split(' ').fold(self, |layout, name| layout.stored(name, Type::Int))
    }

    /// Adds a column that counts the rows from zero.
    pub fn row_number(self, name: &str) -> Self {
        self.with(name, Type::Int, Source::RowNumber)
    }

    /// Adds a column that is the same in every row.
    pub fn constant(self, name: &str, kind: Type, word: Word) -> Self {
        self.with(name, kind, Source::Constant(word))
    }

    /// Adds the sum of two earlier integer columns.
    pub fn sum(self, name: &str, first: &str, second: &str) -> Self {
        let source = Source::Sum(self.position(first), self.position(second));
        self.with(name, Type::Int, source)
    }

    /// Adds the integer column of the same name from `table`, at the row whose number is in the earlier column `key`.
    /// That table may be written later, which suits what is not known until the end, such as a thread's process.
    pub fn lookup(self, name: &str, key: &str, table: &str) -> Self {
        let source = Source::Lookup { key: self.position(key), table: table.into(), column: name.into() };
        self.with(name, Type::Int, source)
    }

    /// How many words a row has.
    pub fn stored_count(&self) -> usize {
        self.columns.iter().filter(|column| matches!(column.source, Source::Stored(_))).count()
    }

    fn position(&self, name: &str) -> usize {
        self.columns.iter().position(|column| column.name == name).expect("a column is derived from earlier ones")
    }

    fn with(mut self, name: &str, kind: Type, source: Source) -> Self {
        self.columns.push(ColumnLayout { name: name.into(), kind, source });
        self
    }
}
