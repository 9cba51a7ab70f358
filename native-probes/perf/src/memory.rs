//! Reads a running process, which is neither stopped nor written to.

/// As far as it is mapped.
pub fn read(tid: u32, address: u64, size: usize) -> Vec<u8> {
    let mut bytes = Vec::<u8>::with_capacity(size);
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: size };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: size };
    // SAFETY: the kernel writes only into `bytes`, says how much it has filled, and checks the other address itself.
    unsafe {
        bytes.set_len(libc::process_vm_readv(tid.cast_signed(), &local, 1, &remote, 1, 0).max(0).cast_unsigned())
    };
    bytes.shrink_to_fit();
    bytes
}
