//! The daemon. From the outside in: `server` accepts connections, `service` speaks gRPC, a `session` belongs to a
//! caller, a `capture` runs plugins from the `catalog` and buffers their records, and the `broker` serves one
//! plugin's probe calls.

mod atomic_write;
mod broker;
mod caller;
mod capture;
mod catalog;
mod clock;
pub mod handover;
mod rest;
mod server;
mod service;
mod session;
mod settings;
pub mod trial;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use hiprofiler_home::Home;
pub use server::{Mode, serve};
pub use settings::{Limits, Settings};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A thread that panicked must not take other captures with it, and nothing under our locks is left half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
