//! Reads perf.data from hiprofiler, Linux perf, hiperf and simpleperf, into samples with named stacks.
//!
//! The dialects share a frame and the kernel's records, and differ in their strings, their own record types and their
//! symbol sections. Nothing in a file is trusted: what is whole is kept, and the rest is counted.

mod bytes;
mod embedded;
mod event;
mod features;
mod file;
mod record;
mod replay;
mod resolve;

use std::path::PathBuf;

use hiprofiler_profile::Interner;
pub use hiprofiler_stacks::{Line, Name};

/// The samples of one or more perf.data files, as the parts of a split capture are.
#[derive(Debug, Default)]
pub struct Recording {
    /// What was sampled.
    pub events: Interner<Event>,
    /// In time order within each file.
    pub samples: Vec<Sample>,
    /// The `samples` whose thread was still off the CPU when their file ended. They last until its sampling stopped,
    /// or else until its last record.
    pub open_waits: Vec<usize>,
    /// Whether the latest file says when its sampling stopped.
    pub knows_its_end: bool,
    /// Each a list of `places`, innermost first.
    pub stacks: Interner<Box<[u32]>>,
    /// The addresses in stacks.
    pub places: Vec<Place>,
    /// What those are in.
    pub binaries: Interner<Binary>,
    /// Threads, under each name that they had.
    pub threads: Interner<hiprofiler_profile::Thread>,
    /// Facts of the machine and the run, by SmartPerf's names where it has one.
    pub details: Interner<(&'static str, String)>,
    /// Samples that the recorder says were lost.
    pub lost: u64,
    /// Where that happened.
    pub gaps: Vec<Gap>,
    /// What could not be read, as sentences.
    pub warnings: Vec<String>,
}

impl Recording {
    /// Reads a file. Binaries in the `symfs` folders give names in place of the file's own symbols.
    pub fn add(&mut self, bytes: &[u8], symfs: &[PathBuf]) -> anyhow::Result<()> {
        replay::replay(&file::PerfFile::parse(bytes)?, symfs, self);
        Ok(())
    }
}

/// An event that was sampled.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Event {
    /// As its recorder spelled it.
    pub name: String,
    /// The kernel's `type`.
    pub kind: u32,
    /// The kernel's `config`.
    pub config: u64,
    /// Whether its samples are the stacks with which threads left the CPU.
    pub is_off_cpu: bool,
    /// Linux's number for the clock of its times, if the recorder chose one.
    pub clock_id: Option<u32>,
}

/// One sample. Its numbers are indexes into the [`Recording`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Sample {
    pub time_ns: u64,
    pub event: u32,
    pub thread: u32,
    pub stack: u32,
    pub cpu: Option<u32>,
    /// How many events it stands for.
    pub period: u64,
    /// The time that it stands for, on the CPU or off it, where that is known.
    pub duration_ns: Option<u64>,
}

/// Samples were lost somewhere between a CPU's last sample and the kernel's report of the loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Gap {
    pub from_ns: u64,
    pub to_ns: u64,
    /// The event whose clock those times are in.
    pub event: u32,
    pub cpu: Option<u32>,
    pub samples: u64,
}

/// An address in a stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    /// In the process, as it was recorded.
    pub address: u64,
    /// An index into [`Recording::binaries`].
    pub binary: u32,
    /// The offset of `address` in that binary.
    pub offset: u64,
    /// What is there.
    pub name: Name,
}

/// A file with code.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Binary {
    /// On the machine that was recorded.
    pub path: String,
    /// Empty if not known.
    pub build_id: Vec<u8>,
}
