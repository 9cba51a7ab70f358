//! A thread's registers, by their DWARF numbers.

use crate::Address;

/// The architectures whose stacks can be unwound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm, with Arm and Thumb code.
    Arm,
}

impl Arch {
    /// This machine's.
    pub const HOST: Self = cfg_select! {
        target_arch = "aarch64" => Self::Aarch64,
        target_arch = "arm" => Self::Arm,
        _ => Self::X86_64,
    };
    const ALL: [Self; 3] = [Self::X86_64, Self::Aarch64, Self::Arm];

    /// That of the 32-bit programs that its kernel runs, if their stacks can be unwound.
    pub fn narrow(self) -> Option<Self> {
        (self != Self::X86_64).then_some(Self::Arm)
    }

    /// The `sample_regs_user` that unwinding needs: the general registers and the program counter.
    pub const fn perf_register_mask(self) -> u64 {
        match self {
            Self::X86_64 => 0xff_01ff,
            Self::Aarch64 => (1 << 33) - 1,
            Self::Arm => 0xffff,
        }
    }

    pub(super) fn stack_pointer(self) -> u16 {
        [7, 31, 13][self as usize]
    }

    pub(super) fn frame_pointer(self) -> u16 {
        [6, 29, 7][self as usize]
    }

    pub(super) fn word_bytes(self) -> usize {
        if self == Self::Arm { 4 } else { 8 }
    }

    /// perf's numbers are those of the kernel's `asm/perf_regs.h`.
    fn number_from_perf(self, bit: u16) -> Option<u16> {
        match (self, bit) {
            (Self::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, PC][usize::from(bit)]),
            (Self::X86_64, 16..=23) => Some(bit - 8),
            // A 64-bit kernel gives a 32-bit program's in the first of its own.
            (Self::Aarch64, 0..=PC) | (Self::Arm, 0..=15 | PC) => Some(bit),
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
                registers.set(number, Some(value & u64::MAX >> (64 - 8 * arch.word_bytes())));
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

    /// Their architecture.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Where the thread is.
    pub fn address(&self) -> Address {
        if self.known & IS_CALLER == 0 { Address::Instruction(self.code()) } else { Address::Return(self.code()) }
    }

    /// The program counter, without the bit that marks a return to Thumb code.
    pub(super) fn code(&self) -> u64 {
        self.pc() & !u64::from(self.arch == Arch::Arm)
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
        const ARM_CALLS: [[u64; 4]; 2] = [[93, 94, 221, 281], [1, 248, 11, 387]];
        match self.arch {
            Arch::X86_64 => self.get(RCX) == Some(self.pc()),
            Arch::Aarch64 => self.get(8).is_some_and(|call| ARM_CALLS[0].contains(&call)),
            Arch::Arm => self.get(7).is_some_and(|call| ARM_CALLS[1].contains(&call)),
        }
    }

    /// DWARF's number for the program counter is ours too.
    fn slot(&self, number: u16) -> u16 {
        if matches!((self.arch, number), (Arch::X86_64, 16) | (Arch::Arm, 15)) { PC } else { number }
    }

    pub(super) fn get(&self, number: u16) -> Option<u64> {
        let number = self.slot(number);
        (number <= PC && self.known >> number & 1 == 1).then(|| self.values[usize::from(number)])
    }

    pub(super) fn set(&mut self, number: u16, value: Option<u64>) {
        let number = self.slot(number);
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
        [&self.values[..], &[self.known, self.arch as u64]].concat()
    }

    /// The reverse of [`Self::to_words`].
    pub fn from_words(words: &[u64]) -> Option<Self> {
        let (values, &[known, arch]) = words.split_last_chunk()?;
        Some(Self { arch: *Arch::ALL.get(usize::try_from(arch).ok()?)?, values: values.try_into().ok()?, known })
    }
}
