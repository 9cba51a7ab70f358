//! Places in code, and what is known of them.

use serde::{Deserialize, Serialize};

/// A file that holds code, or something that stands for one. Ids are small, and are never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub u32);

impl FileId {
    /// For an address that no known mapping holds.
    pub const UNKNOWN: Self = Self(0);
    /// The kernel with its modules.
    pub const KERNEL: Self = Self(1);
}

/// A place in code, which is the same in every process and at every time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    /// What holds the code.
    pub file: FileId,
    /// The offset in the ELF file. For kernel, JIT and unknown code, the address itself.
    pub offset: u64,
}

/// An address in a running process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Address {
    /// The instruction that was running.
    Instruction(u64),
    /// Where a call returns to, which may be in the next line or function.
    Return(u64),
}

impl Address {
    /// The address as it was found.
    pub fn raw(self) -> u64 {
        let (Self::Instruction(address) | Self::Return(address)) = self;
        address
    }

    /// An address inside the instruction that this one stands for.
    pub fn for_lookup(self) -> u64 {
        match self {
            Self::Instruction(address) => address,
            Self::Return(address) => address.saturating_sub(1),
        }
    }
}

/// How much to find out about a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The symbol alone, which is cheap.
    Symbols,
    /// Inlined functions and lines too, where there is debug info.
    Lines,
}

/// What is known of a location. Its text comes from the target: escape it before showing it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    /// The location as the ELF file's own virtual address. For other code, the location's offset.
    pub address: u64,
    /// The function that holds it.
    pub symbol: Option<Symbol>,
    /// Innermost first: every entry but the last was inlined into the next. Empty without debug info.
    pub lines: Vec<Line>,
}

/// A function.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symbol {
    /// Demangled.
    pub name: String,
    /// Its start, in the terms of [`Name::address`].
    pub address: u64,
    /// In bytes.
    pub size: u64,
}

/// A line of source code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// Demangled.
    pub function: String,
    /// Empty if unknown.
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
}

/// A part of an ELF file that is loaded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// Its virtual address in the file's own terms.
    pub address: u64,
    /// Its offset in the file.
    pub offset: u64,
    /// Its bytes in the file.
    pub size: u64,
    /// Whether it holds code.
    pub is_executable: bool,
}
