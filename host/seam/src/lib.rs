//! The one seam between the daemon and a worker: the messages in `proto/`, and their framing on a socket.

mod channel;
mod conversation;

pub use channel::{Channel, ChannelError, widen_send_buffer};
pub use conversation::{Broken, Conversation, Host, Tap, Violation};
pub use messages::*;

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/hiprofiler.seam.rs"));
}

/// The most that a worker may send in one message, its bulk apart.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;
/// The largest record that a plugin may write.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// Longer log lines and failures are cut to this.
pub const MAX_TEXT_BYTES: usize = 4096;
/// About how much a probe hands over in one reply.
pub const BATCH_BYTES: usize = 256 << 10;

/// Moves the heap probe's options, which have the same fields in the WIT, the seam and the probe, into another type.
#[macro_export]
macro_rules! convert_heap_options {
    ($from:ident, $children:expr => $to:ident) => {
        $crate::convert_heap_options!($from, $children => $to: pids name next_launch blocks mappings min_size sample_interval
            max_frames frame_pointers release_stacks unmap_stacks buffer_kib blocked allocator_statistics)
    };
    ($from:ident, $children:expr => $to:ident: $($field:ident)*) => {
        $to { children: $children, $($field: $from.$field),* }
    };
}
