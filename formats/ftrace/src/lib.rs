//! The format files and ring buffer pages of Linux's ftrace, from little-endian kernels with 32- or 64-bit longs.
//!
//! Plugins link this crate, so it makes no system call and has no dependency.

mod event;
mod field;
mod merge;
mod page;
pub mod tables;
mod task_name;

pub use event::{Common, EventFormat};
pub use field::{Content, Field, Integer, Integers, Location, Value, until_nul};
pub use merge::Merger;
pub use page::{Cursor, Page, PageBuilder, PageError, PageLayout, Record};
pub use task_name::{KERNEL_NAME_BYTES, is_comm_of, is_named};

/// A line that a format file should not have, or the name of one that it lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FormatError {
    /// The whole line.
    BadLine(String),
    /// What is missing.
    Missing(&'static str),
}

impl std::fmt::Display for FormatError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::BadLine(line) => write!(f, "the kernel's format file has the unknown line {line:?}"),
            Self::Missing(what) => write!(f, "the kernel's format file has no usable `{what}`"),
        }
    }
}

impl std::error::Error for FormatError {}

#[inline]
fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
