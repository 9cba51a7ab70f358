//! 32-bit Arm and Thumb code, by Capstone, since the decoder for aarch64 knows none of their floating point.

use capstone::arch::arm::ArchMode;
use capstone::prelude::*;

use super::instruction::Instruction;

pub fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    decode_as(ArchMode::Arm, code, address).unwrap_or_default()
}

pub fn decode_thumb(code: &[u8], address: u64) -> Vec<Instruction> {
    decode_as(ArchMode::Thumb, code, address).unwrap_or_default()
}

fn decode_as(mode: ArchMode, code: &[u8], address: u64) -> CsResult<Vec<Instruction>> {
    let mut decoder = Capstone::new().arm().mode(mode).build()?;
    // Constants lie among the code.
    decoder.set_skipdata(true)?;
    let read = |decoded: &capstone::Insn| {
        let (name, operands) = (decoded.mnemonic().unwrap_or_default(), decoded.op_str().unwrap_or_default());
        let is_branch = name.starts_with("cb") || (name.starts_with('b') && !operands.contains(',') && name != "bkpt");
        let target = operands.rsplit_once("#0x").filter(|_| is_branch);
        let target = target.and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok());
        let operands = if target.is_some() { &operands.replace('#', "") } else { operands };
        Instruction { address: decoded.address(), text: format!("{name} {operands}").trim_end().into(), target }
    };
    Ok(decoder.disasm_all(code, address)?.iter().map(read).collect())
}

#[test]
fn both_instruction_sets_have_their_targets_conditions_and_floating_point() {
    let shown = |decoded: Vec<Instruction>| Vec::from_iter(decoded.into_iter().map(|it| (it.text, it.target)));
    let thumb = shown(decode_thumb(b"\x08\xbf\x01\x20\x30\xee\x01\x0b\x00\xb1\xf9\xd1", 0x1000));
    let expected = [
        ("it eq", None),
        ("moveq r0, #1", None),
        ("vadd.f64 d0, d0, d1", None),
        ("cbz r0, 0x100c", Some(0x100c)),
        ("bne 0x1000", Some(0x1000)),
    ];
    assert_eq!(thumb, expected.map(|(text, target)| (text.into(), target)));
    assert_eq!(shown(decode(b"\x02\x00\x00\xeb", 0x1000)), [("bl 0x1010".into(), Some(0x1010))]);
    let data: Vec<u8> = (0..50_000_u32).flat_map(|index| index.wrapping_mul(0x9e37_79b1).to_le_bytes()).collect();
    assert_eq!(decode(&data, 0).len(), 50_000);
    assert!(decode_thumb(&data, 0).last().unwrap().address >= 199_996);
}
