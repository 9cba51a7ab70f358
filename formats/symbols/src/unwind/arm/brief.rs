//! Rules in a form for the heap hook, which follows only the stack pointer, the return address and the frame pointers.

use gimli::{CfaRule, RegisterRule};
use serde::{Deserialize, Serialize};

use super::LINK_REGISTER;
use crate::Binary;
use crate::unwind::call_frames::{Row, Rule};

/// How to leave a function of 32-bit Arm from one place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ArmRule {
    /// It has an ordinary frame.
    Frame {
        /// The register that `top` is added to.
        base: u16,
        /// Gives the caller's stack pointer.
        top: i64,
        /// From there, the places of the return address, r7 and r11. Zero if one is still in its register.
        saved: [i64; 3],
    },
    /// The kernel has saved r0 to r15 this far above the stack pointer.
    Signal(i64),
    /// It has no caller.
    Outermost,
    /// No call returns there.
    NoCall,
    /// Nothing says.
    #[default]
    Unknown,
}

impl Binary {
    /// The rule at an offset in the file. Unless the function `was_interrupted`, that is of the last byte of a call.
    pub fn arm_rule(&self, offset: u64, was_interrupted: bool, is_thumb: bool) -> ArmRule {
        let Some(address) = self.address_of(offset) else { return ArmRule::Unknown };
        match &*self.call_frames().rule(address, was_interrupted, is_thumb) {
            Rule::Dwarf(row) | Rule::AfterClone(row) | Rule::Inferred(row) => abridge(row, was_interrupted),
            Rule::Leaf if was_interrupted => ArmRule::Frame { base: super::SP.into(), top: 0, saved: [0; 3] },
            Rule::Outermost => ArmRule::Outermost,
            Rule::NoCall => ArmRule::NoCall,
            _ => ArmRule::Unknown,
        }
    }
}

fn abridge(row: &Row, was_interrupted: bool) -> ArmRule {
    let rule_of = |register| row.registers.iter().find(|(number, _)| *number == register).map(|(_, rule)| rule);
    let place = |register| if let Some(&RegisterRule::Offset(place)) = rule_of(register) { place } else { 0 };
    let &CfaRule::RegisterAndOffset { register, offset: top } = &row.cfa else { return ArmRule::Unknown };
    match rule_of(row.return_register) {
        _ if row.is_signal_frame => ArmRule::Signal(top + place(0)),
        Some(RegisterRule::Undefined) => ArmRule::Outermost,
        _ if place(row.return_register) == 0 && !(was_interrupted && row.return_register == LINK_REGISTER) => {
            ArmRule::Unknown
        }
        _ => ArmRule::Frame { base: register.0, top, saved: [row.return_register, 7, 11].map(place) },
    }
}
