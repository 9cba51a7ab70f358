//! Unwinds stacks and names addresses.
//!
//! The daemon holds a [`Stacks`] for each capture. It follows what each process has mapped, opens those files, and
//! passes them to a confined helper process, which alone parses them. All times are the kernel's boot time.
//!
//! ```no_run
//! # use hiprofiler_stacks::*;
//! # fn example(pid: u32, time_ns: u64, mapping: Mapping, samples: &[RawSample], return_address: u64) {
//! let mut stacks = Stacks::new(Options::default()); // `helper: Placement::Thread` in a crate's own tests
//! // What a running process has mapped for execution, from /proc/PID/maps.
//! let mapped: Vec<(Mapping, Location)> = stacks.seed(pid).unwrap_or_default();
//! // Then its changes, in time order and promptly, while the files can still be opened.
//! let start: Location = stacks.map(pid, time_ns, &mapping);
//! stacks.fork(pid, pid + 1, time_ns);
//! stacks.exec(pid + 1, time_ns);
//! stacks.exit(pid + 1, time_ns);
//!
//! // A batch of registers and stack copies, in any order.
//! let unwound: Vec<Stack> = stacks.unwind(samples);
//! // Or an address of a stack that the kernel or a hook has walked. Kernel addresses work too.
//! let location: Location = stacks.locate(pid, time_ns, Address::Return(return_address));
//!
//! // A batch again. A location's name never changes, so keep the answers.
//! let names: Vec<Name> = stacks.names(&[location], Detail::Lines);
//! let file: &FileInfo = stacks.file(location.file);
//!
//! // Now and then, to bound memory: nothing earlier will be asked about.
//! stacks.forget_before(time_ns);
//! // For the receipt: why some names are missing.
//! let warnings: Vec<String> = stacks.take_warnings();
//! # }
//! ```
//!
//! The analyzer, which has no privileges to protect, uses [`Binary`], [`SymbolTable`] and [`History`] directly.

mod binary;
mod demangle;
mod helper;
mod history;
mod mapping;
mod search;
mod stacks;
mod table;
mod target;
mod tops;
mod unwind;

pub use binary::{Binary, BinaryError};
pub use demangle::demangle;
pub use helper::{HELPER_FLAG, Placement, helper_main};
pub use history::{History, Region, Space};
pub use mapping::{Inode, Mapping};
pub use search::{cache_path, find_binary};
pub use stacks::{Options, Stacks};
pub use table::SymbolTable;
pub use target::{kernel_build_id, own_vdso};
pub use unwind::{Arch, Registers, unwind};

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

/// What the kernel copied from a thread.
#[derive(Debug, Clone)]
pub struct RawSample<'a> {
    /// The process, not the thread.
    pub pid: u32,
    /// When.
    pub time_ns: u64,
    /// See [`Registers::from_perf`].
    pub registers: Registers,
    /// The bytes from the stack pointer up: only the `dyn_size` that were filled.
    pub stack: &'a [u8],
}

/// An unwound stack.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether it reaches the thread's first function. If not, it is truncated.
    pub is_whole: bool,
}

/// One function call of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its address in the process.
    pub address: Address,
    /// Where [`Address::for_lookup`] is.
    pub location: Location,
}

/// How much [`Stacks::names`] finds out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The symbol alone, which is cheap.
    Symbols,
    /// Inlined functions and lines too, where there is debug info.
    Lines,
}

/// What is known of a location. Its text comes from the target: escape it before showing it.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Name {
    /// The location as the ELF file's own virtual address. For other code, the location's offset.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// The function that holds it.
    #[prost(message, optional, tag = "2")]
    pub symbol: Option<Symbol>,
    /// Innermost first: every entry but the last was inlined into the next. Empty without debug info.
    #[prost(message, repeated, tag = "3")]
    pub lines: Vec<Line>,
}

/// A function.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Symbol {
    /// Demangled.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its start, in the terms of [`Name::address`].
    #[prost(uint64, tag = "2")]
    pub address: u64,
    /// In bytes.
    #[prost(uint64, tag = "3")]
    pub size: u64,
}

/// A line of source code.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Line {
    /// Demangled.
    #[prost(string, tag = "1")]
    pub function: String,
    /// Empty if unknown.
    #[prost(string, tag = "2")]
    pub file: String,
    /// 0 if unknown.
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

/// A part of an ELF file that is loaded.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Segment {
    /// Its virtual address in the file's own terms.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// Its offset in the file.
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    /// Its bytes in the file.
    #[prost(uint64, tag = "3")]
    pub size: u64,
    /// Whether it holds code.
    #[prost(bool, tag = "4")]
    pub is_executable: bool,
}

/// What a [`FileId`] stands for. Two files can have one path, as when a binary is replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    /// As the process saw it, without " (deleted)". `base.apk!/lib/libx.so` inside an archive, and
    /// `[kernel.kallsyms]`, `[vdso]`, `/tmp/perf-PID.map` and `[unknown]` for what is no file.
    pub path: String,
    /// What sort of code it holds.
    pub kind: FileKind,
    /// See [`Binary::build_id`].
    pub build_id: Vec<u8>,
    /// Empty unless it is an ELF file that was read.
    pub segments: Vec<Segment>,
}

/// The sorts of code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// An ELF file, the vDSO included.
    Elf,
    /// The kernel with its modules.
    Kernel,
    /// One process's anonymous executable memory.
    Jit,
    /// A file that could not be opened or read, or no file at all. It gives no names.
    Unreadable,
}
