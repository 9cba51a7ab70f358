//! Call stacks with the sum of one weight for each thread, whatever the weight is, and their reports and diffs.
//!
//! ```
//! use hiprofiler_analysis::profile::{Frame, Profile, Thread, Unit, report};
//!
//! let mut profile = Profile::new("leaked", Unit::Bytes);
//! let frames = ["malloc", "main"].map(|function| profile.frame(Frame::named(function, "/bin/app")));
//! let stack = profile.stack(frames.into());
//! profile.add(Thread { pid: 7, tid: 7, name: "app" }, stack, 4096, 2);
//! assert_eq!(report::Report::new(&profile, &report::Options::default()).rows[0].label.symbol, Some("malloc"));
//! ```

mod columns;
pub mod diff;
pub mod flame;
mod interner;
mod keys;
pub mod report;
mod sums;
pub mod tree;
mod unit;

pub use hiprofiler_stack_format::TRUNCATED;
pub use interner::Interner;
pub use keys::{Key, Label};
pub use sums::{Frame, FrameId, Profile, StackId, Sum, Thread, ThreadId, file_name, percent};
pub use unit::Unit;
