//! Finds the callers of 32-bit Arm code that has no DWARF rules.
//!
//! Its exception tables are wrong inside prologues and epilogues, most C has none, and Thumb code keeps no chain of
//! frame pointers. So the code is read as well: on to a return, or from the function's start.

mod brief;
mod effect;
mod frame;
mod paths;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::Range;

use gimli::{CfaRule, RegisterRule};

pub use self::brief::ArmRule;
use self::effect::{Effect, LR, PC, SP, decode};
use self::frame::Frame;
use self::paths::Event;
use self::tables::Tables;
use super::call_frames::{Row, Rule};
use crate::binary::data::Reader;

pub(super) const LINK_REGISTER: u16 = LR as u16;
/// How far back a function with no symbol may begin.
const MOST_FUNCTION_BYTES: u64 = 16 << 10;
const MOST_STARTS: usize = 4;

pub(crate) struct Code {
    text: (u64, Reader),
    tables: Option<Tables>,
    /// In order, each with whether it is Thumb code.
    functions: Vec<(Range<u64>, bool)>,
    entry: u64,
}

fn bytes_at((start, bytes): &(u64, Reader), address: u64) -> Option<&[u8]> {
    bytes.bytes().get(usize::try_from(address.checked_sub(*start)?).ok()?..)
}

impl Code {
    pub(crate) fn new(
        section: impl Fn(&str) -> Option<(u64, Reader)>,
        functions: Vec<(Range<u64>, bool)>,
        entry: u64,
    ) -> Option<Self> {
        let tables = section(".ARM.exidx").map(|index| Tables(index, section(".ARM.extab")));
        Some(Self { text: section(".text")?, tables, functions, entry })
    }

    fn at(&self, address: u64) -> Option<&[u8]> {
        bytes_at(&self.text, address)
    }

