//! Keeps scratch files and tables from filling their disk, which would harm every other program that writes there.

use std::io;
use std::os::fd::AsFd;

const LARGEST_RESERVE: u64 = 1 << 30;

/// Fails when a file must not grow by `more` to `size` bytes: its disk would be down to its last tenth, or 1 GiB. A disk that is that
/// full already still takes a file that is smaller than what is left.
pub fn check_room(file: impl AsFd, more: u64, size: u64) -> io::Result<()> {
    match space(file) {
        Some((whole, free)) if free.saturating_sub(more) < (whole / 10).min(LARGEST_RESERVE).min(size) => {
            Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"))
        }
        _ => Ok(()),
    }
}

/// How many bytes an ordinary user may still write on a file's disk, if its file system says.
pub fn free_bytes(file: impl AsFd) -> Option<u64> {
    space(file).map(|(_, free)| free)
}

fn space(file: impl AsFd) -> Option<(u64, u64)> {
    let disk = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks != 0)?;
    Some((disk.f_blocks.saturating_mul(disk.f_frsize), disk.f_bavail.saturating_mul(disk.f_frsize)))
}
