//! What every client of a daemon does: connect, build a request, record to a file, install a plugin, and open a trace.

#![allow(missing_docs, reason = "only the commands and the control page use it, and names say what comments would")]

pub mod call;
pub mod capture;
pub mod child;
pub mod config;
pub mod connection;
pub mod convert;
mod debuginfod;
pub mod installation;
#[cfg(target_os = "linux")]
pub mod launch;
pub mod live;
pub mod messages;
pub mod output;
#[cfg(not(target_os = "linux"))]
mod pc;
pub mod request;
pub mod signals;
pub mod snapshot;
pub mod traces;

use anyhow::Result;
#[cfg(not(target_os = "linux"))]
pub use pc::launch;

/// Everything here runs on one thread: the work is in the plugins' own threads and processes.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    runtime.shutdown_background();
    result
}
