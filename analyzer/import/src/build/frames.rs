//! SmartPerf's tables `frame_slice` and `gpu_slice`: each vsync's frame as it was and as it was due, and which of the
//! render service's frames composed it.

use hiprofiler_columns::{NULL, Word, Writer};
use hiprofiler_marker_format::{Vsync, number_after};
use rustc_hash::FxHashMap;

use crate::declare::begin;
use crate::tables;

/// The render service hands a frame to the GPU under this async slice.
pub const QUEUED: &str = "M: Frame queued";
/// A composition is out of step when it was not due to begin within this of when its app's frame was due to end.
const IN_STEP_NS: u64 = 1_000_000;
/// Only a damaged trace has more frames side by side, and it must not make the search for a lane long.
const MOST_DEPTH: usize = 256;

#[derive(Debug, Default)]
struct Frame {
    /// Of its row as it was. The row as it was due, if it has one, is the next.
    id: Word,
    ts: i64,
    ipid: usize,
    itid: usize,
    slice_id: usize,
    vsync: Option<Word>,
    /// Only a frame that began with a vsync has a row for it.
    due_from: Option<i64>,
    due_to: Option<i64>,
    end_ts: Option<i64>,
    gpu: Option<(i64, Option<i64>)>,
    is_composition: bool,
    has_sent_commands: bool,
    is_out_of_step: bool,
    sources: Vec<usize>,
    composed_by: Option<usize>,
}

/// A thread's latest frame.
#[derive(Debug, Clone, Copy)]
struct Latest {
    frame: usize,
    /// While it is open, the depth of the slice whose end ends it.
    depth: Option<usize>,
    is_drawing: bool,
}

/// A slice that has just begun.
#[derive(Debug, Clone, Copy)]
pub struct Begun {
    pub ts: i64,
    pub id: usize,
    pub depth: usize,
    pub itid: usize,
    pub tid: Word,
    pub ipid: usize,
    pub main_thread: usize,
}

#[derive(Debug, Default)]
pub struct Frames {
    monotonic_offset_ns: i64,
    frames: Vec<Frame>,
    /// By itid.
    latest: FxHashMap<usize, Latest>,
    /// By tid and the time of its vsync, as markers give them.
    by_vsync_time: FxHashMap<(Word, i64), usize>,
    /// By the pid and the number that its commands were sent with.
    sent: FxHashMap<(Word, Word), usize>,
    /// The frames that the GPU has, by their main thread and the id of their async slice.
    queued: FxHashMap<(usize, i64), usize>,
    /// By the itid that it was sent to and its number, when a vsync's frame is due to end.
    deadlines: FxHashMap<(usize, Word), i64>,
}

impl Frames {
    pub fn new(monotonic_offset_ns: i64) -> Self {
        Self { monotonic_offset_ns, ..Self::default() }
    }

    pub fn begin(&mut self, slice: Begun, name: &str) {
        let latest = self.latest.get(&slice.itid).copied();
        let open = latest.filter(|latest| latest.depth.is_some()).map(|latest| latest.frame);
        if let Some(vsync) = Vsync::of(name) {
            let [due_from, due_to] = [vsync.now_ns, vsync.due_ns].map(|ns| ns.saturating_add(self.monotonic_offset_ns));
            self.by_vsync_time.insert((slice.tid, vsync.now_ns), self.frames.len());
            self.deadlines.extend(vsync.id.map(|id| ((slice.itid, id), due_to)));
            let frame = self.add(slice, false);
            (frame.vsync, frame.due_from, frame.due_to) = (vsync.id, Some(due_from), Some(due_to));
            return;
        }
        match name.split([' ', '[']).next().unwrap_or_default() {
            "OnVsyncEvent" if slice.itid != slice.main_thread => _ = self.add(slice, true),
            "OnVsyncEvent" => {
                if let Some(latest) = latest.filter(|latest| open.is_some() && !latest.is_drawing) {
                    self.latest.insert(slice.itid, Latest { depth: Some(slice.depth), is_drawing: true, ..latest });
                }
            }
            "UIVsyncTask" if slice.itid != slice.main_thread => {
                if let Some((frame, id)) = open.zip(number_after(name, "vsyncID:")) {
                    self.by_vsync_time.extend(number_after(name, "timestamp:").map(|ns| ((slice.tid, ns), frame)));
                    let due_to = self.deadlines.get(&(slice.main_thread, id)).copied();
                    (self.frames[frame].vsync, self.frames[frame].due_to) = (Some(id), due_to);
                }
            }
            "MarshRSTransactionData" => {
                let named = number_after(name, "tid:").zip(number_after(name, "timestamp:"));
                let frame = named.map_or(open, |key| self.by_vsync_time.get(&key).copied());
                if let Some((frame, key)) = frame.zip(transactions(name).next()) {
                    self.frames[frame].has_sent_commands = true;
                    self.sent.insert(key, frame);
                }
            }
            "RSMainThread::ProcessCommandUni" => {
                open.iter().for_each(|&frame| transactions(name).for_each(|key| self.compose(key, frame)));
            }
            word if word.starts_with("RSMainThread::DoComposition") => {
                open.iter().for_each(|&frame| self.frames[frame].is_composition = true);
            }
            _ => {}
        }
    }