    fn function(&self, address: u64) -> Option<&(Range<u64>, bool)> {
        let before = &self.functions[..self.functions.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address))
    }

    /// A sample's registers do not say.
    pub(crate) fn is_thumb(&self, address: u64) -> bool {
        // Most of Arm's words begin with the condition "always". So do Thumb's calls, whose other half tells.
        let count_arm = |words: usize| {
            let code = self.at(address.saturating_sub(2 * words as u64).max(self.text.0)).unwrap_or_default();
            code.as_chunks::<4>().0.iter().take(words).filter(|it| it[3] >> 4 == 0xe && it[1] >> 3 != 0x1e).count()
        };
        let by_looks = || address & 2 != 0 || (count_arm(12) < 8 && count_arm(96) < 36);
        self.function(address).map_or_else(by_looks, |&(_, is_thumb)| is_thumb)
    }

    /// What no table says rightly of the address that a function returns to.
    pub(super) fn special_return(&self, address: u64, is_thumb: bool) -> Option<Rule> {
        const EXIT: u8 = 1;
        /// With where the kernel's frame has the registers.
        const SIGNAL_RETURNS: [(u8, i64); 2] = [(119, 32), (173, 160)];
        let call = match (self.at(address)?, is_thumb) {
            (&[call, 0x27, 0, 0xdf, ..] | &[0x4f, 0xf0, call, 7, 0, 0xdf, ..], true) => call,
            (&[call, 0x70, 0xa0, 0xe3, 0, 0, 0, 0xef, ..], false) => call,
            _ => 0,
        };
        if let Some((_, place)) = SIGNAL_RETURNS.into_iter().find(|&(number, _)| number == call) {
            let row = frame::row((SP, 0), (0..16).map(|number| (number, place + 4 * i64::from(number))));
            return Some(Rule::Dwarf(Row { return_register: PC.into(), is_signal_frame: true, ..row }));
        }
        let before = |size: u64| decode(self.at(address.checked_sub(size)?)?, is_thumb).filter(|it| it.1 == size);
        let is_after_call = [2, 4].into_iter().filter_map(before).any(|(effect, ..)| effect == Effect::Call);
        // `mov lr, pc`, and a jump.
        let is_after_old_call = self.at(address.wrapping_sub(8)).is_some_and(|it| it.starts_with(b"\x0f\xe0\xa0\xe1"));
        match is_after_call || is_after_old_call {
            // As `clone` does when a thread's function has returned.
            true => (call == EXIT).then_some(Rule::Outermost),
            // `makecontext` has a fiber return to a function's start, glibc's `movs r0, r4`.
            false if self.at(address)?.starts_with(b"\x04\x00\xb0\xe1") => Some(Rule::Outermost),
            false => Some(Rule::NoCall),
        }
    }

    /// `next` is the instruction that will run.
    pub(super) fn rule(&self, next: u64, was_interrupted: bool, is_thumb: bool) -> Rule {
        let address = next.saturating_sub((!was_interrupted).into());
        let by_table = || self.tables.as_ref()?.row(address).map(Rule::Dwarf);
        let by_code = || self.read(address, next, is_thumb).map(Rule::Inferred);
        if self.is_start_code(address) {
            return Rule::Outermost;
        }
        if was_interrupted { by_code().or_else(by_table) } else { by_table().or_else(by_code) }.unwrap_or(Rule::Unknown)
    }

    /// From a program's entry to its first call. glibc's loader, whose entry is Arm code, runs constructors by a second.
    fn is_start_code(&self, address: u64) -> bool {
        const MOST_BYTES: u64 = 128;
        let (mut at, mut has_called) = (self.entry & !1, false);
        let mut is_before_call = || {
            while at <= address {
                let (effect, size, _) = decode(self.at(at)?, self.entry & 1 == 1)?;
                at += size;
                let is_end = match effect {
                    Effect::Call => std::mem::replace(&mut has_called, true) || self.entry & 1 == 1,
                    Effect::Push { .. } => has_called,
                    _ => matches!(effect, Effect::JumpTo(_) | Effect::Branch(..)),
                };
                if is_end && at <= address {
                    return None;
                }
            }
            Some(())
        };
        self.entry != 0 && address.wrapping_sub(self.entry & !1) < MOST_BYTES && is_before_call().is_some()
    }

    fn read(&self, address: u64, next: u64, is_thumb: bool) -> Option<Row> {
        let known = self.function(address).map(|(range, _)| range.clone());
        let text = self.text.0..self.text.0.saturating_add(self.text.1.bytes().len() as u64);
        let within = (is_thumb, known.as_ref().unwrap_or(&text));
        let mut frame = Frame::new();
        frame.follow(if address == next { Effect::None } else { Effect::Call });
        let by_exit = self.search((next, frame), within, |event, frame| match event {
            Event::Returns(link) => frame.rule_at_first(link),
            Event::At(_) => None,
        });

        let saves_link = |&at: &u64| matches!(self.effect(at, is_thumb), Some(Effect::Push { registers, .. }) if registers >> LR == 1);
        let step = if is_thumb { 2 } else { 4 };
        let guesses =
            (1..MOST_FUNCTION_BYTES / step).map_while(|back| next.checked_sub(back * step)).filter(saves_link);
        let starts = known.iter().map(|range| range.start).chain(guesses.take_while(|_| known.is_none()));
        let is_reached = |at: u64| match address == next {
            true => at == next,
            false => (1..=4).contains(&next.wrapping_sub(at)) && self.effect(at, is_thumb) == Some(Effect::Call),
        };
        let mut by_starts = starts.take(MOST_STARTS).filter_map(|start| {
            self.search((start, Frame::new()), within, |event, frame| match event {
                Event::At(at) if is_reached(at) => frame.rule_now(),
                _ => None,
            })
        });
        // After a call that never returns come constants or other code, which may lead anywhere. But a guessed start
        // may be none, or be after the arguments were pushed, and a path from the start may miss an `alloca`.
        let Some(place) = by_exit.as_ref().and_then(return_place) else { return by_exit.or_else(|| by_starts.next()) };
        let differs = |row: &Row| return_place(row).is_some_and(|other| other != place);
        by_starts.next().filter(|row| differs(row) && by_starts.all(|row| differs(&row))).or(by_exit)
    }

    fn effect(&self, address: u64, is_thumb: bool) -> Option<Effect> {
        Some(decode(self.at(address)?, is_thumb)?.0)
    }
}

/// How far above the stack pointer the return address is.
fn return_place(row: &Row) -> Option<i64> {
    match (&row.cfa, &row.registers.iter().find(|(number, _)| *number == LINK_REGISTER)?.1) {
        (CfaRule::RegisterAndOffset { register, offset }, RegisterRule::Offset(below)) => {
            (register.0 == u16::from(SP)).then_some(offset + below)
        }
        _ => None,
    }
}
