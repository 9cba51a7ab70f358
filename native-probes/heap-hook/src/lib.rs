//! The heap hook: the code that runs inside a profiled process. Its sources are in `c/`, and `c/hook.h` explains it.

/// The hook, as an ELF file with no imports and no relocations, whose writable data starts as zeros.
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hook.so"));
