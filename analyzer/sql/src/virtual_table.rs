//! Shows one table of a store to SQLite.

use std::ffi::c_int;
use std::sync::Arc;

use hiprofiler_columns::{Column, Store, Table, Type, Value};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::vtab::{Context, CreateVTab, Filters, IndexInfo, VTab, VTabConfig, VTabConnection, VTabCursor, VTabKind};
use rusqlite::{Error, Result, ffi};

use crate::plan::{self, Rows};

/// Is made by `CREATE VIRTUAL TABLE name USING ...`, for the store's table of that name.
#[repr(C)]
pub struct VirtualTable {
    base: ffi::sqlite3_vtab,
    store: Arc<Store>,
    name: String,
}

impl VirtualTable {
    fn table(&self) -> Result<Table<'_>> {
        self.store.table(&self.name).ok_or_else(|| Error::ModuleError(format!("the trace has no table {}", self.name)))
    }
}

// SAFETY: the type is `repr(C)` and begins with `sqlite3_vtab`.
unsafe impl<'vtab> VTab<'vtab> for VirtualTable {
    type Aux = Arc<Store>;
    type Cursor = Cursor<'vtab>;

    fn connect(db: &mut VTabConnection, store: Option<&Arc<Store>>, arguments: &[&[u8]]) -> Result<(String, Self)> {
        let (Some(store), [_module, _database, name]) = (store, arguments) else {
            return Err(Error::ModuleError("a table of the trace takes no arguments".into()));
        };
        db.config(VTabConfig::Innocuous)?;
        let this =
            Self { base: ffi::sqlite3_vtab::default(), store: store.clone(), name: str::from_utf8(name)?.into() };
        Ok((declaration(this.table()?), this))
    }

    fn best_index(&self, info: &mut IndexInfo) -> Result<()> {
        plan::choose(&self.store, self.table()?, info);
        Ok(())
    }

    fn open(&'vtab mut self) -> Result<Cursor<'vtab>> {
        let table = self.table()?;
        let base = ffi::sqlite3_vtab_cursor::default();
        Ok(Cursor { base, columns: table.columns().collect(), count: table.rows(), rows: Rows::default(), row: None })
    }
}

impl CreateVTab<'_> for VirtualTable {
    const KIND: VTabKind = VTabKind::Default;
}

#[repr(C)]
pub struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    columns: Vec<Column<'a>>,
    count: usize,
    rows: Rows<'a>,
    row: Option<usize>,
}

// SAFETY: the type is `repr(C)` and begins with `sqlite3_vtab_cursor`.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, is_descending: c_int, terms: Option<&str>, values: &Filters<'_>) -> Result<()> {
        self.rows = Rows::of(&self.columns, self.count, (is_descending != 0, terms.unwrap_or("")), values.iter());
        self.next()
    }

    fn next(&mut self) -> Result<()> {
        self.row = self.rows.next();
        Ok(())
    }

    fn eof(&self) -> bool {
        self.row.is_none()
    }

    fn column(&self, context: &mut Context, number: c_int) -> Result<()> {
        context.set_result(&sql_value(self.row.map_or(Value::Null, |row| self.columns[number as usize].value(row))))
    }

    fn rowid(&self) -> Result<i64> {
        Ok(self.row.unwrap_or(0) as i64)
    }
}

/// A cell as SQLite takes it.
pub fn sql_value(value: Value<'_>) -> ToSqlOutput<'_> {
    ToSqlOutput::Borrowed(match value {
        Value::Null => ValueRef::Null,
        Value::Int(number) => ValueRef::Integer(number),
        Value::Real(number) => ValueRef::Real(number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
    })
}

/// The `CREATE TABLE` statement for a table's columns.
pub fn declaration(table: Table<'_>) -> String {
    let declare = |column: Column<'_>| {
        let kind = match column.kind() {
            Type::Int => " INTEGER",
            Type::Real => " REAL",
            Type::Text => " TEXT",
            Type::Mixed => "",
        };
        quoted(column.name()) + kind
    };
    format!("CREATE TABLE {} ({})", quoted(table.name()), table.columns().map(declare).collect::<Vec<_>>().join(", "))
}

/// A name as it is written in a statement.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
