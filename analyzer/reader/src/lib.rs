//! Opens a trace by its content, streams its sections and records, and decodes them by reflection.
//!
//! Nothing here trusts the file. Whatever is whole reaches the [`Visitor`], and the rest is reported as [`Damage`].

mod clocks;
mod content;
pub mod convert;
mod dump;
mod excerpt;
mod hiprof;
mod htrace;
mod info;
pub mod json;
pub mod limits;
mod parts;
mod receipt;
mod schemas;
mod source;
mod visitor;
mod weight;
mod window;

pub use clocks::boot_time;
pub use content::looks_like_event;
pub use dump::dump;
pub use excerpt::Excerpt;
pub use info::info;
pub use receipt::write_receipt_summary;
pub use schemas::{Schemas, Undecodable};
pub use source::{files_of, read};
pub use visitor::{Damage, Position, Record, Visitor};
pub use weight::is_too_heavy;
