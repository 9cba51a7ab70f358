//! What Unix and Windows do differently with files, where the standard library has no word for both.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Otherwise this is a PC, which reads traces and drives other machines. No path that a trace names is a file of its.
pub const IS_LINUX: bool = cfg!(target_os = "linux");

/// Equal for two names of one file, while that file exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    /// Of its disk.
    pub device: u64,
    /// Its number there.
    pub inode: u64,
}

/// A disk's bytes.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    /// All of them.
    pub size: u64,
    /// Those that an ordinary user may still write.
    pub free: u64,
}

impl Space {
    /// Some file systems do not say.
    fn of_blocks(all: u64, free: u64, bytes_each: u64) -> Option<Self> {
        (all != 0).then(|| Self { size: all.saturating_mul(bytes_each), free: free.saturating_mul(bytes_each) })
    }
}
