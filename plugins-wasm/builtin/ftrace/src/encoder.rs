//! Sends each kernel event down the path that was chosen for its kind.

use hiprofiler_kernel_events::{self as columns, Head, MOST_FIELDS};
use hiprofiler_sdk::ftrace::format::until_nul;
use hiprofiler_sdk::ftrace::{Event, EventType};

use crate::generic::Generic;
use crate::plan::{Step, plan};
use crate::records::{RecentThreads, Records};
use crate::threads::{Clue, Directory, ThreadTable};

#[derive(Debug)]
enum Route {
    /// With its kind's id.
    Planned(u32, Vec<Step>),
    Generic(Generic),
    /// Enabled only for what it tells of threads.
    Unrecorded,
}

#[derive(Debug)]
pub struct Encoder {
    /// For each kind of event, in the order in which they were enabled.
    kinds: Vec<(Route, Clue)>,
    values: Box<[u64; MOST_FIELDS]>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { kinds: Vec::new(), values: Box::new([0; MOST_FIELDS]) }
    }
}

impl Encoder {
    /// Adds a kind of event, and returns its fields that will be missing from the trace.
    pub fn add<'a>(&mut self, kind: &'a EventType, is_recorded: bool, records: &mut Records) -> Vec<&'a str> {
        let (route, left_out) = match plan(kind) {
            _ if !is_recorded => (Route::Unrecorded, Vec::new()),
            Some((kind, steps, left_out)) => (Route::Planned(records.kernel.add_kind(kind), steps), left_out),
            None => (Route::Generic(Generic::default()), Vec::new()),
        };
        self.kinds.resize_with(self.kinds.len().max(kind.index + 1), || (Route::Unrecorded, Clue::Nothing));
        self.kinds[kind.index] = (route, Clue::of(kind));
        left_out
    }

    #[inline(always)]
    pub fn encode(&mut self, event: &Event, threads: &mut ThreadTable<impl Directory>, records: &mut Records) {
        let Some(&mut (ref mut route, clue)) = self.kinds.get_mut(event.kind.index) else { return };
        records.make_room(event.timestamp_ns);
        let Records { kernel, threads: recent, .. } = records;
        let thread = threads.running(event, clue);
        if thread.id.0 != recent.record && !matches!(route, Route::Unrecorded) {
            thread.id =
                (recent.record, crate::records::thread(kernel, event.common.tid, thread.tgid, until_nul(&thread.name)));
        }
        let (running, flags, preempt_count) =
            (thread.id.1, event.common.flags.into(), event.common.preempt_count.into());
        let head = Head { kind: 0, cpu: event.cpu, flags, preempt_count };
        match route {
            &mut Route::Planned(kind, ref steps) => {
                fill(&mut self.values[..], steps, event, kernel, recent);
                kernel.push(Head { kind, ..head }, event.timestamp_ns, running, &self.values[..steps.len()]);
            }
            // The slow ways get copies, so that the quick one need not keep the event in memory.
            Route::Generic(generic) => generic.push(&{ *event }, head, running, kernel),
            Route::Unrecorded => {}
        }
        if matches!(clue, Clue::Birth | Clue::Renaming) {
            threads.follow(&{ *event }, clue);
        }
    }
}

#[inline(always)]
fn fill(values: &mut [u64], steps: &[Step], event: &Event, kernel: &mut columns::Encoder, recent: &mut RecentThreads) {
    for (value, step) in values.iter_mut().zip(steps) {
        *value = step.value(event, kernel, recent);
    }
}

#[cfg(test)]
mod tests;
