//! Who woke a thread.

use hiprofiler_import::ThreadState;
use hiprofiler_import::state::State;
use serde::Serialize;
use ts_rs::TS;

use crate::timeline::{Item, Kind, Timeline};

#[derive(Serialize, TS)]
pub struct Wakeup {
    /// When the waker acted.
    time: i64,
    /// How long the thread then waited for a CPU.
    delay: Option<i64>,
    /// `None` for an interrupt.
    waker: Option<String>,
    /// What the waker was doing.
    waker_state: Option<Item>,
}

pub fn state_at(timeline: &Timeline, itid: usize, time: i64) -> Option<Item> {
    timeline.item_at(timeline.lane_of_thread(Kind::State, itid)?, 0, time)
}

/// The wake-up that ended a wait, began a runnable state, or led to a turn on a CPU.
pub fn of_state(timeline: &Timeline, item: Item) -> Option<Wakeup> {
    let level = timeline.levels(&timeline.lanes[item.lane]).first()?;
    let read = |at: usize| level.spans().get(at).map(|span| timeline.trace.thread_state()(span.row as usize));
    let at = level.position_of(item.row)?;
    // States that do not touch have lost events between them.
    let touch = |earlier: &ThreadState, later: &ThreadState| earlier.dur == Some(later.ts - earlier.ts);
    let own = read(at)?;
    let woken = match own.state {
        State::Running => read(at.checked_sub(1)?).filter(|before| touch(before, &own))?,
        state if state.is_runnable() => own,
        _ => read(at + 1).filter(|after| touch(&own, after))?,
    };
    woken.woken_by_irq?;
    let time = timeline.time_of(waking_ts(timeline, &woken).unwrap_or(woken.ts));
    Some(Wakeup {
        time,
        delay: woken.dur,
        waker: woken.waker_itid.map(|itid| timeline.trace.threads()[itid].to_string()),
        waker_state: woken.waker_itid.and_then(|itid| state_at(timeline, itid, time)),
    })
}

/// The `sched_wakeup` that makes a thread runnable often comes on another CPU, when the waker sleeps again.
fn waking_ts(timeline: &Timeline, woken: &ThreadState) -> Option<i64> {
    const LONGEST_NS: i64 = 100_000_000;
    let (table, tid) = (timeline.trace.store().table("ftrace_sched_waking")?, timeline.trace.threads()[woken.itid].tid);
    let (ts, pid) = (table.column("ts")?, table.column("pid")?);
    let mut earlier = ts.rows_within(woken.ts.saturating_sub(LONGEST_NS)..=woken.ts).rev();
    earlier.find(|&row| pid.int(row) == Some(tid)).map(|row| ts.word(row))
}
