//! The code that the running kernel brings.

use crate::Mapping;

/// This process's vDSO, which is that of every 64-bit process.
pub fn own_vdso() -> Option<&'static [u8]> {
    let mappings = Mapping::parse_maps(&std::fs::read("/proc/self/maps").ok()?);
    let vdso = mappings.iter().find(|mapping| mapping.path.as_os_str() == "[vdso]")?;
    // SAFETY: the kernel maps the vDSO readable for the life of the process, and nothing here unmaps or writes it.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, (vdso.end - vdso.start) as usize) })
}

/// The running kernel's build id.
pub fn kernel_build_id() -> Option<Vec<u8>> {
    const NT_GNU_BUILD_ID: usize = 3;
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut rest = &notes[..];
    loop {
        let mut word = || Some(u32::from_ne_bytes(rest.split_off(..4)?.try_into().ok()?) as usize);
        let (name_bytes, value_bytes, kind) = (word()?, word()?, word()?);
        let name = rest.split_off(..name_bytes.next_multiple_of(4))?;
        let value = rest.split_off(..value_bytes.next_multiple_of(4))?;
        if name == b"GNU\0" && kind == NT_GNU_BUILD_ID {
            return Some(value[..value_bytes].to_vec());
        }
    }
}
