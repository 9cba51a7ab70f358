//! Writes a range of an imported trace for other tools.

mod edges;
pub mod perfetto;
pub mod sqlite;
pub mod systrace;
