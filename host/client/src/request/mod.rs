//! From flags and presets to the request that a config would have made.

pub mod aim;
mod calls;
mod heap;
pub mod presets;
#[cfg(target_os = "linux")]
pub mod processes;
mod sampling;
pub mod sources;

#[cfg(not(target_os = "linux"))]
pub use crate::pc::processes;

/// A path as the daemon needs it, which may have another working folder. Windows would put a drive before a slash.
fn for_daemon(path: &std::path::Path) -> std::io::Result<std::path::PathBuf> {
    if cfg!(windows) && path.has_root() { Ok(path.into()) } else { std::path::absolute(path) }
}
