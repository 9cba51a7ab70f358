//! The agent: a client of the daemon that sums its plugins' records by period, and feeds other people's back ends.
//!
//! `capture` keeps the plugins running and reads their records into `periods` and `metrics`. `delivery` encodes each
//! period into a spool, and empties that through `network`, which is a process of its own with no privileges.

#![allow(missing_docs, reason = "only the command uses it, and names say what comments would")]

mod agent;
mod budget;
mod capture;
pub mod config;
mod delivery;
mod metrics;
mod network;
mod origins;
mod periods;
mod pods;

pub use agent::run;
pub use network::{NETWORK_OPTION, network_main};

use std::time::Duration;

/// A task that ends when this is dropped.
struct Task(tokio::task::JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(tokio::task::spawn_local(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Says a fault once for as long as it lasts, and paces the tries.
#[derive(Default)]
struct Trouble {
    said: Option<String>,
    tries: u32,
}

impl Trouble {
    /// Returns the pause before the next try. It doubles up to a minute, and is spread so that a fleet is not in step.
    fn note(&mut self, fault: String) -> Duration {
        if self.said.as_ref() != Some(&fault) {
            hiprofiler_client::messages::warning(&fault);
        }
        (self.said, self.tries) = (Some(fault), self.tries.saturating_add(1));
        let spread = 1.0 - (hiprofiler_access::clock::boot_ns() / 1000 % 512) as f64 / 1024.0;
        Duration::from_secs((1 << (self.tries - 1).min(6)).min(60)).mul_f64(spread)
    }

    /// Returns whether there had been any.
    fn clear(&mut self) -> bool {
        std::mem::take(self).said.is_some()
    }
}
