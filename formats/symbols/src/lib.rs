//! From an address to its function, its lines and its caller: ELF, DWARF, and the symbol tables of kernels and JITs.
//!
//! It parses what it is handed. Only [`find_binary`], [`own_vdso`] and [`kernel_build_id`] look at this machine.

mod binary;
mod demangle;
mod jit_dump;
mod kernel;
mod mapping;
mod place;
pub mod probing;
pub mod search;
mod space;
mod table;
mod unwind;

pub use binary::{Binary, BinaryError, Part};
pub use demangle::demangle;
pub use jit_dump::{JitDump, Reuse};
pub use kernel::{kernel_build_id, own_vdso};
pub use mapping::{Inode, Mapping};
pub use place::*;
pub use search::{cache_path, find_binary};
pub use space::{Region, Space};
pub use table::SymbolTable;
pub use unwind::arm::ArmRule;
pub use unwind::{Arch, Call, Cut, Registers, unwind};