    fn add(&mut self, Begun { ts, id: slice_id, depth, itid, ipid, .. }: Begun, is_drawing: bool) -> &mut Frame {
        let id = self.frames.last().map_or(0, |last| last.id + 1 + Word::from(last.due_from.is_some()));
        self.latest.insert(itid, Latest { frame: self.frames.len(), depth: Some(depth), is_drawing });
        self.frames.push_mut(Frame { id, ts, ipid, itid, slice_id, ..Frame::default() })
    }

    fn compose(&mut self, transaction: (Word, Word), composition: usize) {
        let Some(source) = self.sent.remove(&transaction) else { return };
        self.frames[source].composed_by = Some(composition);
        let handed_over = self.frames[source].due_from.and(self.frames[source].due_to);
        let composition = &mut self.frames[composition];
        composition.sources.push(source);
        composition.is_out_of_step |=
            handed_over.zip(composition.due_from).is_some_and(|(end, start)| end.abs_diff(start) >= IN_STEP_NS);
    }

    /// A slice has ended, and left `open` of them on its thread.
    pub fn end(&mut self, ts: i64, itid: usize, open: usize) {
        if let Some(latest) = self.latest.get_mut(&itid)
            && latest.depth.take_if(|depth| open <= *depth).is_some()
        {
            self.frames[latest.frame].end_ts = Some(ts);
        }
    }

    pub fn queue(&mut self, ts: i64, main_thread: usize, id: i64) {
        if let Some(latest) = self.latest.get(&main_thread).filter(|latest| latest.depth.is_some()) {
            self.frames[latest.frame].gpu = Some((ts, None));
            self.queued.insert((main_thread, id), latest.frame);
        }
    }

    pub fn dequeue(&mut self, ts: i64, main_thread: usize, id: i64) {
        if let Some((_, end)) = self.queued.remove(&(main_thread, id)).and_then(|at| self.frames[at].gpu.as_mut()) {
            *end = Some(ts);
        }
    }

    pub fn write(&self, writer: &Writer) {
        let mut gpu = begin::<tables::GpuSlice>(writer);
        let (mut rows, mut lanes) = (Vec::new(), FxHashMap::<(usize, Word), Vec<i64>>::default());
        for frame in &self.frames {
            if let Some((from, Some(to))) = frame.gpu {
                gpu.push(&[frame.id, to - from]);
            }
            let expected = frame.due_from.map(|from| (1, "expect", from, frame.due_to));
            for (kind, description, ts, end) in [(0, "actural", frame.ts, frame.end())].into_iter().chain(expected) {
                let id_of = |at: usize| {
                    let other = &self.frames[at];
                    (kind == 0 || other.due_from.is_some()).then_some(other.id + kind)
                };
                let sources: Vec<_> = frame.sources.iter().filter_map(|&at| Some(id_of(at)?.to_string())).collect();
                let (flag, depth) = match frame.is_valid() {
                    true if kind == 0 => (frame.verdict(), lane(lanes.entry((frame.ipid, kind)).or_default(), ts, end)),
                    true => (NULL, lane(lanes.entry((frame.ipid, kind)).or_default(), ts, end)),
                    false => (2, 0),
                };
                let [vsync, dur, dst] =
                    [frame.vsync, end.map(|end| end.saturating_sub(ts)), frame.composed_by.and_then(id_of)]
                        .map(|word| word.unwrap_or(NULL));
                let [ipid, itid, slice] = [frame.ipid, frame.itid, frame.slice_id].map(|id| id as Word);
                let [sources, description] = [&*sources.join(","), description].map(|text| writer.text(text));
                rows.push([
                    frame.id + kind,
                    ts,
                    vsync,
                    ipid,
                    itid,
                    slice,
                    dur,
                    sources,
                    dst,
                    kind,
                    description,
                    flag,
                    depth,
                ]);
            }
        }
        let mut table = begin::<tables::FrameSlice>(writer);
        rows.sort_by_key(|row| row[1]);
        rows.iter().for_each(|row| _ = table.push(row));
    }
}

impl Frame {
    /// A composition lasts until the GPU is done with it.
    fn end(&self) -> Option<i64> {
        match self.gpu.filter(|_| self.is_composition) {
            Some((_, gpu_end)) => Some(self.end_ts?.max(gpu_end?)),
            None => self.end_ts,
        }
    }

    /// Whether it put anything on the screen.
    fn is_valid(&self) -> bool {
        self.is_composition || (self.has_sent_commands && self.end_ts.is_some())
    }

    fn verdict(&self) -> Word {
        match self.end() {
            _ if self.is_out_of_step => 3,
            Some(end) => self.due_to.is_some_and(|due| end > due).into(),
            None => NULL,
        }
    }
}

/// The first lane that is free at `ts`, given when each was last taken until.
fn lane(ends: &mut Vec<i64>, ts: i64, end: Option<i64>) -> Word {
    let free = ends.iter().position(|&end| ts > end).unwrap_or(ends.len().min(MOST_DEPTH));
    ends.resize(ends.len().max(free + 1), 0);
    ends[free] = end.unwrap_or(ts);
    free as Word
}

/// Each `[pid,number]` in a name.
fn transactions(name: &str) -> impl Iterator<Item = (Word, Word)> {
    name.split('[').skip(1).filter_map(|rest| {
        let (pid, number) = rest.split_once(']')?.0.split_once(',')?;
        pid.parse().ok().zip(number.parse().ok())
    })
}
