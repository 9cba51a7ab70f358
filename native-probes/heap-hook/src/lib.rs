//! The heap hook: the code that runs inside a profiled process. Its sources are in `c/`, and `c/hook.h` explains it.

/// The hook, as an ELF file with no imports and no relocations, whose writable data starts as zeros.
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hook.so"));
/// The same for 32-bit Arm programs. Empty unless this is built for aarch64, with their compiler at hand.
pub const ARM_IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/arm.so"));
/// Both, each with how the name of its mapping begins. The longer name comes first.
pub const IMAGES: &[(&str, &[u8])] = &[("hiprofiler-heap-hook-arm", ARM_IMAGE), ("hiprofiler-heap-hook", IMAGE)];
