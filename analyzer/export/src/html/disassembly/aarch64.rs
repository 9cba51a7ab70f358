//! A word that the decoder does not know, such as one of SVE, is shown as a number.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::instruction::Instruction;

pub fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    code.as_chunks().0.iter().zip(0..).map(|(word, index)| instruction(*word, address + 4 * index)).collect()
}

fn instruction(word: [u8; 4], address: u64) -> Instruction {
    let plain = |text| Instruction { address, text, target: None };
    // The decoder calls these hints, and many functions begin with one.
    let number = u32::from_le_bytes(word);
    if number & !0xc0 == 0xd503_241f {
        return plain(["bti", "bti c", "bti j", "bti jc"][(number >> 6 & 3) as usize].into());
    }
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word)) else {
        return plain(format!(".inst {number:#010x}"));
    };
    let text = decoded.to_string();
    let Some(relative @ &Operand::PCOffset(offset)) =
        decoded.operands.iter().find(|it| matches!(it, Operand::PCOffset(_)))
    else {
        return plain(text);
    };
    let base = if decoded.opcode == Opcode::ADRP { address & !0xfff } else { address };
    let absolute = base.wrapping_add_signed(offset);
    let is_branch = matches!(
        decoded.opcode,
        Opcode::B | Opcode::BL | Opcode::Bcc(_) | Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ
    );
    let text = text.replace(&relative.to_string(), &format!("{absolute:#x}"));
    Instruction { address, text, target: is_branch.then_some(absolute) }
}

#[test]
fn relative_operands_become_addresses() {
    let code = [0xd503_245f_u32, 0x9b02_0c21, 0x54ff_ffe1, 0xb000_0000, 0x2518_e3e0].map(u32::to_le_bytes).concat();
    let decoded = decode(&code, 0x1ff0);
    let texts: Vec<_> = decoded.iter().map(|it| &*it.text).collect();
    assert_eq!(texts, ["bti c", "madd x1, x1, x2, x3", "b.ne 0x1ff4", "adrp x0, 0x2000", ".inst 0x2518e3e0"]);
    assert_eq!((decoded[2].target, decoded[3].target), (Some(0x1ff4), None));
}

#[test]
fn data_among_the_code_is_decoded_without_a_panic() {
    let code: Vec<u8> = (0..200_000_u32).flat_map(|index| index.wrapping_mul(0x9e37_79b1).to_le_bytes()).collect();
    assert_eq!(decode(&code, 0).len(), 200_000);
}
