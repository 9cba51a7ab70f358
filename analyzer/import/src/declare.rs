//! Turns one declaration of a table into its layout and a struct of its columns, so that a wrong name does not compile.

use hiprofiler_columns::{Layout, NULL, Table, TableWriter, Type, Writer};

/// What a column holds. A row that is pushed has a word for each column of the first three kinds.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Int,
    Real,
    Text,
    RowNumber,
    Null,
    Zero,
    RealZero,
    Always(&'static str),
    /// Of two earlier columns.
    Sum(&'static str, &'static str),
    /// An earlier column, and the table whose column of this name it is a row of.
    Lookup(&'static str, &'static str),
}

type Columns = &'static [(&'static str, Kind)];

/// The columns of one of the tables that every trace has.
pub trait Declared<'a> {
    /// In SQL.
    const NAME: &'static str;
    #[doc(hidden)]
    const COLUMNS: Columns;

    #[doc(hidden)]
    fn of(table: Table<'a>) -> Self;
}

macro_rules! tables {
    ($($table:ident $name:literal { $($($column:ident)+ : $kind:expr),+ })+) => {$(
        #[derive(Debug, Clone, Copy)]
        pub struct $table<'a> {
            $($(pub $column: hiprofiler_columns::Column<'a>,)+)+
        }

        impl<'a> $crate::declare::Declared<'a> for $table<'a> {
            const NAME: &'static str = $name;
            const COLUMNS: &'static [(&'static str, $crate::declare::Kind)] = &[$($((stringify!($column), $kind),)+)+];

            fn of(table: hiprofiler_columns::Table<'a>) -> Self {
                let mut columns = table.columns();
                Self { $($($column: columns.next().expect("it was written by this declaration"),)+)+ }
            }
        }
    )+};
}
pub(crate) use tables;

pub fn layout<'a, T: Declared<'a>>(writer: &Writer) -> Layout {
    layout_named::<T>(T::NAME, writer)
}

/// For one of several tables with the same columns.
pub fn layout_named<'a, T: Declared<'a>>(name: &str, writer: &Writer) -> Layout {
    T::COLUMNS.iter().fold(Layout::new(name), |layout, &(name, kind)| {
        let name = name.trim_start_matches("r#");
        match kind {
            Kind::Int => layout.stored(name, Type::Int),
            Kind::Real => layout.stored(name, Type::Real),
            Kind::Text => layout.stored(name, Type::Text),
            Kind::RowNumber => layout.row_number(name),
            Kind::Null => layout.constant(name, Type::Int, NULL),
            Kind::Zero => layout.constant(name, Type::Int, 0),
            Kind::RealZero => layout.constant(name, Type::Real, 0),
            Kind::Always(text) => layout.constant(name, Type::Text, writer.text(text)),
            Kind::Sum(first, second) => layout.sum(name, first, second),
            Kind::Lookup(key, table) => layout.lookup(name, key, table),
        }
    })
}

/// Begins to write a table.
pub fn begin<'a, T: Declared<'a>>(writer: &Writer) -> TableWriter {
    writer.table(layout::<T>(writer))
}

/// Where a column is in a row that is pushed. In a constant, a wrong name does not compile.
pub const fn position<'a, T: Declared<'a>>(name: &str) -> usize {
    let (mut at, mut stored) = (0, 0);
    while !T::COLUMNS[at].0.eq_ignore_ascii_case(name) {
        stored += matches!(T::COLUMNS[at].1, Kind::Int | Kind::Real | Kind::Text) as usize;
        at += 1;
    }
    stored
}
