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

mod helper;
mod history;
mod stacks;
mod target;
mod tops;

pub use helper::{HELPER_FLAG, Placement, helper_main};
pub use hiprofiler_symbols::*;
pub use stacks::{Options, Stacks};
pub use target::binaries::{Probed, places_of};
pub use target::keep_kernel_names_at;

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
    /// Other memory of that moment, by its address.
    pub more: &'a [(u64, Vec<u8>)],
}

/// An unwound stack.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// `None` if it reaches the thread's first function.
    pub cut: Option<Cut>,
}

/// One function call of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its address in the process.
    pub address: Address,
    /// Where [`Address::for_lookup`] is.
    pub location: Location,
    /// Its stack pointer.
    pub sp: u64,
    /// Its frame pointer, or zero.
    pub fp: u64,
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
