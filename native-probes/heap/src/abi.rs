//! The kinds of program that a kernel runs side by side.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    X86_64,
    Aarch64,
    /// 32-bit, with Arm and Thumb code.
    Arm,
    /// 32-bit. It is only told apart, so that it is left alone.
    X86,
}

impl Abi {
    pub const NARROW: Self = if cfg!(target_arch = "x86_64") { Self::X86 } else { Self::Arm };
    pub const WIDE: Self = if cfg!(target_arch = "x86_64") { Self::X86_64 } else { Self::Aarch64 };

    /// From a process's auxiliary vector, which unlike its program's file can always be read. No key is large, so in
    /// a 64-bit one these bytes are zero, where a 32-bit one has every second value.
    pub fn of_auxiliary(vector: &[u8]) -> Self {
        if vector.as_chunks::<16>().0.iter().all(|entry| entry[4..8] == [0; 4]) { Self::WIDE } else { Self::NARROW }
    }

    /// As seccomp and ptrace name it.
    pub fn audit_number(self) -> u32 {
        [0xc000_003e, 0xc000_00b7, 0x4000_0028, 0x4000_0003][self as usize]
    }

    pub fn word_bytes(self) -> u64 {
        if self == Self::WIDE { 8 } else { 4 }
    }

    /// Drops the bits that its words lack.
    pub fn word(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - 8 * self.word_bytes())
    }

    pub fn words(self, bytes: &[u8]) -> Vec<u64> {
        match self.word_bytes() {
            8 => bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect(),
            _ => bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect(),
        }
    }
}
