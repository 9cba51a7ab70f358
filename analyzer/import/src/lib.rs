//! Imports any trace into the tables that every report, export and page reads.
//!
//! An import has two passes. `decode` reads the file once, and turns each thing in it into a few words on a queue that
//! sorts by time. `build` takes them off in order, follows threads, CPUs and slices, and appends rows to columns.
//! A new source of data is a decoder, and a builder too if its rows depend on what came before them.

mod build;
mod cache;
mod coverage;
mod declare;
mod decode;
mod events;
pub mod histogram;
mod import;
mod kinds;
mod ledger;
mod names;
mod queue;
mod rows;
mod series;
pub mod state;
mod storage_error;
pub mod tables;
mod time;
mod trace;

pub use build::SOFTIRQS;
pub use declare::Declared;
pub use decode::live::{LiveReader, Metric, Readings};
pub use events::{KernelEvent, KernelEvents};
pub use rows::{Loss, Process, Sample, SchedSlice, Slice, Thread, ThreadState, Track, TrackSlice};
pub use series::{Home, KERNEL_SOURCES};
pub use time::{Moment, ParseTimeError, TimeRange, parse_duration};
pub use trace::{MARGIN, Options, Trace};
