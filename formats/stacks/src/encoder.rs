//! Gives equal values one id, and defines each id once in each segment that uses it.

use std::collections::{BTreeMap, HashMap};

use prost::Message;

use crate::events::Columns;
use crate::{Binary, Event, EventKind, Frame, Meaning, Measure, Stack, Stacks, Thread, flat_bytes};

/// For a thread's name and its first mappings.
const FLAT_THREAD_BYTES: u64 = 1024;

#[derive(Debug, Default)]
struct Table<T> {
    /// By the encoded value.
    ids: HashMap<Vec<u8>, u32>,
    /// With whether this segment has defined it.
    values: Vec<(T, bool)>,
}

impl<T: Message + Clone> Table<T> {
    fn id(&mut self, mut value: T, id_of: fn(&mut T) -> &mut u32) -> u32 {
        *id_of(&mut value) = 0;
        *self.ids.entry(value.encode_to_vec()).or_insert_with(|| {
            *id_of(&mut value) = self.values.len() as u32 + 1;
            self.values.push((value, false));
            self.values.len() as u32
        })
    }

    fn get(&mut self, id: u32) -> Option<&mut (T, bool)> {
        self.values.get_mut((id as usize).checked_sub(1)?)
    }

    /// Adds it to `record`, unless this segment has it.
    fn define<'a>(&mut self, id: u32, record: &'a mut Vec<T>) -> Option<&'a T> {
        let (value, is_defined) = self.get(id).filter(|(_, is_defined)| !is_defined)?;
        *is_defined = true;
        record.push(value.clone());
        record.last()
    }

    fn begin_segment(&mut self) {
        self.values.iter_mut().for_each(|(_, is_defined)| *is_defined = false);
    }
}

/// Builds the records of one stream. Its ids stay valid from segment to segment, until [`forget`](Self::forget).
#[derive(Debug, Default)]
pub struct Encoder {
    measures: Table<Measure>,
    binaries: Table<Binary>,
    frames: Table<Frame>,
    stacks: Table<Stack>,
    threads: Table<Thread>,
    details: BTreeMap<String, String>,
    has_told_details: bool,
    record: Stacks,
    columns: Columns,
}

impl Encoder {
    /// The id of a measure. Every segment that has a record defines all measures.
    pub fn measure(&mut self, measure: Measure) -> u32 {
        self.measures.id(measure, |it| &mut it.id)
    }

    /// The id of a binary.
    pub fn binary(&mut self, binary: Binary) -> u32 {
        self.binaries.id(binary, |it| &mut it.id)
    }

    /// The id of a frame.
    pub fn frame(&mut self, frame: Frame) -> u32 {
        self.frames.id(frame, |it| &mut it.id)
    }

    /// The id of a stack, from those of its frames, innermost first. `cut_because` is empty if it is whole.
    pub fn stack(&mut self, frames: Vec<u32>, cut_because: &str) -> u32 {
        self.stacks.id(Stack { id: 0, frames, cut_because: cut_because.into() }, |it| &mut it.id)
    }

    /// The id of a thread.
    pub fn thread(&mut self, thread: Thread) -> u32 {
        self.threads.id(thread, |it| &mut it.id)
    }

    /// States a fact of the run, such as `cmdline`.
    pub fn detail(&mut self, name: &str, value: &str) {
        self.details.insert(name.into(), value.into());
        self.has_told_details = false;
    }

    /// Gives a frame a function or lines that took longer to find than its first events could wait.
    pub fn name_frame(&mut self, id: u32, name: impl FnOnce(&mut Frame)) {
        if let Some((frame, is_defined)) = self.frames.get(id) {
            name(frame);
            self.record.named_frames.extend(is_defined.then(|| frame.clone()));
        }
    }

    /// Says that every switch up to this time has been pushed.
    pub fn watched_until(&mut self, time_ns: u64) {
        self.record.watched_until_ns = time_ns;
    }

    /// Adds an event to the next record.
    pub fn push(&mut self, event: &Event<'_>) {
        let record = &mut self.record;
        let frames = self.stacks.get(event.stack).map_or(0, |(stack, _)| stack.frames.len());
        record.flat_bytes += flat_bytes(frames, event.payload.len());
        if self.threads.define(event.thread, &mut record.threads).is_some() {
            record.flat_bytes += FLAT_THREAD_BYTES;
        }
        for &id in self.stacks.define(event.stack, &mut record.stacks).into_iter().flat_map(|stack| &stack.frames) {
            if let Some(frame) = self.frames.define(id, &mut record.frames) {
                self.binaries.define(frame.binary, &mut record.binaries);
            }
        }
        self.columns.push(event);
    }

    /// How many events, stacks and frames wait for the next record.
    pub fn waiting(&self) -> usize {
        let Stacks { frames, stacks, named_frames, .. } = &self.record;
        self.columns.events.kind.len() + frames.len() + stacks.len() + named_frames.len()
    }

    /// How many frames, stacks and threads it remembers.
    pub fn remembered(&self) -> usize {
        self.frames.values.len() + self.stacks.values.len() + self.threads.values.len()
    }

    /// The next record, if anything waits for one.
    pub fn take(&mut self) -> Option<Stacks> {
        (self.waiting() > 0 || self.record.watched_until_ns != 0).then(|| self.take_even_if_empty())
    }

    /// The same as two, definitions and then events, where a reader of another time can do without the events.
    pub fn take_apart(&mut self) -> impl Iterator<Item = Stacks> + use<> {
        let mut record = self.take();
        let has_waits =
            self.measures.values.iter().any(|it| matches!(it.0.meaning(), Meaning::Waiting | Meaning::Leaving));
        let timed = record.as_mut().filter(|_| !has_waits).and_then(|record| {
            let time = |row: Option<Event>| {
                row.filter(|it| matches!(it.kind, EventKind::Sample | EventKind::ThreadExit)).map(|it| it.time_ns)
            };
            let times: Vec<u64> = record.events.as_ref()?.rows().map(time).collect::<Option<_>>()?;
            let (from_ns, to_ns) = (*times.iter().min()?, *times.iter().max()?);
            let [flat_bytes, watched_until_ns] =
                [&mut record.flat_bytes, &mut record.watched_until_ns].map(std::mem::take);
            Some(Stacks {
                events: record.events.take(),
                flat_bytes,
                watched_until_ns,
                from_ns,
                to_ns,
                ..Stacks::default()
            })
        });
        record.filter(|record| *record != Stacks::default()).into_iter().chain(timed)
    }

    /// The next record, for a preamble or a first record, which say what is measured even if nothing ever is.
    pub fn take_even_if_empty(&mut self) -> Stacks {
        let (mut record, events) = (std::mem::take(&mut self.record), std::mem::take(&mut self.columns).events);
        for id in 1..=self.measures.values.len() as u32 {
            self.measures.define(id, &mut record.measures);
        }
        if !std::mem::replace(&mut self.has_told_details, true) {
            record.details.clone_from(&self.details);
        }
        Stacks { events: Some(events).filter(|events| !events.kind.is_empty()), ..record }
    }

    /// Makes later records stand without earlier ones. Take what waits first.
    pub fn begin_segment(&mut self) {
        self.measures.begin_segment();
        self.binaries.begin_segment();
        self.frames.begin_segment();
        self.stacks.begin_segment();
        self.threads.begin_segment();
        self.has_told_details = false;
    }

    /// Frees every binary, frame, stack and thread, whose ids will be given out again. Take what waits first.
    pub fn forget(&mut self) {
        (self.binaries, self.frames, self.stacks, self.threads) = Default::default();
    }
}
