//! Chooses the rows that a scan needs to visit.
//!
//! SQLite checks every constraint again, so a plan may give too many rows but never too few. That leaves its rules for
//! comparing values of different types to SQLite.

use std::ops::Range;

use hiprofiler_columns::{Column, Store, Table, Type, Value};
use rusqlite::types::ValueRef;
use rusqlite::vtab::{IndexConstraintOp as Op, IndexInfo};

/// Fewer rows than this are quicker to visit than to look up.
const FEW_ROWS: usize = 16;
/// An index is not built for a scan that its range has already cut to this share of the table.
const NARROW_SHARE: usize = 64;
/// What a row costs through an index, against 1 in a scan. It makes a join that filters nothing scan the large table and
/// look up the small one, which builds no index and keeps the rows in time order.
const INDEX_COST: f64 = 4.0;

/// Tells SQLite what a scan will cost, and names the constraints whose values [`Rows::of`] wants, as in `3= 0<`.
pub fn choose(store: &Store, table: Table<'_>, info: &mut IndexInfo) {
    let columns: Vec<Column<'_>> = table.columns().collect();
    let column_of = |number: i32| columns.get(usize::try_from(number).ok()?);
    let (mut terms, mut used, mut rows) = (Vec::new(), Vec::new(), table.rows().max(1) as f64);
    let mut is_indexed = false;
    for (at, constraint) in info.constraints().enumerate().filter(|(_, constraint)| constraint.is_usable()) {
        let Some(column) = column_of(constraint.column()) else { continue };
        let is_exact = info.collation(at).is_ok_and(|collation| collation == "BINARY");
        let (sign, kept) = match constraint.operator() {
            Op::SQLITE_INDEX_CONSTRAINT_EQ if column.is_row_number() => ('=', 0.0),
            Op::SQLITE_INDEX_CONSTRAINT_EQ if column.kind() == Type::Int => ('=', share_of_one_value(store, column)),
            Op::SQLITE_INDEX_CONSTRAINT_EQ if column.kind() == Type::Text && is_exact => ('=', 0.1),
            Op::SQLITE_INDEX_CONSTRAINT_GT | Op::SQLITE_INDEX_CONSTRAINT_GE if column.is_sorted() => ('>', 0.1),
            Op::SQLITE_INDEX_CONSTRAINT_LT | Op::SQLITE_INDEX_CONSTRAINT_LE if column.is_sorted() => ('<', 0.1),
            _ => continue,
        };
        terms.push(format!("{}{sign}", constraint.column()));
        used.push(at);
        is_indexed |= sign == '=' && !column.is_sorted();
        rows = (rows * kept).max(1.0);
    }
    for (argument, at) in (1..).zip(used) {
        info.constraint_usage(at).set_argv_index(argument);
    }
    let order: Vec<_> = info.order_bys().map(|order| (order.column(), order.is_order_by_desc())).collect();
    if let [(column, is_descending)] = order[..]
        && column_of(column).is_some_and(Column::is_sorted)
    {
        info.set_order_by_consumed(true);
        info.set_idx_num(is_descending.into());
    }
    info.set_idx_str(&terms.join(" "));
    info.set_estimated_rows(rows as i64);
    info.set_estimated_cost(if is_indexed { INDEX_COST * (rows + 1.0) } else { rows });
}

/// The share of its table's rows that one value of an integer column is expected to have.
fn share_of_one_value(store: &Store, column: &Column<'_>) -> f64 {
    let values = match column.name() {
        "itid" | "tid" | "callid" | "ref" | "wakeup_from" | "waker_itid" => store.table("thread"),
        "ipid" | "pid" => store.table("process"),
        "filter_id" | "track_id" => store.table("track"),
        _ => None,
    };
    1.0 / values.map_or(100, |table| table.rows().max(1)) as f64
}

/// The rows that a scan has yet to visit.
#[derive(Debug, Default)]
pub struct Rows<'a> {
    /// Row numbers, or else positions in `listed`.
    left: Range<usize>,
    listed: Option<&'a [u32]>,
    is_descending: bool,
}

impl<'a> Rows<'a> {
    pub fn of<'v>(
        columns: &[Column<'a>],
        count: usize,
        (is_descending, terms): (bool, &str),
        values: impl Iterator<Item = ValueRef<'v>>,
    ) -> Self {
        let (mut range, mut equal) = (0..count, Vec::new());
        for (term, value) in terms.split(' ').zip(values) {
            let (number, sign) = term.split_at(term.len() - 1);
            let Some(column) = number.parse().ok().and_then(|number: usize| columns.get(number)) else { continue };
            match (column.kind(), value) {
                (_, ValueRef::Null) => range = 0..0,
                (Type::Int, _) if column.is_sorted() => {
                    let Some((low, high)) = bounds(value) else { continue };
                    let (low, high) =
                        (if sign == "<" { i64::MIN } else { low }, if sign == ">" { i64::MAX } else { high });
                    let rows = column.rows_within(low..=high);
                    range = range.start.max(rows.start)..range.end.min(rows.end);
                }
                (Type::Int, ValueRef::Integer(number)) => equal.push((column, Value::Int(number))),
                (Type::Text, ValueRef::Text(text)) => {
                    equal.extend(str::from_utf8(text).map(|text| (column, Value::Text(text))))
                }
                _ => {}
            }
        }
        let is_worthwhile =
            |column: &Column<'_>| range.len() > FEW_ROWS && (range.len() > count / NARROW_SHARE || column.is_indexed());
        let lists = equal.into_iter().filter(|(column, _)| is_worthwhile(column));
        let lists = lists.map(|(column, value)| {
            let rows = column.rows_with(value);
            let position = |row: usize| rows.partition_point(|&listed| (listed as usize) < row);
            &rows[position(range.start)..position(range.end)]
        });
        match lists.min_by_key(|rows| rows.len()) {
            Some(rows) => Self { left: 0..rows.len(), listed: Some(rows), is_descending },
            None => Self { left: range, listed: None, is_descending },
        }
    }
}

impl Iterator for Rows<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let at = if self.is_descending { self.left.next_back() } else { self.left.next() }?;
        Some(self.listed.map_or(at, |rows| rows[at] as usize))
    }
}

/// The integers on either side of a number.
fn bounds(value: ValueRef<'_>) -> Option<(i64, i64)> {
    match value {
        ValueRef::Integer(number) => Some((number, number)),
        ValueRef::Real(number) => Some((number.floor() as i64, number.ceil() as i64)),
        _ => None,
    }
}
