//! All that is known of one thing on the timeline.

use anyhow::{Context, Result};
use hiprofiler_analysis::reports::slice_names::meaning;
use hiprofiler_analysis::{Frame, Sample, Stacks};
use hiprofiler_import::state::State;
use hiprofiler_import::tables;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::frames::{self, Verdict};
use super::waker::{self, Wakeup};
use crate::timeline::{Item, Kind, Labels, Lane, Timeline, state_in_words};

#[derive(Deserialize)]
pub struct Asked {
    lane: usize,
    depth: usize,
    row: u32,
}

#[derive(Serialize, TS)]
pub struct Details {
    item: Item,
    title: String,
    /// Its time in the tables, as text since it may not fit a JavaScript number.
    ts: String,
    facts: Vec<Fact>,
    /// The thread whose call stacks explain it.
    tid: Option<i64>,
    is_running: bool,
    wakeup: Option<Wakeup>,
    frame: Option<Verdict>,
    /// The stack that was recorded with it, innermost first: each function, its binary, and its source file and line.
    stack: Vec<[String; 3]>,
    previous: Option<Item>,
    next: Option<Item>,
}

#[derive(Serialize, TS)]
struct Fact {
    name: &'static str,
    /// A number is a duration.
    #[ts(type = "string | number")]
    value: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    link: Option<Item>,
}

pub fn details(timeline: &Timeline, asked: Asked) -> Result<Details> {
    let Asked { lane: id, depth, row } = asked;
    let lane = timeline.lanes.get(id).with_context(|| format!("there is no lane {id}"))?;
    let level = timeline.levels(lane).get(depth).context("the lane has no such line")?;
    let at = level.position_of(row).context("the lane has no such row")?;
    let item_of = |at: usize| level.spans().get(at).map(|&span| Item::new(id, depth, span));
    let (item, labels) = (Item::new(id, depth, level.spans()[at]), Labels::new(timeline, lane.kind));
    let mut details = Details {
        item,
        title: labels.label(row).0,
        ts: timeline.range_of(item.start, item.start).from.to_string(),
        facts: Vec::new(),
        tid: lane.tid,
        is_running: lane.kind == Kind::Cpu,
        wakeup: None,
        frame: None,
        stack: Vec::new(),
        previous: at.checked_sub(1).and_then(item_of),
        next: item_of(at + 1),
    };
    let row = row as usize;
    match lane.kind {
        Kind::Cpu => details.turn(timeline, row),
        Kind::State => details.state(timeline, row),
        Kind::Slices | Kind::Async => details.slice(timeline, row),
        Kind::Frames => details.frame(timeline, row),
        Kind::Samples => details.sample(timeline, row),
        Kind::Log => details.log(timeline, row),
        Kind::Loss => details.loss(timeline, row),
        Kind::Irq => {
            details.text("Kind", timeline.trace.table::<tables::Irq>().cat.text(row));
            details.text("CPU", lane.cpu);
        }
        Kind::PluginSlices => {
            details.title = labels.text(item.row).into();
            details.plugin_slice(timeline, lane, row);
        }
        Kind::Activity | Kind::Heap | Kind::Counter => {}
    }
    Ok(details)
}

impl Details {
    fn text(&mut self, name: &'static str, text: Option<impl ToString>) {
        self.linked(name, text, None);
    }

    fn linked(&mut self, name: &'static str, text: Option<impl ToString>, link: Option<Item>) {
        self.facts.extend(text.map(|text| Fact { name, value: text.to_string().into(), link }));
    }

    fn thread(&mut self, timeline: &Timeline, itid: usize, link: Option<Item>) {
        let thread = timeline.trace.threads()[itid];
        self.tid = Some(thread.tid);
        self.linked("Thread", Some(thread), link);
        self.text("Process", Some(timeline.trace.processes()[thread.ipid]));
    }

    fn turn(&mut self, timeline: &Timeline, row: usize) {
        let turn = timeline.trace.sched_slice()(row);
        let tables::SchedSlice { priority, end_state, .. } = timeline.trace.table();
        let state = waker::state_at(timeline, turn.itid, self.item.start);
        self.thread(timeline, turn.itid, state);
        self.text("CPU", Some(turn.cpu));
        self.text("Priority", priority.int(row));
        self.text("Afterwards", end_state.text(row).and_then(State::named).map(state_in_words));
        self.wakeup = state.and_then(|state| waker::of_state(timeline, state));
    }

    fn state(&mut self, timeline: &Timeline, row: usize) {
        let state = timeline.trace.thread_state()(row);
        self.thread(timeline, state.itid, None);
        self.is_running = state.state == State::Running;
        let cpu = timeline.lanes.iter().position(|lane| lane.kind == Kind::Cpu && lane.cpu == state.cpu);
        self.linked("CPU", state.cpu, cpu.and_then(|lane| timeline.item_at(lane, 0, self.item.start)));
        self.wakeup = waker::of_state(timeline, self.item);
    }

