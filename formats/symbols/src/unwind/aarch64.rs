//! What the unwind tables leave unsaid on aarch64.

use gimli::{CfaRule, RegisterRule};

use super::call_frames::{CallFrames, Row};
use super::registers::PC;
use super::{Arch, Memory, Registers};

pub(super) const LINK_REGISTER: u16 = 30;
/// The sizes that a kernel gives to user space. The bits above may hold a return address's signature.
const ADDRESS_BITS: [u32; 4] = [48, 47, 42, 39];

/// A trace does not say which size its kernel had, so this takes the first that leads to code.
pub(super) fn without_signature(address: u64, mut is_code: impl FnMut(u64) -> bool) -> u64 {
    let candidates = ADDRESS_BITS.map(|bits| address & ((1 << bits) - 1));
    candidates.into_iter().find(|&candidate| is_code(candidate)).unwrap_or(candidates[0])
}

/// The registers that a signal interrupted, if the stack pointer is at the kernel's frame for it. The code that a
/// handler returns to has no rules, so the frame is known by the header of its floating-point part.
pub(super) fn interrupted_by_signal(mut registers: Registers, memory: Memory) -> Option<Registers> {
    const SAVED_REGISTERS: u64 = 312;
    const HEADER_PLACE: u64 = 592;
    const HEADER: u64 = 0x210_4650_8001;
    let frame = registers.sp();
    let word = |offset: u64| memory.word(frame.checked_add(offset)?);
    if registers.arch != Arch::Aarch64 || word(HEADER_PLACE)? != HEADER {
        return None;
    }
    (0..=PC).for_each(|number| registers.set(number, word(SAVED_REGISTERS + 8 * u64::from(number))));
    Some(registers)
}

/// Whether a thread has just come out of `clone` on a stack of its own, where the rules are still its parent's.
pub(super) fn is_new_thread(registers: &Registers, code: &CallFrames, address: u64) -> bool {
    const CLONE: u64 = 220;
    const CLONE3: u64 = 435;
    const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
    let has_own_stack = match registers.get(8) {
        Some(CLONE) => registers.get(1) == Some(registers.sp()),
        call => call == Some(CLONE3),
    };
    // The test of the result, and its branch, follow the call.
    let is_after_call = || [4, 8].iter().any(|&back| code.has_code(address.wrapping_sub(back), &SVC));
    registers.arch == Arch::Aarch64 && registers.get(0) == Some(0) && has_own_stack && is_after_call()
}

/// A frame record may lie anywhere in its frame, so a step by frame pointer loses the stack pointer. The caller's
/// frame is then found from its own record, which the frame pointer points to.
pub(super) fn frame_address_by_record(row: &Row, registers: &Registers) -> Option<u64> {
    let (arch, CfaRule::RegisterAndOffset { register, .. }) = (registers.arch, &row.cfa) else { return None };
    match row.registers.iter().find(|(number, _)| *number == arch.frame_pointer())? {
        (number, RegisterRule::Offset(offset)) if arch == Arch::Aarch64 && register.0 == arch.stack_pointer() => {
            registers.get(*number)?.checked_sub_signed(*offset)
        }
        _ => None,
    }
}

#[test]
fn a_signature_is_taken_off_whatever_the_size_of_the_address_space() {
    for (signed, plain) in [(0x002b_ffff_8000_1000, 0xffff_8000_1000), (0x002b_c9ff_8000_1000, 0x7f_8000_1000)] {
        assert_eq!(without_signature(signed, |address| address == plain), plain);
    }
}
