//! Weighted call stacks, whatever the weight is, with their reports, diffs and exports.
//!
//! ```
//! use hiprofiler_profile::{Frame, Profile, Sample, Unit, export, report};
//!
//! let mut profile = Profile::new("leaked", Unit::Bytes);
//! let frames = ["malloc", "main"].map(|function| profile.frame(Frame::named(function, "/bin/app")));
//! let (stack, thread) = (profile.stack(frames, true), profile.thread(7, 7, "app"));
//! profile.samples.push(Sample { stack, thread, weight: 4096, count: 2, time_ns: 0 });
//!
//! let mut text = Vec::new();
//! export::folded(&profile, false, &mut text).unwrap();
//! assert_eq!(text, b"main;malloc 4096\n");
//! report::Report::new(&profile, &report::Options::default()).write(&mut text).unwrap();
//! ```

mod columns;
pub mod diff;
pub mod export;
pub mod flame;
mod interner;
mod keys;
mod profile;
pub mod report;
mod tree;

pub use interner::Interner;
pub use keys::{Filter, Key, Label};
pub use profile::{Frame, FrameId, Profile, Sample, StackId, TRUNCATED, Thread, ThreadId, Unit};
