//! Keeps SQLite from filling a disk, as a large sort or export would.
//!
//! One step of a query can write any amount, so a look between steps is not enough. This stands in for the system call.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Once;

use hiprofiler_columns::check_room;
use rusqlite::ffi;
use rustix::io::Errno;

/// The disk is asked whenever a file is written across a multiple of this.
const STRIDE: u64 = 256 << 10;

type Write = unsafe extern "C" fn(c_int, *const c_void, usize, i64) -> isize;

/// From here on, SQLite takes a disk that is nearly full for a full one.
pub fn keep_a_reserve() {
    static ONCE: Once = Once::new();
    // SAFETY: the default file system is SQLite's static one for Unix, which casts the pointer back to the type of
    // `pwrite`. That is ours, since SQLite is built with 64-bit offsets. This comes before any connection of ours.
    ONCE.call_once(|| unsafe {
        let files = ffi::sqlite3_vfs_find(std::ptr::null());
        let (Some(get), Some(set)) = ((*files).xGetSystemCall, (*files).xSetSystemCall) else { return };
        for name in [c"pwrite", c"pwrite64"].into_iter().filter(|name| get(files, name.as_ptr()).is_some()) {
            set(files, name.as_ptr(), Some(std::mem::transmute::<Write, unsafe extern "C" fn()>(write)));
        }
    });
}

unsafe extern "C" fn write(file: c_int, bytes: *const c_void, size: usize, offset: i64) -> isize {
    let (start, end) = (offset.cast_unsigned(), offset.cast_unsigned() + size as u64);
    // SAFETY: SQLite passes a descriptor that it holds open and `size` bytes that it owns.
    let (file, bytes) = unsafe { (BorrowedFd::borrow_raw(file), std::slice::from_raw_parts(bytes.cast(), size)) };
    let is_full = start / STRIDE != end / STRIDE && check_room(file, STRIDE, end).is_err();
    let written = if is_full { Err(Errno::NOSPC) } else { rustix::io::pwrite(file, bytes, start) };
    written.inspect_err(|error| errno::set_errno(errno::Errno(error.raw_os_error()))).map_or(-1, usize::cast_signed)
}