    fn slice(&mut self, timeline: &Timeline, row: usize) {
        let (slice, Item { lane, depth, start, dur, .. }) = (timeline.trace.slice()(row), self.item);
        self.title = slice.name.into();
        self.text("Ended", slice.dur.is_none().then_some("not in this trace"));
        self.text("Meaning", meaning(slice.name));
        self.text("Category", slice.category);
        self.text("Arguments", slice.arguments);
        if let Some(cookie) = slice.cookie {
            let tables::Callstack { child_callid: starter, .. } = timeline.trace.table();
            self.text("Async id", Some(cookie));
            self.text("Begun by", starter.int(row).map(|itid| timeline.trace.threads()[itid as usize]));
            return;
        }
        let below = timeline.levels(&timeline.lanes[lane]).get(depth + 1).map_or(&[][..], |level| level.spans());
        let inside = &below[below.partition_point(|span| span.start < start)..];
        let inside = inside.iter().take_while(|span| span.start < start + dur);
        let inside_ns: i64 = inside.map(|span| span.end.min(start + dur) - span.start).sum();
        self.facts.insert(0, Fact { name: "Self time", value: (dur - inside_ns).into(), link: None });
        self.thread(timeline, slice.itid, None);
        let parent = slice.parent_id.map(timeline.trace.slice());
        let link = parent.and_then(|parent| timeline.item_at(lane, parent.depth, timeline.time_of(parent.ts)));
        self.linked("Inside", parent.map(|parent| parent.name), link);
    }

    fn frame(&mut self, timeline: &Timeline, row: usize) {
        let frame = &timeline.frames[row];
        let slice = timeline.trace.slice()(frame.slice_id);
        let lane = timeline.lane_of_thread(Kind::Slices, frame.itid);
        let link = lane.and_then(|lane| timeline.item_at(lane, slice.depth, self.item.start));
        self.text("Ended", slice.dur.is_none().then_some("not in this trace"));
        self.linked("Thread", Some(timeline.trace.threads()[frame.itid]), link);
        self.frame = (!frame.is_in_gap).then(|| frames::verdict(timeline, frame));
    }

    fn sample(&mut self, timeline: &Timeline, row: usize) {
        let stacks = Stacks::of(&timeline.trace);
        let sample = stacks.sample()(row);
        let measure = stacks.measures[sample.measure];
        self.text("Event", Some(measure.name));
        self.text("Weight", Some(measure.unit.show(sample.weight)));
        self.text("Thread", Some(format!("{} ({})", sample.thread, sample.tid)));
        self.text("CPU", sample.cpu);
        self.stack(&stacks, sample.stack);
    }

    /// Its own stack is a sample by the same plugin at its start.
    fn plugin_slice(&mut self, timeline: &Timeline, lane: &Lane, row: usize) {
        self.text("Arguments", timeline.trace.table::<tables::TrackSlice>().args.text(row));
        self.text("Track", Some(&lane.name));
        self.text("Plugin", Some(&lane.source));
        let Some(itid) = lane.itid else { return };
        self.thread(timeline, itid, waker::state_at(timeline, itid, self.item.start));
        let (stacks, start) = (Stacks::of(&timeline.trace), timeline.range_of(self.item.start, self.item.start));
        let is_own = |it: &Sample| Some(it.tid) == lane.tid && stacks.measures[it.measure].plugin == lane.source;
        if let Some(own) = stacks.samples_within(start).find(is_own) {
            self.stack(&stacks, own.stack);
        }
    }

    fn stack(&mut self, stacks: &Stacks<'_>, stack: i64) {
        self.text("Stack is cut", stacks.cut_because(stack));
        let source = |frame: &Frame| match frame.line {
            0 => frame.source_file.into(),
            line => format!("{}:{line}", frame.source_file),
        };
        self.stack = stacks.frames_of(stack).map(|it| [it.function.into(), it.path.into(), source(it)]).collect();
    }

    fn log(&mut self, timeline: &Timeline, row: usize) {
        let tables::Log { level, tag, context: text, pid, tid, .. } = timeline.trace.table();
        self.title = text.text(row).unwrap_or_default().into();
        self.text("Level", level.text(row));
        self.text("Tag", tag.text(row).filter(|tag| !tag.is_empty()));
        self.text("Process", pid.int(row).filter(|&pid| pid != 0));
        self.text("Thread", tid.int(row).filter(|&tid| tid != 0));
    }

    fn loss(&mut self, timeline: &Timeline, row: usize) {
        let gap = &timeline.gaps[row];
        self.text("Plugin", Some(&gap.plugin));
        self.text("CPU", gap.cpu);
        self.text("Lost", gap.count.map(|count| format!("{count} {}", gap.unit)));
    }
}
