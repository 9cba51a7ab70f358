//! Write a hiprofiler plugin in Rust: implement [`Plugin`], and name it in [`export_plugin!`].
//!
//! ```
//! use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files};
//!
//! struct Load;
//!
//! impl Plugin for Load {
//!     // Real plugins name the types that `include_messages!` generates from their `.proto` files.
//!     type Config = ();
//!     type Report = String;
//!
//!     fn start(_config: ()) -> Result<Self> {
//!         Ok(Load)
//!     }
//!
//!     fn report(&mut self, _why: Wake) -> Result<Option<String>> {
//!         Ok(Some(files::read_text("/proc/loadavg")?))
//!     }
//! }
//!
//! export_plugin!(Load);
//! ```
//!
//! A plugin has no standard output, clock or file system. Use [`warn!`] and its kin, [`host::now`] and the probes.
//! Those calls work only inside the sandbox, so keep parsing in functions that a native test can call.

#[doc(hidden)]
pub mod bindings;
mod error;
#[doc(hidden)]
pub mod export;
pub mod files;
pub mod ftrace;
pub mod heap;
pub mod host;
pub mod kernel_log;
pub mod markers;
mod output;
pub mod perf;
pub mod probing;
pub mod recorder;
pub mod sampling;
pub mod stacks;
pub mod unwinder;

pub use bindings::exports::hiprofiler::plugin::callbacks::Wake;
pub use error::{Error, ErrorKind, ProbeError, Result};
pub use hiprofiler_wire as wire;
pub use output::Output;
pub use prost;

/// A plugin. One value of it lives from the start of a capture to its end.
///
/// A callback that fails or panics ends the plugin's part in the capture, and its text goes into the receipt.
pub trait Plugin: Sized + 'static {
    /// The message that the manifest names as `config`.
    type Config: prost::Message + Default;
    /// The message that the manifest names as `result`.
    type Report: prost::Message;

    /// Begins the capture.
    fn start(config: Self::Config) -> Result<Self>;

    /// Returns a record for the main stream, if there is something to say. More can be written to an [`Output`].
    fn report(&mut self, why: Wake) -> Result<Option<Self::Report>>;

    /// Writes whatever is held back. Later records must decode without the earlier ones, the preamble apart.
    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the capture. Streaming probes have been drained through [`report`](Self::report) by now.
    fn stop(mut self) -> Result<()> {
        self.checkpoint()
    }
}

/// Includes the message types that `hiprofiler_sdk_build::generate` made in the build script, as the module
/// `messages`. Each protobuf package is a module inside it.
#[macro_export]
macro_rules! include_messages {
    () => {
        #[allow(missing_docs, dead_code, clippy::all, reason = "generated")]
        mod messages {
            include!(concat!(env!("OUT_DIR"), "/messages.rs"));
        }
    };
}
