//! The text that apps write to mark slices and counters, in OpenHarmony's old and new spellings and in Android's.
//!
//! ```
//! use hiprofiler_marker_format::{Kind, Marker, plain_name, tags};
//!
//! let marker = Marker::parse("B|42|H:FlushVsync|I39|frame=7\n").unwrap();
//! let Kind::Begin { name, .. } = marker.kind else { panic!() };
//! assert_eq!((marker.pid, name, plain_name(name)), (Some(42), "H:FlushVsync", "FlushVsync"));
//! assert_eq!((Some(marker.tags()), marker.arguments), (tags::by_name("ace"), "frame=7"));
//! ```

mod marker;
mod name;
mod safe;
pub mod tags;
mod vsync;

pub use marker::{Kind, Label, Marker};
pub use name::{Chain, plain_name};
pub use safe::make_safe;
pub use vsync::{Vsync, number_after};
