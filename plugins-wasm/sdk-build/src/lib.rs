//! Generates a plugin's message types from the `[schema]` table of its `plugin.toml`. No protoc is needed.
//!
//! It runs the installed `hiprofiler` for that, unless it has the feature `compiler`.

#[cfg(feature = "compiler")]
mod imports;
#[cfg(not(feature = "compiler"))]
mod installed;
#[cfg(feature = "compiler")]
mod messages;

#[cfg(not(feature = "compiler"))]
use installed::write_messages;
#[cfg(feature = "compiler")]
pub use {
    imports::{compiler, read_source},
    messages::write_messages,
};

/// The environment variable that names `hiprofiler`, in place of the one on the PATH.
pub const PROGRAM_VARIABLE: &str = "HIPROFILER_PROGRAM";

/// Call this from `build.rs`, and `hiprofiler_sdk::include_messages!()` from the plugin.
///
/// Exits with the compiler's message when a schema is wrong.
pub fn generate() {
    if let Err(error) = write_messages() {
        eprintln!("error: the plugin's schema cannot be compiled: {error}");
        std::process::exit(1);
    }
}
