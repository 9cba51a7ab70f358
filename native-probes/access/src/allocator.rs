//! This process's own heap.

/// glibc would keep what buffers took at their fullest for as long as the process lives.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// glibc would give threads heaps of their own, whose free ends [`return_freed_memory`] cannot reach. Call it before
/// the first thread starts.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes the allocator's lock, and only sets one of its limits.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
