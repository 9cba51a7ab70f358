//! Names the stubs through which calls reach other libraries.
//!
//! Linkers order stubs differently, so each one is decoded for the slot that it jumps through, and the slot's
//! relocation gives the name.

use std::ops::Range;

use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// From a stub's code and address to its slot.
type Decoder = fn(&[u8], u64) -> Option<u64>;

pub(crate) fn ranges(file: &object::File) -> Vec<Range<u64>> {
    let sections = SECTIONS.iter().filter_map(|name| file.section_by_name(name));
    sections.map(|section| section.address()..section.address().saturating_add(section.size())).collect()
}

/// Each stub's address, size and name. `name_at` names the resolver of an indirect function.
pub(super) fn stubs<'a>(file: &object::File<'a>, name_at: impl Fn(u64) -> Option<&'a str>) -> Vec<(u64, u64, String)> {
    let symbols = file.dynamic_symbol_table();
    let named = |(slot, relocation): (u64, object::Relocation)| match relocation.target() {
        RelocationTarget::Symbol(index) => Some((slot, symbols.as_ref()?.symbol_by_index(index).ok()?.name().ok()?)),
        _ => Some((slot, name_at(relocation.addend() as u64)?)),
    };
    let slots: FxHashMap<u64, &str> = file.dynamic_relocations().into_iter().flatten().filter_map(named).collect();
    let mut stubs = Vec::new();
    for section in SECTIONS.iter().filter_map(|name| file.section_by_name(name)) {
        let code = section.data().unwrap_or_default();
        let (step, size, decode): (usize, u64, Decoder) = match file.architecture() {
            Architecture::X86_64 if section.name() == Ok(".plt.got") && code.starts_with(JUMP) => (8, 8, x86_64_slot),
            Architecture::X86_64 => (16, 16, x86_64_slot),
            Architecture::Aarch64 => (4, 16, aarch64_slot),
            Architecture::Arm => (4, 12, arm_slot),
            _ => break,
        };
        for offset in (0..code.len()).step_by(step) {
            let address = section.address().wrapping_add(offset as u64);
            if let Some(name) = decode(&code[offset..], address).and_then(|slot| slots.get(&slot)) {
                stubs.push((address, size, format!("{name}@plt")));
            }
        }
    }
    stubs
}

/// `jmp *offset(%rip)`
const JUMP: &[u8] = &[0xff, 0x25];

fn x86_64_slot(stub: &[u8], address: u64) -> Option<u64> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const BND: &[u8] = &[0xf2];
    let code = stub.strip_prefix(ENDBR64).unwrap_or(stub);
    let (offset, rest) = code.strip_prefix(BND).unwrap_or(code).strip_prefix(JUMP)?.split_first_chunk()?;
    let next_instruction = address.wrapping_add((stub.len() - rest.len()) as u64);
    Some(next_instruction.wrapping_add_signed(i32::from_le_bytes(*offset).into()))
}

/// `adrp x16, page` and then `ldr x17, [x16, offset]`
fn aarch64_slot(stub: &[u8], address: u64) -> Option<u64> {
    let instructions = u64::from_le_bytes(*stub.first_chunk()?);
    let (adrp, ldr) = (instructions as u32, (instructions >> 32) as u32);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = (((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
    Some((address & !0xfff).wrapping_add_signed(i64::from(pages) << 12).wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}

/// `add ip, pc, #high`, `add ip, ip, #middle` and `ldr pc, [ip, #low]!`
fn arm_slot(stub: &[u8], address: u64) -> Option<u64> {
    let [high, middle, low] = stub.as_chunks().0.first_chunk()?.map(u32::from_le_bytes);
    let rotated = |add: u32| u64::from((add & 0xff).rotate_right(add >> 7 & 30));
    let slot = address.wrapping_add(8 + rotated(high) + rotated(middle) + u64::from(low & 0xfff));
    ([high, middle, low].map(|word| word >> 12) == [0xe28fc, 0xe28cc, 0xe5bcf]).then_some(slot)
}
