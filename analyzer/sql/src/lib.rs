//! Queries an imported trace through SQLite, which reads its columns as virtual tables.

mod database;
mod functions;
pub mod grid;
mod output;
mod plan;
#[cfg(unix)]
mod room;
mod virtual_table;

pub use database::{Database, Stopped, VIEWS};
pub use output::{Format, UnknownFormat};
#[cfg(unix)]
pub use room::keep_a_reserve;
pub use virtual_table::{declaration, quoted, sql_value};
