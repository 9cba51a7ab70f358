//! Tables stored as columns in one file.
//!
//! Every cell is one [`Word`]. A [`Writer`] appends rows in bounded memory, a [`Sorter`] puts them in time order first,
//! and a [`Store`] maps the finished file and reads any cell in constant time.

mod block;
mod layout;
mod room;
mod search;
mod sink;
mod sorter;
mod store;
mod strings;
mod table_writer;
mod word;
mod writer;

pub use layout::Layout;
pub use room::check_room;
pub use sorter::Sorter;
pub use store::{Column, Store, Table};
pub use table_writer::TableWriter;
pub use word::{NULL, PENDING, Type, Value, Word, mixed_int, mixed_text, real, unmix};
pub use writer::Writer;
