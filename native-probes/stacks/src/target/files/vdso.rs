//! The kernel's library in a process: ours, or the one that 32-bit programs have under a 64-bit kernel.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, OnceLock};

use crate::{Mapping, own_vdso};

const MOST_BYTES: u64 = 64 << 10;
static OWN: LazyLock<Option<&[u8]>> = LazyLock::new(own_vdso);
static NARROW: OnceLock<Vec<u8>> = OnceLock::new();

pub fn of(pid: u32, mapping: &Mapping) -> Option<&'static [u8]> {
    if mapping.start >> 32 != 0 || usize::BITS == 32 {
        return *OWN;
    }
    let mut image = vec![0; mapping.end.saturating_sub(mapping.start).min(MOST_BYTES) as usize];
    match File::open(format!("/proc/{pid}/mem")).and_then(|memory| memory.read_exact_at(&mut image, mapping.start)) {
        // A process can change its own copy, or have gone on to another program.
        Ok(()) if image.starts_with(b"\x7fELF") => {
            Some(&NARROW.get_or_init(|| image.clone())[..]).filter(|it| *it == image)
        }
        _ => NARROW.get().map(Vec::as_slice),
    }
}
