//! Runs a plugin behind two walls: wasmtime, inside a confined worker process.
//!
//! The daemon holds a [`Worker`]. The process behind it runs [`worker_main`], and reaches the world only through
//! the seam.

mod engine;
mod guest;
mod imports;
mod limiter;
mod serve;
mod unwinder;
mod worker;

pub use engine::engine_hash;
pub use hiprofiler_seam::{Host, Tap, Violation};
pub use serve::{WORKER_FLAG, serve, worker_main};
pub use worker::{Failure, Worker};
