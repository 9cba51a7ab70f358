//! `wit/` in Rust. `build/` generates a module for each interface that a plugin can import, which holds:
//!
//! - its types, which the probes take and give;
//! - `Request`, a call of one of its functions as it crosses the seam;
//! - `Serve`, its functions, for the daemon's broker to implement.
//!
//! It also generates [`worker_imports!`], the other side, which the sandbox expands since only it knows wasmtime.
//! docs/wit.md says how the contract may grow.

mod error;

use serde::{Deserialize, Serialize};

pub use generated::types::{Error as ProbeError, ErrorKind};
pub use generated::*;
pub use serde_bytes::ByteBuf;

#[allow(missing_docs, unused, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/contract.rs"));
}

/// A rule that a plugin broke, as a phrase: "it read /proc/stat, which its manifest does not ask for". It stops the
/// plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation(pub String);

/// Why a function that can fail was not served.
#[derive(Debug)]
pub enum Refusal {
    /// For the plugin to handle.
    Error(ProbeError),
    /// It stops the plugin.
    Violation(Violation),
}

impl From<ProbeError> for Refusal {
    fn from(error: ProbeError) -> Self {
        Self::Error(error)
    }
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

/// What serving a function that returns `result<T, error>` gives.
pub type Answer<T> = Result<T, Refusal>;

/// The frame that answers a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    /// An encoded `Result` of what the function returns, or of a [`Violation`].
    pub message: Vec<u8>,
    /// If the function returns a record, its first list of bytes or of flat records, which the message leaves empty.
    pub bulk: Vec<u8>,
}

impl Reply {
    /// One that has the function return `value`.
    pub fn new(value: &impl Serialize, bulk: Vec<u8>) -> Self {
        Self { message: hiprofiler_channel::encode(&Ok::<_, Violation>(value)), bulk }
    }

    fn of<T: Serialize>(answer: Answer<T>, take_bulk: fn(&mut T) -> Vec<u8>) -> Result<Self, Violation> {
        let mut result = match answer {
            Ok(value) => Ok(value),
            Err(Refusal::Error(error)) => Err(error),
            Err(Refusal::Violation(violation)) => return Err(violation),
        };
        let bulk = result.as_mut().map(take_bulk).unwrap_or_default();
        Ok(Self::new(&result, bulk))
    }
}

#[test]
fn a_heap_event_of_no_known_kind_is_refused() {
    use hiprofiler_channel::flat::{pack, unpack};

    let events = vec![heap::Event { kind: heap::EventKind::Resident, size: 7, ..Default::default() }; 2];
    let mut bytes = pack(&events);
    assert_eq!((bytes.len(), unpack(&bytes)), (80, Some(events)));
    assert_eq!(unpack::<heap::Event>(&bytes[..79]), None);
    bytes[40] += 1;
    assert_eq!(unpack::<heap::Event>(&bytes), None);
}
