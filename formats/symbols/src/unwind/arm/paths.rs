//! Follows the paths through a function's code.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::Code;
use super::effect::{ALWAYS, Effect, LR, PC, decode};
use super::frame::Frame;
use crate::unwind::call_frames::Row;

const MOST_INSTRUCTIONS: usize = 8000;

pub(super) enum Event {
    /// It is about to run the instruction at this address.
    At(u64),
    /// It leaves, for the address in this register.
    Returns(u8),
}

#[derive(Clone)]
struct Path {
    at: u64,
    frame: Frame,
    /// The conditions of the rest of an `it` block, as the processor keeps them.
    block: u8,
    /// The condition that is taken to hold, so that an epilogue under one is followed whole or not at all.
    assumed: u8,
}

impl Code {
    /// The first answer that `look` gives. A branch out of `function` counts as a tail call.
    pub(super) fn search(
        &self,
        (start, frame): (u64, Frame),
        (is_thumb, function): (bool, &Range<u64>),
        look: impl Fn(Event, &Frame) -> Option<Row>,
    ) -> Option<Row> {
        let mut paths = VecDeque::from([Path { at: start, frame, block: 0, assumed: ALWAYS }]);
        let (mut seen, mut constants) = (FxHashSet::default(), FxHashSet::default());
        while let Some(mut path) = paths.pop_back() {
            let is_code = function.contains(&path.at) && !constants.contains(&(path.at & !3));
            let is_new = is_code && seen.insert((path.at, path.assumed));
            let decoded = self.at(path.at).filter(|_| is_new).and_then(|code| decode(code, is_thumb));
            let Some((effect, size, mut condition)) = decoded else { continue };
            if let Some(row) = look(Event::At(path.at), &path.frame) {
                return Some(row);
            } else if seen.len() > MOST_INSTRUCTIONS {
                return None;
            }
            let at = path.at;
            path.at += size;
            if let Effect::Constant(distance) = effect {
                constants.insert((at & !3) + u64::from(distance));
            }
            if path.block & 15 != 0 {
                (condition, path.block) = (path.block >> 4, path.block & 0xe0 | path.block << 1 & 0x1f);
            }
            if condition >= ALWAYS {
                path.assumed = ALWAYS;
            } else if !matches!(effect, Effect::None | Effect::Constant(_)) && path.assumed != condition {
                paths.push_back(Path { assumed: condition ^ 1, ..path.clone() });
                if std::mem::replace(&mut path.assumed, condition) == condition ^ 1 {
                    continue;
                }
            }
            path.frame.follow(effect);
            let to = |at: u64| Path { at, frame: path.frame.clone(), block: 0, assumed: ALWAYS };
            let link = match effect {
                Effect::Pop { registers, .. } if registers >> PC == 1 => Some(PC),
                // `bx pc` begins a stub that changes the instruction set.
                Effect::JumpTo(register) => ([LR, PC].contains(&register) || path.frame.has_reloaded()).then_some(LR),
                Effect::Branch(distance, condition) => {
                    let target = at.wrapping_add_signed(distance.into());
                    paths.extend([to(target)].into_iter().chain((condition != ALWAYS).then(|| to(path.at))));
                    (!function.contains(&target)).then_some(LR)
                }
                // Arm's entries are branches themselves.
                Effect::Switch(4) => {
                    let is_branch = |&at: &u64| matches!(self.effect(at, false), Some(Effect::Branch(..)));
                    paths.extend((path.at..).step_by(4).take_while(is_branch).map(to));
                    None
                }
                Effect::Switch(bytes) => {
                    paths.extend(self.cases(path.at, bytes.into()).map(to));
                    None
                }
                Effect::Stop => None,
                // It may never return, so all other ways come first.
                Effect::Call => {
                    paths.push_front(path);
                    continue;
                }
                _ => {
                    paths.push_back(if let Effect::IfThen(block) = effect { Path { block, ..path } } else { path });
                    continue;
                }
            };
            if let Some(row) = link.and_then(|link| look(Event::Returns(link), &path.frame)) {
                return Some(row);
            }
        }
        None
    }

    /// A table ends where the first of its cases begins.
    fn cases(&self, table: u64, entry_bytes: usize) -> impl Iterator<Item = u64> {
        let entries = self.at(table).unwrap_or_default().chunks_exact(entry_bytes).zip((0..).step_by(entry_bytes));
        entries.scan(u64::MAX, move |first, (entry, offset): (&[u8], u64)| {
            let distance = 2 * entry.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
            let is_entry = offset < *first && offset < distance;
            *first = distance.min(*first);
            is_entry.then_some(table + distance)
        })
    }
}
