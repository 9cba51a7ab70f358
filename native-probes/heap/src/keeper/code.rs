//! Tells a hook where the program's code is, and opens its files while the hook waits, so that even a short-lived
//! library gets its names. The program stands still meanwhile, so most answers take no longer for a large one.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use hiprofiler_stacks::{ArmRule, Inode, Location, Mapping, Stacks};
use rustix::time::ClockId;

use super::{Keeper, tick};
use crate::layout::{Field, arm_rule_bits};
use crate::{clock_ns, lock};

const MAX_KEPT_LAYOUTS: usize = 256;
/// How long a hook waits for the files to be opened. Naming a large file holds that up for longer.
const PATIENCE: Duration = Duration::from_secs(1);
/// Only a whole listing finds the libraries that are in no stack. One is made for each so many areas that it would read.
const AREAS_FOR_EACH_ADDITION: usize = 128;

/// What a hook has been told.
#[derive(Default, Clone)]
pub struct Code {
    /// Each range, with its `.eh_frame_hdr`.
    ranges: Vec<[u64; 3]>,
    layout: Vec<(Range<u64>, Location)>,
    /// The program has it too, until it unloads something. So a child that has it was copied when this was true.
    version: Option<u64>,
    additions_left: usize,
}

impl Keeper<'_> {
    pub(super) fn answer_about_code(&self) {
        let ring = &self.hook.ring;
        let wanted = ring.get(Field::WantedCode);
        if wanted != 0 {
            // If this adds nothing, the hook asks for the whole list.
            let _ = self.add_code(wanted);
            ring.set(Field::WantedCode, 0);
        }
        let asked = ring.get(Field::ModulesAsked);
        if asked != ring.get(Field::ModulesAnswered) {
            self.list_code(asked);
        }
        ring.answer_questions(|question| arm_rule_bits(self.arm_rule(question).unwrap_or_default()));
    }

    /// A question is an address, whose lowest bit marks Thumb code, and above it a bit if it is no return address.
    fn arm_rule(&self, question: u64) -> Option<ArmRule> {
        let (is_thumb, was_interrupted) = (question & 1 == 1, question >> 32 & 1 == 1);
        let address = (question & 0xffff_fffe).checked_sub((!was_interrupted).into())?;
        let (range, start) = lock(&self.code).layout.iter().find(|(range, _)| range.contains(&address))?.clone();
        let location = Location { offset: start.offset.wrapping_add(address - range.start), ..start };
        Some(self.stacks(|_| !self.shared.is_stopping())?.arm_rule(location, was_interrupted, is_thumb))
    }

    /// For a child of `fork`, which waits.
    pub(super) fn inherit_code(&self, parents: Code) {
        // In any case, since it may end before its own files can be opened.
        lock(&self.feed.layouts).extend((!parents.layout.is_empty()).then(|| (0, parents.layout.clone())));
        if parents.version == Some(self.hook.code_version()) {
            self.hook.ring.set_modules(&parents.ranges);
            *lock(&self.code) = parents;
        }
    }

    /// `None` once `is_patient` says no.
    fn stacks(&self, mut is_patient: impl FnMut(Duration) -> bool) -> Option<MutexGuard<'_, Stacks>> {
        let began = Instant::now();
        loop {
            match self.shared.stacks.try_lock() {
                Ok(stacks) => return Some(stacks),
                Err(TryLockError::WouldBlock) if is_patient(began.elapsed()) => std::thread::sleep(tick(began) / 2),
                Err(_) => return None,
            }
        }
    }

    pub(super) fn list_code(&self, request: u64) {
        if !self.has_listed_mappings.swap(true, Ordering::Relaxed) {
            self.feed.list_mappings();
        }
        let (version, mut has_listed) = (clock_ns(ClockId::Monotonic), false);
        self.hook.set_code_version(version - 1);
        let list = || self.hook.list_code(self.target, &mut lock(&self.feed.blind_spots));
        let is_patient = |waited: Duration| {
            // The hook can unwind meanwhile.
            if waited > PATIENCE && !std::mem::replace(&mut has_listed, true) {
                self.hook.ring.set_modules(&list().1);
            }
            true
        };
        let located = self.stacks(is_patient).and_then(|mut stacks| stacks.seed(self.target.pid).ok());
        // What was read may be of a later program, which nobody has checked the plugin's right to.
        let located = located.filter(|_| self.hook.is_present()).unwrap_or_default();
        let layout = Vec::from_iter(located.into_iter().map(|(code, start)| (code.start..code.end, start)));
        let mut layouts = lock(&self.feed.layouts);
        if !layout.is_empty() {
            if layouts.len() == MAX_KEPT_LAYOUTS {
                layouts.pop_front();
            }
            layouts.push_back((request, layout.clone()));
        } else if request > 0 && layouts.is_empty() {
            self.shared.miss("they ended before their files could be opened, so their frames have no names");
        }
        drop(layouts);
        // Only now, since a hook that finds its code in the list does not wait.
        let (areas, ranges) = list();
        // Each process compiles code of its own, and writes its own map of it.
        let compiles =
            areas.iter().any(|area| area.is_code && (area.path.is_empty() || area.path.starts_with("[anon")));
        let is_whole = layout.iter().map(|(range, _)| range.start).eq(ranges.iter().map(|range| range[0]));
        let version = self.advance(Some(version - 1).filter(|_| is_whole && !compiles));
        let additions_left = if is_whole { areas.len() / AREAS_FOR_EACH_ADDITION } else { 0 };
        self.hook.ring.set_modules(&ranges);
        *lock(&self.code) = Code { ranges, layout, version, additions_left };
        self.hook.ring.set(Field::ModulesAnswered, request);
    }

    /// The next version, if the program still has this one.
    fn advance(&self, version: Option<u64>) -> Option<u64> {
        let next = version.filter(|&version| version == self.hook.code_version())? + 1;
        self.hook.set_code_version(next);
        Some(next)
    }

    fn add_code(&self, address: u64) -> Option<()> {
        let additions_left = lock(&self.code).additions_left.checked_sub(1)?;
        let (area, eh_frame_header) = self.hook.code_at(self.target, address)?;
        let (start, end, offset, hiprofiler_maps::Inode { major, minor, number }) =
            (area.start, area.end, area.offset, area.inode);
        let path = Some(area.path).filter(|path| !path.contains(char::REPLACEMENT_CHARACTER))?.into();
        let mapping =
            Mapping { start, end, offset, path, inode: Some(Inode { major, minor, number }), build_id: vec![] };
        let now_ns = clock_ns(ClockId::Boottime);
        let location = self.stacks(|waited| waited < PATIENCE)?.map(self.target.pid, now_ns, &mapping);
        let (mut layouts, mut code) = (lock(&self.feed.layouts), lock(&self.code));
        let at = code.ranges.partition_point(|range| range[1] <= start);
        if code.ranges.get(at).is_some_and(|next| next[0] < end) || !self.hook.is_present() {
            return None;
        }
        for layout in [&mut layouts.back_mut()?.1, &mut code.layout] {
            layout.insert(at, (start..end, location));
        }
        code.ranges.insert(at, [start, end, eh_frame_header]);
        (code.version, code.additions_left) = (self.advance(code.version), additions_left);
        self.hook.ring.set_modules(&code.ranges);
        Some(())
    }
}
