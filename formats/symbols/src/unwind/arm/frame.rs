//! Follows a frame through some instructions, in terms of the registers as they were before the first.

use gimli::{CfaRule, Register, RegisterRule};

use super::effect::{Effect, LR, PC, SP};
use crate::unwind::call_frames::Row;

/// Thumb's, and Arm's.
const FRAME_POINTERS: [u8; 2] = [7, 11];
/// The old standard passes the stack pointer through this one.
const SCRATCH: u8 = 12;

/// What a register held at first, and a number.
type Sum = (u8, i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Value {
    Is(Sum),
    /// What memory held there at first.
    At(Sum),
    Unknown,
}

#[derive(Debug, Clone)]
pub(super) struct Frame {
    values: [Value; 16],
    pushed: Vec<(Sum, Value)>,
}

impl Frame {
    pub fn new() -> Self {
        Self { values: std::array::from_fn(|number| Value::Is((number as u8, 0))), pushed: Vec::new() }
    }

    fn sum(&self, register: u8, offset: i64) -> Option<Sum> {
        let Value::Is((base, earlier)) = self.values[usize::from(register)] else { return None };
        Some((base, earlier + offset))
    }

    fn set(&mut self, register: u8, sum: Option<Sum>) {
        self.values[usize::from(register)] = sum.map_or(Value::Unknown, Value::Is);
    }

    fn on_stack(&self, offset: i64) -> Value {
        let Some(place) = self.sum(SP, offset) else { return Value::Unknown };
        self.pushed.iter().rfind(|(at, _)| *at == place).map_or(Value::At(place), |&(_, value)| value)
    }

    /// Other writes to registers need not be followed: a function restores from the stack whatever it overwrites.
    pub fn follow(&mut self, effect: Effect) {
        let slots = |registers: u16| (0..16).filter(move |number| registers >> number & 1 == 1).zip((0..).step_by(4));
        let is_anchor = |register| register == SP || FRAME_POINTERS.contains(&register);
        match effect {
            Effect::Push { registers, bytes } => {
                self.set(SP, self.sum(SP, -i64::from(bytes)));
                for (number, offset) in slots(registers) {
                    self.pushed.extend(self.sum(SP, offset).map(|place| (place, self.values[number])));
                }
            }
            Effect::Pop { registers, bytes } => {
                let before = self.clone();
                self.set(SP, self.sum(SP, bytes.into()));
                slots(registers).for_each(|(number, offset)| self.values[number] = before.on_stack(offset));
                let top = self.sum(SP, 0);
                self.pushed.retain(|&(place, _)| Some(place) >= top);
            }
            Effect::Reload(offset) => self.values[usize::from(LR)] = self.on_stack(offset.into()),
            Effect::Set(to, from, offset) if is_anchor(to) || to == SCRATCH => {
                let is_followed = is_anchor(from) || (from == SCRATCH && to != SP);
                self.set(to, self.sum(from, offset.into()).filter(|_| is_followed));
            }
            Effect::LoseStack => self.set(SP, None),
            Effect::Call => self.set(LR, None),
            _ => {}
        }
    }

    /// Whether the link register has come back from the stack, as it does before a tail call.
    pub fn has_reloaded(&self) -> bool {
        matches!(self.values[usize::from(LR)], Value::At(_))
    }

    /// If it returns now through a register, the rule for where it was at first.
    pub fn rule_at_first(&self, link: u8) -> Option<Row> {
        let (base, top) = self.sum(SP, 0).filter(|&(base, top)| base != SP || top >= 0)?;
        let place = |register: u8| match self.values[usize::from(register)] {
            Value::At((other, offset)) if other == base && offset < top => Some(offset - top),
            _ => None,
        };
        let return_place = place(link);
        if return_place.is_none() && self.values[usize::from(link)] != Value::Is((LR, 0)) {
            return None;
        }
        let saved = (4..SCRATCH).filter_map(|register| Some((register, place(register)?)));
        Some(row((base, top), saved.chain(return_place.map(|place| (LR, place)))))
    }

    /// If it was at its function's start at first, the rule for where it is now.
    pub fn rule_now(&self) -> Option<Row> {
        let from = |register| self.sum(register, 0).filter(|sum| sum.0 == SP).map(|(_, offset)| (register, -offset));
        let top = from(SP).or_else(|| FRAME_POINTERS.into_iter().find_map(from))?;
        let saved = self.pushed.iter().filter_map(|&(place, value)| match (place, value) {
            ((SP, offset), Value::Is((register @ (4..SCRATCH | LR), 0))) => Some((register, offset)),
            _ => None,
        });
        // A register may be pushed again, with what the function has put there.
        let mut seen = [false; 16];
        Some(row(top, saved.filter(|&(register, _)| !std::mem::replace(&mut seen[usize::from(register)], true))))
    }

    /// The rule once a table's steps have been followed.
    pub fn rule_of_table(&self) -> Option<Row> {
        self.rule_at_first(if matches!(self.values[usize::from(PC)], Value::At(_)) { PC } else { LR })
    }
}

/// `saved` has each register's offset from `top`.
pub(super) fn row((base, offset): Sum, saved: impl Iterator<Item = (u8, i64)>) -> Row {
    Row {
        cfa: CfaRule::RegisterAndOffset { register: Register(base.into()), offset },
        registers: saved.map(|(register, offset)| (register.into(), RegisterRule::Offset(offset))).collect(),
        return_register: LR.into(),
        is_signal_frame: false,
        expressions: None,
    }
}
