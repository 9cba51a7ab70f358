//! A thread's registers, by their DWARF numbers.

use crate::Address;

/// The architectures whose stacks can be unwound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

impl Arch {
    /// This machine's.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// The `sample_regs_user` that unwinding needs: the general registers and the program counter.
    pub const fn perf_register_mask(self) -> u64 {
        match self {
            Self::X86_64 => 0xff_01ff,
            Self::Aarch64 => (1 << 33) - 1,
        }
    }

    pub(super) fn stack_pointer(self) -> u16 {
        if self == Self::X86_64 { 7 } else { 31 }
    }

    pub(super) fn frame_pointer(self) -> u16 {
        if self == Self::X86_64 { 6 } else { 29 }
    }

    /// perf's numbers are those of the kernel's `asm/perf_regs.h`.
    fn number_from_perf(self, bit: u16) -> Option<u16> {
        match (self, bit) {
            (Self::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, PC][usize::from(bit)]),
            (Self::X86_64, 16..=23) => Some(bit - 8),
            (Self::Aarch64, 0..=PC) => Some(bit),
            _ => None,
        }
    }
}

pub(super) const PC: u16 = 32;
const COUNT: usize = PC as usize + 1;
/// A spare bit of `known`.
const IS_CALLER: u64 = 1 << 63;

/// A thread's user registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Registers {
    pub(super) arch: Arch,
    values: [u64; COUNT],
    known: u64,
}

impl Registers {
    /// From a sample's `PERF_SAMPLE_REGS_USER`: one value for each bit of `mask`, lowest first.
    pub fn from_perf(arch: Arch, mask: u64, values: impl IntoIterator<Item = u64>) -> Self {
        let mut registers = Self { arch, values: [0; COUNT], known: 0 };
        for (bit, value) in (0..64).filter(|bit| mask >> bit & 1 == 1).zip(values) {
            if let Some(number) = arch.number_from_perf(bit) {
                registers.set(number, Some(value));
            }
        }
        registers
    }

    /// Of a thread of which nothing more is known.
    pub fn from_pointers(arch: Arch, pc: u64, sp: u64) -> Self {
        let mut registers = Self { arch, values: [0; COUNT], known: 0 };
        registers.set(PC, Some(pc));
        registers.set(arch.stack_pointer(), Some(sp));
        registers
    }

    /// Of a function whose callee has been unwound elsewhere. `pc` is a return address.
    pub fn of_caller(arch: Arch, pc: u64, sp: u64, fp: u64) -> Self {
        let mut registers = Self::from_pointers(arch, pc, sp);
        registers.set(arch.frame_pointer(), Some(fp));
        Self { known: registers.known | IS_CALLER, ..registers }
    }

    /// Where the thread is.
    pub fn address(&self) -> Address {
        if self.known & IS_CALLER == 0 { Address::Instruction(self.pc()) } else { Address::Return(self.pc()) }
    }

    /// All of them by their numbers, with zero for those that are not known.
    pub fn values(&self) -> &[u64] {
        &self.values
    }

    /// The frame pointer, or zero.
    pub fn fp(&self) -> u64 {
        self.values[usize::from(self.arch.frame_pointer())]
    }

    /// The program counter.
    pub fn pc(&self) -> u64 {
        self.values[usize::from(PC)]
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.arch.stack_pointer())]
    }

    /// Whether a thread that is in the kernel may be there to `exec` or to exit. x86 keeps only that it is a system call.
    pub fn may_be_leaving_its_program(&self) -> bool {
        const RCX: u16 = 2;
        /// `exit`, `exit_group`, `execve` and `execveat`.
        const ARM_CALLS: [u64; 4] = [93, 94, 221, 281];
        match self.arch {
            Arch::X86_64 => self.get(RCX) == Some(self.pc()),
            Arch::Aarch64 => self.get(8).is_some_and(|call| ARM_CALLS.contains(&call)),
        }
    }

    pub(super) fn get(&self, number: u16) -> Option<u64> {
        const X86_64_RIP: u16 = 16;
        let number = if self.arch == Arch::X86_64 && number == X86_64_RIP { PC } else { number };
        (number <= PC && self.known >> number & 1 == 1).then(|| self.values[usize::from(number)])
    }

    pub(super) fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }

    /// Keeps the value only as a bound, for [`Self::sp`].
    pub(super) fn doubt(&mut self, number: u16) {
        self.known &= !(1 << number);
    }

    /// For another process on this machine.
    pub fn to_words(self) -> Vec<u64> {
        [&self.values[..], &[self.known]].concat()
    }

    /// The reverse of [`Self::to_words`].
    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (&known, values) = words.split_last()?;
        Some(Self { arch: Arch::HOST, values: values.try_into().ok()?, known })
    }
}
