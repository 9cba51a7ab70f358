//! Turns the stack model's records into the pieces of a perf.data file.
//!
//! A thread's name and a mapping are made up just before the first sample that needs them.

use std::collections::HashMap;

use hiprofiler_stack_format::{Event, EventKind, Frame, FrameKind, Meaning, Stack, Stacks, Thread};
use prost::Message;

use crate::code::{Code, Place, TRUNCATED};
use crate::heading::Heading;
use crate::{CONTEXT_KERNEL, CONTEXT_USER, Origin, PerfDataPiece, PieceError, Record, Sample, TRUNCATED_FRAME};

/// A piece is handed over once its records are this large, since a row of a few bytes can stand for a long stack.
const PIECE_BYTES: usize = 256 << 10;

/// Whose reader a file is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// SmartPerf's and ours. The file has its own symbols.
    Hiperf,
    /// Linux perf's, which finds names in the binaries, by path and build id.
    Linux,
}

/// Follows one stream of [`Stacks`]. Its pieces go to an [`Assembler`](crate::Assembler).
#[derive(Debug)]
pub struct Composer {
    heading: Heading,
    code: Code,
    frames: HashMap<u32, Place>,
    /// Innermost first, with whether it is cut.
    stacks: HashMap<u32, (Vec<Place>, bool)>,
    threads: HashMap<u32, Thread>,
    /// By tid, the name that a reader knows.
    names: HashMap<u32, String>,
    records: Vec<u8>,
    has_begun: bool,
    is_lossless: bool,
}

impl Composer {
    /// Knows nothing yet.
    pub fn new(dialect: Dialect) -> Self {
        let (frames, stacks, threads, names, records) = Default::default();
        let (heading, code) = (Heading::new(dialect), Code::new(dialect));
        Self { heading, code, frames, stacks, threads, names, records, has_begun: false, is_lossless: true }
    }

    /// Looks at an encoded record ahead of time. A file's events are fixed by its first piece, so a measure that has
    /// not been seen by then has no samples in it.
    pub fn survey(&mut self, record: &[u8]) -> Result<(), PieceError> {
        let record = Stacks::decode(record).map_err(|_| PieceError::Malformed)?;
        let is_of_sampling = |&kind: &i32| (EventKind::Sample as i32..=EventKind::Lost as i32).contains(&kind);
        self.is_lossless &=
            record.measures.iter().all(|it| it.perf_event.is_some() && it.meaning() != Meaning::Waiting)
                && record.frames.iter().all(|frame| frame.kind() != FrameKind::Runtime)
                && record.events.iter().flat_map(|events| &events.kind).all(is_of_sampling);
        self.heading.add_measures(record.measures);
        Ok(())
    }

    /// Whether perf.data has a place for all that was surveyed.
    pub fn is_lossless(&self) -> bool {
        self.is_lossless
    }

    /// Takes an encoded record, and gives `take` one piece or several.
    pub fn add<E: From<PieceError>>(
        &mut self,
        record: &[u8],
        mut take: impl FnMut(PerfDataPiece) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut record = Stacks::decode(record).map_err(|_| PieceError::Malformed)?;
        let events = record.events.take().unwrap_or_default();
        self.define(record);
        events.rows().flatten().try_for_each(|event| self.push(&event).map_or(Ok(()), &mut take))?;
        // A file begins with its events.
        if self.heading.has_measures() { take(self.take_piece()) } else { Ok(()) }
    }

    /// Takes all of a record but its events.
    pub fn define(&mut self, record: Stacks) {
        self.heading.add_measures(record.measures);
        self.heading.add_facts(&record.details, record.watched_until_ns);
        record.binaries.into_iter().for_each(|binary| self.code.add_binary(binary));
        for frame in record.frames {
            self.frames.insert(frame.id, self.code.place(frame));
        }
        for frame @ Frame { id, .. } in record.named_frames {
            if let Some(&place) = self.frames.get(&id) {
                self.code.name(place, frame);
            }
        }
        for Stack { id, frames, cut_because } in record.stacks {
            let places = Vec::from_iter(frames.iter().map_while(|id| self.frames.get(id).copied()));
            let is_cut = !cut_because.is_empty() || places.len() < frames.len();
            self.stacks.insert(id, (places, is_cut));
        }
        self.threads.extend(record.threads.into_iter().map(|thread| (thread.id, thread)));
    }

