//! A stopped thread's registers.

use std::{fs, io};

use crate::abi::Abi;
use crate::hook::calls::Call;
use crate::hook::tracee::Tracee;
use crate::target::Memory;

/// The kernel's numbers for sets of registers.
pub mod set {
    pub const GENERAL: usize = 1;
    pub const THREAD_POINTER: usize = 0x401;
    pub const SYSTEM_CALL: usize = 0x404;
    pub const SVE: usize = 0x405;
    pub const STREAMING_SVE: usize = 0x40b;
    pub const GUARDED_STACK: usize = 0x410;
}

pub const SVC: u32 = 0xd400_0001;
pub const ARM_SVC: u32 = 0xef00_0000;
const THUMB_SVC: u16 = 0xdf00;
/// In a 32-bit thread's status.
pub const THUMB: u64 = 1 << 5;

/// Those of a 32-bit thread are the first of `regs`, up to its link register.
#[derive(Clone, Copy)]
pub struct Registers {
    pub abi: Abi,
    pub regs: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

impl Registers {
    pub fn is_thumb(&self) -> bool {
        self.abi == Abi::Arm && self.pstate & THUMB != 0
    }

    /// Which of them names a system call.
    pub fn call_index(&self) -> usize {
        if self.abi == Abi::Arm { 7 } else { 8 }
    }

    pub fn named_call(&self) -> Call {
        Call::of(self.abi, self.regs[self.call_index()] as i64)
    }

    /// Negative for an error, but not for a high 32-bit address.
    pub fn result(&self) -> i64 {
        let error = i64::from(self.regs[0] as i32);
        if self.abi == Abi::Arm && (-4095..0).contains(&error) { error } else { self.regs[0] as i64 }
    }

    /// Back at the `svc` that it has just passed, with that call's first argument.
    pub fn before_call(mut self, argument: u64) -> Self {
        (self.regs[0], self.pc) = (argument, self.pc.wrapping_sub(if self.is_thumb() { 2 } else { 4 }));
        self
    }

    pub fn is_at_call(&self, memory: &Memory) -> bool {
        match self.abi {
            _ if self.is_thumb() => memory.value(self.pc).ok() == Some(THUMB_SVC),
            Abi::Arm => memory.value(self.pc).ok() == Some(ARM_SVC),
            _ => memory.value(self.pc).ok() == Some(SVC),
        }
    }
}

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
    let (mut bytes, mut regs) = ([0; 34 * 8], [0; 31]);
    // The kernel gives the set that suits the thread.
    let abi = if read_set(thread, set::GENERAL, &mut bytes)? == bytes.len() { Abi::Aarch64 } else { Abi::Arm };
    let (words, (count, sp, pc)) = (abi.words(&bytes), if abi == Abi::Arm { (15, 13, 15) } else { (31, 31, 32) });
    regs[..count].copy_from_slice(&words[..count]);
    Ok(Registers { abi, regs, sp: words[sp], pc: words[pc], pstate: words[pc + 1] })
}

/// Leaves x7, or r12, alone. At a system call's stop the kernel shows a flag in its place, so a copy of it may be wrong.
pub fn write(thread: Tracee, Registers { abi, mut regs, sp, pc, pstate }: Registers) -> io::Result<()> {
    let flagged = if abi == Abi::Arm { 12 } else { 7 };
    regs[flagged] = read(thread)?.regs[flagged];
    if abi == Abi::Arm {
        let words = regs[..13].iter().chain([&sp, &regs[14], &pc, &pstate]).map(|&word| word as u32);
        return write_set(thread, set::GENERAL, bytemuck::cast_slice(&Vec::from_iter(words)));
    }
    write_set(thread, set::GENERAL, bytemuck::cast_slice(&[&regs[..], &[sp, pc, pstate]].concat()))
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
