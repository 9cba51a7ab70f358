//! Keeps scratch files and tables from filling their disk, which would harm every other program that writes there.

use std::io;

use hiprofiler_portable::{Open, Space};

const LARGEST_RESERVE: u64 = 1 << 30;

/// Fails when a file must not grow by `more` to `size` bytes: its disk would be down to its last tenth, or 1 GiB. A disk that is that
/// full already still takes a file that is smaller than what is left.
pub fn check_room(file: impl Open, more: u64, size: u64) -> io::Result<()> {
    match Space::of(file) {
        Some(Space { size: whole, free })
            if free.saturating_sub(more) < (whole / 10).min(LARGEST_RESERVE).min(size) =>
        {
            Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"))
        }
        _ => Ok(()),
    }
}
