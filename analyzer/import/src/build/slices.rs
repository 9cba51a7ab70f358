//! The table `callstack`: slices that nest on a thread, and async slices that pair by name and id.

use hiprofiler_columns::{NULL, PENDING, TableWriter, Word, Writer};
use hiprofiler_marker_format::{Chain, Marker, plain_name};
use rustc_hash::FxHashMap;

use super::lanes::Lanes;
use crate::declare::{begin, position};
use crate::tables;

const DUR: usize = position::<tables::Callstack>("dur");
/// A thread whose slices never end would otherwise grow its stack for as long as the trace is.
const MOST_DEPTH: usize = 1024;
const MOST_OPEN_ASYNC: usize = 250_000;

/// What a slice is called, and what its marker said besides.
#[derive(Debug, Clone, Copy)]
pub struct Title {
    category: Word,
    name: Word,
    plain_name: Word,
    /// From `chainId` to `custom_args`.
    details: [Word; 8],
}

impl Title {
    /// For a slice that the kernel's events make.
    pub fn of_kernel(category: Word, name: Word) -> Self {
        Self { category, name, plain_name: name, details: [NULL; 8] }
    }

    /// `shown` is `name` as SmartPerf shows it.
    pub fn of_marker(marker: &Marker<'_>, name: &str, shown: &str, category: &str, writer: &Writer) -> Self {
        let text = |text: &str| if text.is_empty() { NULL } else { writer.text(text) };
        let chain = Chain::of(name).map(|chain| [chain.chain_id, chain.span_id, chain.parent_span_id, chain.flag]);
        let [chain, span, parent, flag] = chain.unwrap_or_default().map(text);
        let level = marker.label.map_or(NULL, |label| text(label.level.encode_utf8(&mut [0; 4])));
        let tags = marker.label.map_or(NULL, |label| text(label.digits));
        let details = [chain, span, parent, flag, level, tags, text(category), text(marker.arguments)];
        Self { category: NULL, name: writer.text(shown), plain_name: writer.text(plain_name(name)), details }
    }
}

/// What pairs the two ends of an async slice: the pid in its markers, its name or Android's track, and its id.
pub type AsyncKey = (u32, Box<str>, i64);

/// Who an async slice belongs to.
#[derive(Debug, Clone, Copy)]
pub struct Owner {
    pub main_thread: usize,
    /// The thread that began it.
    pub itid: usize,
}

#[derive(Debug, Clone, Copy)]
struct Open {
    row: usize,
    since: i64,
    category: Word,
}

#[derive(Debug, Default)]
struct Stack {
    open: Vec<Open>,
    /// Slices beyond [`MOST_DEPTH`], whose ends are still to come.
    too_deep: u64,
    /// For each malformed begin whose end is still to come, how many slices were open around it.
    skipped: Vec<usize>,
}

/// Async slices share lanes when they have the same main thread and the same category or, failing that, name.
type LaneKey = (usize, Box<str>);

#[derive(Debug)]
pub struct Slices {
    table: TableWriter,
    stacks: FxHashMap<usize, Stack>,
    open_async: FxHashMap<AsyncKey, (Open, LaneKey, usize)>,
    lanes: FxHashMap<LaneKey, Lanes>,
    /// How many slices had no room.
    pub refused: u64,
}

impl Slices {
    pub fn new(writer: &Writer) -> Self {
        let (stacks, open_async, lanes) = Default::default();
        Self { table: begin::<tables::Callstack>(writer), stacks, open_async, lanes, refused: 0 }
    }

    /// How many there are, which is the id of the next one.
    pub fn count(&self) -> usize {
        self.table.rows()
    }

    /// How many are open on a thread.
    pub fn depth(&self, itid: usize) -> usize {
        self.stacks.get(&itid).map_or(0, |stack| stack.open.len())
    }

    pub fn begin(&mut self, ts: i64, itid: usize, title: Title) {
        let stack = self.stacks.entry(itid).or_default();
        if stack.open.len() == MOST_DEPTH {
            stack.too_deep += 1;
            self.refused += 1;
            return;
        }
        let place = [stack.open.len() as Word, NULL, stack.open.last().map_or(NULL, |parent| parent.row as Word)];
        let open = push(&mut self.table, ts, itid, title, place, NULL);
        stack.open.push(open);
    }

    /// A begin that makes no slice. Its end must not close the slice around it.
    pub fn begin_skipped(&mut self, itid: usize) {
        let stack = self.stacks.entry(itid).or_default();
        if stack.too_deep > 0 || stack.skipped.len() == MOST_DEPTH {
            stack.too_deep += 1;
        } else {
            stack.skipped.push(stack.open.len());
        }
    }

    /// Ends the thread's innermost slice of a category, and those inside it. Returns whether there was one.
    pub fn end(&mut self, ts: i64, itid: usize, category: Word) -> bool {
        let Some(stack) = self.stacks.get_mut(&itid) else { return false };
        if stack.too_deep > 0 {
            stack.too_deep -= 1;
            return true;
        }
        let depth = stack.open.iter().rposition(|open| open.category == category);
        if category == NULL && stack.skipped.pop_if(|around| depth.is_none_or(|depth| depth < *around)).is_some() {
            return true;
        }
        let Some(depth) = depth else { return false };
        stack.skipped.truncate(stack.skipped.partition_point(|&around| around <= depth));
        stack.open.drain(depth..).for_each(|open| self.table.set(open.row, DUR, ts - open.since));
        true
    }

    /// Returns false, and drops the slice as SmartPerf does, when one with this key is open already.
    pub fn begin_async(&mut self, ts: i64, key: AsyncKey, owner: Owner, title: Title, track: &str) -> bool {
        if self.open_async.contains_key(&key) {
            return false;
        }
        if self.open_async.len() == MOST_OPEN_ASYNC {
            self.refused += 1;
            return true;
        }
        let lane_key: LaneKey = (owner.main_thread, track.into());
        let lane = self.lanes.entry(lane_key.clone()).or_default().take();
        let open = push(&mut self.table, ts, owner.main_thread, title, [lane as Word, key.2, NULL], owner.itid as Word);
        self.open_async.insert(key, (open, lane_key, lane));
        true
    }

    /// Returns whether it was open.
    pub fn end_async(&mut self, ts: i64, key: &AsyncKey) -> bool {
        let Some((open, lane_key, lane)) = self.open_async.remove(key) else { return false };
        self.table.set(open.row, DUR, ts - open.since);
        if self.lanes.get_mut(&lane_key).is_some_and(|lanes| lanes.release(lane) == 0) {
            self.lanes.remove(&lane_key);
        }
        true
    }
}

/// `place` is the depth, the cookie and the parent.
fn push(table: &mut TableWriter, ts: i64, itid: usize, title: Title, place: [Word; 3], child_callid: Word) -> Open {
    let start = [ts, PENDING, itid as Word, title.category, title.name];
    let row = table.push(&[&start[..], &place, &title.details, &[child_callid, title.plain_name]].concat());
    Open { row, since: ts, category: title.category }
}
