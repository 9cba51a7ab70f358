//! A stopped thread's registers.

use std::{fs, io};

pub use libc::user_regs_struct as Registers;

use crate::hook::tracee::Tracee;

/// The kernel's numbers for sets of registers.
pub mod set {
    pub const GENERAL: usize = 1;
    pub const SYSTEM_CALL: usize = 0x404;
    pub const SVE: usize = 0x405;
    pub const STREAMING_SVE: usize = 0x40b;
    pub const GUARDED_STACK: usize = 0x410;
}

pub const NO_CALL: i64 = -1;

/// Returns how many bytes the kernel took or gave.
fn exchange(thread: Tracee, request: impl Into<i64>, set: usize, bytes: &mut [u8]) -> io::Result<usize> {
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: both requests touch the iovec, and no more of the bytes than it gives.
    unsafe { thread.exchange(request, set, &mut buffer) }.map(|_| buffer.iov_len)
}

pub fn read_set(thread: Tracee, set: usize, bytes: &mut [u8]) -> io::Result<usize> {
    exchange(thread, libc::PTRACE_GETREGSET, set, bytes)
}

pub fn write_set(thread: Tracee, set: usize, bytes: &[u8]) -> io::Result<()> {
    exchange(thread, libc::PTRACE_SETREGSET, set, &mut bytes.to_vec()).map(drop)
}

pub fn read(thread: Tracee) -> io::Result<Registers> {
    let mut words = [0u64; 34];
    read_set(thread, set::GENERAL, bytemuck::cast_slice_mut(&mut words))?;
    let [regs @ .., sp, pc, pstate] = words;
    Ok(Registers { regs, sp, pc, pstate })
}

/// Leaves x7 alone. At a system call's stop the kernel shows a flag in its place, so a copy of it may be wrong.
pub fn write(thread: Tracee, mut registers: Registers) -> io::Result<()> {
    registers.regs[7] = read(thread)?.regs[7];
    let words = [&registers.regs[..], &[registers.sp, registers.pc, registers.pstate]].concat();
    write_set(thread, set::GENERAL, bytemuck::cast_slice(&words))
}

/// The system call that the kernel takes the thread to be in.
pub fn call(thread: Tracee) -> io::Result<i64> {
    let mut number = [0; 4];
    read_set(thread, set::SYSTEM_CALL, &mut number).map(|_| i32::from_le_bytes(number).into())
}

pub fn set_call(thread: Tracee, number: i64) -> io::Result<()> {
    write_set(thread, set::SYSTEM_CALL, &(number as i32).to_le_bytes())
}

/// At the exit of a call: its first argument, which the result has replaced in x0. The kernel shows it only here.
pub fn first_argument(thread: Tracee) -> io::Result<u64> {
    let text = fs::read_to_string(format!("/proc/{}/syscall", thread.0))?;
    let field = text.split_whitespace().nth(1).and_then(|field| field.strip_prefix("0x"));
    field.and_then(|hex| u64::from_str_radix(hex, 16).ok()).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The scalable vectors, if the thread is using them. A system call keeps only 128 bits of each.
pub struct Vectors {
    set: usize,
    bytes: Vec<u8>,
}

impl Vectors {
    pub fn save(thread: Tracee) -> io::Result<Option<Self>> {
        for set in [set::STREAMING_SVE, set::SVE] {
            // `user_sve_header`: the size of the whole, and in the last word a flag for vectors that are in use.
            let mut header = [0u32; 4];
            if read_set(thread, set, bytemuck::cast_slice_mut(&mut header)).is_ok() && header[3] & 1 == 1 {
                let mut bytes = vec![0; (header[0] as usize).next_multiple_of(16)];
                return read_set(thread, set, &mut bytes).map(|_| Some(Self { set, bytes }));
            }
        }
        Ok(None)
    }

    pub fn restore(&self, thread: Tracee) -> io::Result<()> {
        write_set(thread, self.set, &self.bytes)
    }
}
