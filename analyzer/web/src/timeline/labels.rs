//! What a span is called, and what decides its colour.

use hiprofiler_analysis::reports::slice_names::group;
use hiprofiler_columns::Column;
use hiprofiler_import::state::State;
use hiprofiler_import::tables;
use hiprofiler_text::truncated;
use serde::Serialize;
use ts_rs::TS;

use super::level::Rank;
use super::spans::rank_of_log;
use super::{Kind, Timeline};

const LONGEST_BYTES: usize = 200;

/// A text and a tone. The tone is a number that picks from a palette, or else a word that the page has a colour for.
#[derive(Debug, Clone, Serialize, TS)]
pub struct Label(pub String, pub Tone);

#[derive(Debug, Clone, Copy, Serialize, TS)]
#[serde(untagged)]
pub enum Tone {
    Any(u16),
    Named(&'static str),
}

impl Label {
    fn new(text: &str, tone: Tone) -> Self {
        let start = truncated(text, LONGEST_BYTES);
        Self(if start.len() < text.len() { format!("{start}…") } else { text.into() }, tone)
    }
}

/// The same for a name in every trace.
fn tone_of(name: &str) -> Tone {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    Tone::Any((hash >> 16) as u16)
}

/// Labels the rows of one kind of lane.
pub struct Labels<'a> {
    timeline: &'a Timeline,
    kind: Kind,
    /// The column that decides the label, unless each row has its own.
    column: Option<Column<'a>>,
}

impl<'a> Labels<'a> {
    pub fn new(timeline: &'a Timeline, kind: Kind) -> Self {
        let column = match kind {
            Kind::Cpu => Some(timeline.trace.table::<tables::SchedSlice>().itid),
            Kind::Activity => Some(timeline.trace.table::<tables::SchedSlice>().ipid),
            Kind::State => Some(timeline.trace.table::<tables::ThreadState>().state),
            Kind::Slices | Kind::Async => Some(timeline.trace.table::<tables::Callstack>().plain_name),
            Kind::Irq => Some(timeline.trace.table::<tables::Irq>().name),
            Kind::PluginSlices => Some(timeline.trace.table::<tables::TrackSlice>().name),
            Kind::Samples => Some(timeline.trace.table::<tables::StackSample>().stack_id),
            Kind::Log | Kind::Frames | Kind::Loss | Kind::Heap | Kind::Counter => None,
        };
        Self { timeline, kind, column }
    }

    /// Rows with the same key have the same label.
    pub fn key(&self, row: u32) -> i64 {
        self.column.map_or(row.into(), |column| column.word(row as usize))
    }

    /// All of its own text. A sample's is its innermost function.
    pub fn text(&self, row: u32) -> &'a str {
        let text = match self.kind {
            Kind::Log => self.timeline.trace.table::<tables::Log>().context.text(row as usize),
            Kind::Samples => self.functions(row).next(),
            _ => self.column.and_then(|column| column.text(row as usize)),
        };
        text.unwrap_or_default()
    }

    /// Whether any text by which it can be found passes a test.
    pub fn has_text(&self, row: u32, test: impl Fn(&str) -> bool) -> bool {
        match self.kind {
            Kind::Samples => self.functions(row).any(test),
            Kind::Frames | Kind::State => test(&self.label(row).0),
            _ => test(self.text(row)),
        }
    }

    /// Of a sample, innermost first.
    fn functions(&self, row: u32) -> impl Iterator<Item = &'a str> + use<'a> {
        let tables::StackLink { stack_id: stack, frame_id: frame, .. } = self.timeline.trace.table();
        let (tables::StackFrame { function, .. }, id) = (self.timeline.trace.table(), self.key(row));
        stack.rows_within(id..=id).rev().filter_map(move |link| function.text(frame.word(link) as usize))
    }

    pub fn label(&self, row: u32) -> Label {
        let (trace, text, at) = (&self.timeline.trace, self.text(row), row as usize);
        match self.kind {
            Kind::Cpu => {
                let (tables::Thread { name, tid, .. }, itid) = (trace.table(), self.key(row) as usize);
                let name = name.text(itid).unwrap_or_default();
                Label::new(format!("{name} {}", tid.word(itid)).trim_start(), tone_of(name))
            }
            Kind::Activity => Label::new("Running", Tone::Named("activity")),
            Kind::State => {
                let state = State::named(text).unwrap_or(State::Sleeping);
                Label::new(state_in_words(state), Tone::Named(tone_of_state(state)))
            }
            Kind::Log => {
                let tables::Log { level, tag, .. } = trace.table();
                let [level, tag] = [level, tag].map(|column| column.text(at));
                let tone = match rank_of_log(level) {
                    Rank::Urgent => "error",
                    Rank::Notable => "warning",
                    Rank::Quiet | Rank::Plain => "info",
                };
                Label::new(format!("{} {text}", tag.unwrap_or_default()).trim(), Tone::Named(tone))
            }
            Kind::Frames => {
                let frame = &self.timeline.frames[at];
                let (note, tone) = match frame {
                    _ if frame.is_in_gap => (", in a gap", "info"),
                    _ if frame.is_late => (", late", "late"),
                    _ => ("", "on_time"),
                };
                Label(format!("Frame {}{note}", frame.number), Tone::Named(tone))
            }
            Kind::Loss => Label::new(&format!("Lost: {}", self.timeline.gaps[at].cause), Tone::Named("lost")),
            _ => Label::new(text, tone_of(&group(text))),
        }
    }
}

fn tone_of_state(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Stopped | State::Traced => "info",
        _ if state.is_runnable() => "runnable",
        _ if state.is_uninterruptible() => "blocked",
        _ => "sleeping",
    }
}

pub fn state_in_words(state: State) -> &'static str {
    match state {
        State::Running => "Running",
        State::Runnable => "Runnable",
        State::Preempted => "Runnable (preempted)",
        State::Sleeping => "Sleeping",
        State::Uninterruptible => "Uninterruptible",
        State::UninterruptibleIo => "Uninterruptible (I/O)",
        State::UninterruptibleOther => "Uninterruptible (not I/O)",
        State::Killable => "Uninterruptible (killable)",
        State::Stopped => "Stopped",
        State::Traced => "Stopped by a debugger",
        State::Dead | State::Zombie => "Exited",
        State::Parked => "Parked",
        State::Idle => "Idle",
    }
}
