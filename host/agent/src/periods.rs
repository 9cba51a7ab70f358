//! Sums stacks for each period. Periods end at multiples of their length since boot, which spreads a fleet's requests.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use hiprofiler_analysis::profile::{self, Interner, Profile, TRUNCATED, Thread, Unit};
use hiprofiler_export::Recording;
use hiprofiler_export::labelled::{Labelled, Labels};
use hiprofiler_stack_format::{Binary, Frame, FrameKind};
use rustc_hash::FxHashMap;

use crate::origins::Origin;

/// In one period. At 19 Hz for 15 s, 350 busy CPUs could not fill it.
const MOST_SUMS: usize = 100_000;

/// Its function and its lines may come after its first samples.
#[derive(Default)]
pub struct Place {
    pub frame: RefCell<Frame>,
    pub binary: Rc<Binary>,
}

/// Innermost first. Two are equal only if they are one definition, and the rest are merged when a period ends.
#[derive(Clone)]
pub struct Stack(pub Rc<[Rc<Place>]>);

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).addr().hash(state);
    }
}

impl Place {
    pub fn truncation() -> Rc<Self> {
        Rc::new(Self { frame: Frame::named(TRUNCATED).into(), ..Self::default() })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Measure {
    pub name: Rc<str>,
    pub unit: Unit,
    /// The weight from one sample to the next. Samples at two rates are two profiles, so both are weighed right.
    pub period: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub measure: Measure,
    pub origin: Rc<Origin>,
    pub stack: Stack,
}

/// Its times are of the boot clock.
#[derive(Default)]
pub struct Period {
    pub from_ns: u64,
    pub to_ns: u64,
    /// Weights and counts. A sampled block stands for a fraction of others.
    sums: FxHashMap<Key, (u64, f64)>,
    /// The events that it had no room for.
    pub overflow: u64,
}

/// Samples come late, so a period is still open when the next has begun.
pub struct Periods {
    pub length_ns: u64,
    pub current: Period,
    next: Period,
}

impl Periods {
    pub fn new(length_ns: u64, now_ns: u64) -> Self {
        let current = Period { from_ns: now_ns, to_ns: (now_ns + 1).next_multiple_of(length_ns), ..Period::default() };
        Self { length_ns, current, next: Period::default() }
    }

    /// One that is too late for its own period is in the oldest that is open.
    pub fn add(&mut self, time_ns: u64, key: Key, weight: u64, count: f64) {
        (if time_ns < self.current.to_ns { &mut self.current } else { &mut self.next }).add(key, weight, count);
    }

    /// Gives each period its part of a wait.
    pub fn add_wait(&mut self, from_ns: u64, to_ns: u64, key: Key) {
        let cut_ns = self.current.to_ns.min(to_ns).max(from_ns);
        self.current.add(key.clone(), cut_ns - from_ns, 1.0);
        self.next.add(key, to_ns.saturating_sub(cut_ns), 1.0);
    }

    /// Takes the current one. If the agent was held up, the next is longer.
    pub fn close(&mut self, now_ns: u64) -> Period {
        let (from_ns, to_ns) =
            (self.current.to_ns, (now_ns.max(self.current.to_ns) + 1).next_multiple_of(self.length_ns));
        std::mem::replace(&mut self.current, Period { from_ns, to_ns, ..std::mem::take(&mut self.next) })
    }
}

impl Period {
    pub fn add(&mut self, key: Key, weight: u64, count: f64) {
        if weight > 0 && (self.sums.len() < MOST_SUMS || self.sums.contains_key(&key)) {
            let sum = self.sums.entry(key).or_default();
            *sum = (sum.0.saturating_add(weight), sum.1 + count);
        } else {
            self.overflow += u64::from(weight > 0);
        }
    }

    /// Lends it out in the form that exports take.
    pub fn labelled<T>(
        &self,
        start_ns: i64,
        label: impl Fn(&Origin) -> Labels,
        with: impl FnOnce(&Labelled<'_>) -> T,
    ) -> T {
        let mut places = FxHashMap::default();
        for place in self.sums.keys().flat_map(|key| key.stack.0.iter()) {
            places.entry(Rc::as_ptr(place)).or_insert_with(|| (place.frame.borrow(), &*place.binary));
        }
        let (mut profiles, mut pids, mut label_sets, mut build_ids) =
            (FxHashMap::default(), FxHashMap::default(), Interner::default(), Interner::default());
        for (Key { measure, origin, stack }, &(weight, count)) in &self.sums {
            let profile = profiles.entry(measure).or_insert_with(|| Profile::new(&measure.name, measure.unit));
            profile.period = measure.period;
            let mut frames = Vec::new();
            for (frame, binary) in stack.0.iter().map(|place| &places[&Rc::as_ptr(place)]) {
                let build_id = build_ids.number(&binary.build_id[..]) as usize;
                frames.extend(with_inlined(frame, binary, build_id).map(|frame| profile.frame(frame)));
            }
            let pid = *pids.entry(origin).or_insert_with(|| label_sets.number(label(origin)).into());
            let stack = profile.stack(frames);
            profile.add(Thread { pid, tid: 0, name: "" }, stack, weight, count.round() as u64);
        }
        with(&Labelled {
            recording: Recording {
                start_ns: Some(start_ns),
                duration_ns: (self.to_ns - self.from_ns).cast_signed(),
                comments: Vec::new(),
            },
            profiles: profiles.into_values().collect(),
            labels: BTreeMap::from_iter((0..).zip(label_sets.values().iter().cloned())),
            build_ids: build_ids.values().iter().copied().collect(),
        })
    }
}

/// Innermost first.
fn with_inlined<'a>(frame: &'a Frame, binary: &'a Binary, build_id: usize) -> impl Iterator<Item = profile::Frame<'a>> {
    let place = (frame.kind() == FrameKind::Native).then_some((build_id, frame.offset));
    // The kernel's addresses would help whoever reads the profile to attack it.
    let address = if frame.kind() == FrameKind::Kernel { 0 } else { frame.address };
    let own = profile::Frame { address, place, ..profile::Frame::named(&frame.function, &binary.path) };
    let lines = frame.lines.iter().enumerate().map(move |(at, line)| {
        let is_inlined = at + 1 < frame.lines.len() && !line.function.is_empty();
        let function = if is_inlined { &line.function } else { own.function };
        profile::Frame { function, file: &line.file, line: line.line, ..own }
    });
    lines.chain(frame.lines.is_empty().then_some(own))
}
