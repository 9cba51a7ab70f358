//! The one writer of upstream's encodings of kernel events and of the heap. Plugins run it in the sandbox for a capture
//! that wants those, and the commands run it to convert a file.

pub mod heap;
pub mod kernel;

/// A record ends with the event that takes it past this size.
const RECORD_BYTES: usize = 1 << 20;