    /// Takes one event, and returns a piece when it has grown large enough.
    pub fn push(&mut self, event: &Event<'_>) -> Option<PerfDataPiece> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.code.map_kernel(&mut self.records);
        }
        let (pid, tid) = self.threads.get(&event.thread).map_or((0, 0), |thread| (thread.pid, thread.tid));
        let (time_ns, cpu) = (self.heading.time_of(event.time_ns), event.cpu.unwrap_or(0));
        let origin = Origin { pid, tid, time_ns, cpu, id: Heading::FIRST_ID };
        match event.kind {
            EventKind::Sample => self.sample(event, origin),
            EventKind::SwitchIn | EventKind::SwitchOut => {
                self.name_thread(event.thread, &origin);
                let out = Record::SwitchOut { preempted: event.amount != 0 };
                if event.kind == EventKind::SwitchIn { Record::SwitchIn } else { out }
                    .write(&origin, &mut self.records);
            }
            EventKind::ThreadExit => {
                if self.names.remove(&tid).is_some() {
                    Record::Exit { parent_pid: pid, parent_tid: tid }.write(&origin, &mut self.records);
                }
                self.code.forget_process(tid);
            }
            EventKind::Lost => Record::Lost { samples: event.amount }.write(&origin, &mut self.records),
            _ => {}
        }
        (self.records.len() >= PIECE_BYTES).then(|| self.take_piece())
    }

    /// All that has been added since the last piece.
    pub fn take_piece(&mut self) -> PerfDataPiece {
        let (events, mut features) = self.heading.take();
        features.extend(self.code.take_kernel_build_id());
        PerfDataPiece { events, features, records: std::mem::take(&mut self.records), files: self.code.take_tables() }
    }

    /// Readers name a process after its main thread, so that is named too.
    fn name_thread(&mut self, thread: u32, origin: &Origin) {
        let Some(Thread { pid, tid, name, process_name, .. }) = self.threads.get(&thread) else { return };
        let main = (pid != tid && !process_name.is_empty()).then_some((*pid, process_name));
        for (tid, name) in main.into_iter().chain([(*tid, name)]) {
            if self.names.get(&tid) != Some(name) {
                self.names.insert(tid, name.clone());
                if !name.is_empty() {
                    Record::Name { name, is_exec: false }.write(&Origin { tid, ..*origin }, &mut self.records);
                }
            }
        }
    }

    fn sample(&mut self, event: &Event<'_>, origin: Origin) {
        let Some((id, has_payloads)) = self.heading.event_of(event.measure) else { return };
        self.name_thread(event.thread, &origin);
        let (places, is_cut) = self.stacks.get(&event.stack).map_or((&[][..], false), |it| (&it.0[..], it.1));
        let (mut call_chain, mut context) = (Vec::with_capacity(places.len() + 3), 0);
        for place in places {
            let own_context = if place.is_in_kernel { CONTEXT_KERNEL } else { CONTEXT_USER };
            if std::mem::replace(&mut context, own_context) == own_context {
                call_chain.push(place.address.wrapping_add(1));
            } else {
                call_chain.extend([own_context, place.address]);
            }
            self.code.map(place, &origin, &mut self.records);
        }
        if is_cut {
            self.code.map(&TRUNCATED, &origin, &mut self.records);
            call_chain.extend((context != CONTEXT_USER).then_some(CONTEXT_USER).into_iter().chain([TRUNCATED_FRAME]));
        } else if places.len() == 1 {
            call_chain.clear();
        }
        let (address, in_kernel) = places.first().map_or((0, true), |place| (place.address, place.is_in_kernel));
        let raw = has_payloads.then_some(event.payload);
        let sample = Sample { address, in_kernel, period: event.amount, call_chain: &call_chain, raw };
        Record::Sample(sample).write(&Origin { id, ..origin }, &mut self.records);
    }
}
