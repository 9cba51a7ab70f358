//! The instructions that a borrowed thread runs. None changes the flags. A 32-bit thread runs them as Arm code.

use super::registers::{ARM_SVC, Registers, SVC};
use crate::abi::Abi;
use crate::hook::calls::Call;

fn mov(abi: Abi, register: u32, byte: u64) -> u32 {
    if abi == Abi::Arm {
        0xe3a0_0000 | register << 12 | byte as u32
    } else {
        0xd280_0000 | (byte as u32) << 5 | register
    }
}

/// `svc`. A result of zero leads to `exit_group`, and any other past the first instruction of what is at `next`.
pub fn forking(abi: Abi, next: u32) -> Vec<u32> {
    let exit = Call::exit_group.number(abi);
    match abi {
        // clz r0, r0; lsr r0, r0, #5; add pc, pc, r0, lsl #2; a gap; b
        Abi::Arm => {
            let branch = 0xea00_0000 | (next / 4 + 1 - 7);
            vec![ARM_SVC, 0xe16f_0f10, 0xe1a0_02a0, 0xe08f_f100, 0, branch, mov(abi, 7, exit), ARM_SVC]
        }
        // cbnz
        _ => vec![SVC, 0xb500_0000 | (next / 4) << 5, mov(abi, 8, exit), SVC],
    }
}

/// `svc`, then `rt_sigprocmask`, then each register that those change, and a jump.
pub fn recovery(to: Registers, at: u64, mask_offset: u32) -> Vec<u32> {
    const VALUES: u32 = 64;
    let (abi, call_index) = (to.abi, to.call_index());
    let (svc, mask_in_1) = match abi {
        Abi::Arm => (ARM_SVC, 0xe28f_1000 | (mask_offset - 12)),
        _ => (SVC, 0x1000_0001 | (mask_offset / 4 - 1) << 5),
    };
    let mut code = vec![svc, mask_in_1, mov(abi, 0, libc::SIG_SETMASK as u64), mov(abi, 2, 0), mov(abi, 3, 8)];
    code.extend([mov(abi, call_index as u32, Call::rt_sigprocmask.number(abi)), svc]);
    let changed = [0, 1, 2, 3, 4, 5, call_index];
    if abi == Abi::Arm {
        // mov r0, pc; ldm r0, {r0-r5, r7, pc}
        code.extend([0xe1a0_000f, 0xe890_80bf]);
        code.extend(changed.map(|register| to.regs[register] as u32));
        code.push(to.pc as u32 | u32::from(to.is_thumb()));
        return code;
    }
    for (index, register) in (0..).zip(changed) {
        // ldr
        code.push(0x5800_0000 | (VALUES / 4 + 2 * index - code.len() as u32) << 5 | register as u32);
    }
    let distance = to.pc.wrapping_sub(at + 4 * code.len() as u64);
    code.push(0x1400_0000 | (distance >> 2) as u32 & 0x3ff_ffff);
    code.resize(VALUES as usize / 4, 0);
    code.extend(changed.into_iter().flat_map(|register| [to.regs[register] as u32, (to.regs[register] >> 32) as u32]));
    code
}
