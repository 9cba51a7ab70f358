//! What must hold for any input to each of our parsers.
//!
//! Each module has a [`Target`]. `fuzz/` runs them under libFuzzer, and this crate's test runs a few mutations of
//! their seeds, and each input in `findings/`.

pub mod config;
mod filled;
pub mod ftrace;
pub mod heap_ring;
pub mod marker_ring;
pub mod marker_text;
mod mutate;
pub mod package;
mod script;
pub mod signature;
mod traces;
pub mod worker;

use std::fmt::Display;
use std::fs::File;

use rustix::fs::{MemfdFlags, memfd_create};

pub use mutate::mutate;
pub use traces::{container, hiprof, htrace, perf_data, text_trace};

/// One parser.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    /// Panics when the parser does, or when what it gives breaks a rule.
    pub check: fn(&[u8]),
    /// Valid inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// The schema of the config parser's own tests, which has every kind of field.
const KINDS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kinds"));

#[track_caller]
fn assert_safe_to_print(text: impl Display) {
    let text = text.to_string();
    assert!(!text.chars().any(|letter| letter != '\n' && hiprofiler_text::is_active(letter)), "{text:?}");
}

fn memory_file() -> File {
    memfd_create("fuzz", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap().into()
}
