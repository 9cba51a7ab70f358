//! In AT&T's syntax, as perf and objdump print it.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};

use super::instruction::Instruction;

pub fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_space_after_operand_separator(true);
    let read = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch64());
        Instruction { address: decoded.ip(), text, target }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(read).collect()
}

#[test]
fn a_loop_has_its_target_and_a_cut_instruction_is_marked() {
    let decoded = decode(&[0x48, 0x0f, 0xaf, 0xc1, 0x75, 0xfa, 0xe8, 0x00], 0x1000);
    let decoded: Vec<_> = decoded.iter().map(|it| (it.address, &*it.text, it.target)).collect();
    assert_eq!(
        decoded,
        [(0x1000, "imul %rcx, %rax", None), (0x1004, "jne 0x1000", Some(0x1000)), (0x1006, "(bad)", None)]
    );
}
