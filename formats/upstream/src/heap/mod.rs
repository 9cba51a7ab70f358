//! `BatchNativeHookData`, in each of the encodings that a config can choose.

mod definitions;
mod encoding;
mod expand;
mod frames;
mod thread_names;
mod writer;

/// The types of `upstream/native_hook.proto`.
#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod messages {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));
}

pub use encoding::{Encoding, clock_id};
pub use expand::Expander;
pub use frames::{Frames, Named};
pub use thread_names::ThreadNames;
pub use writer::{Event, Writer};

/// The full name of the message of its records.
pub const MESSAGE: &str = "BatchNativeHookData";
