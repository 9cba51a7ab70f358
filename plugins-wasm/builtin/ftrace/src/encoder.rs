//! Sends each kernel event down the path that was chosen for its kind.

use hiprofiler_kernel_events::Head;
use hiprofiler_sdk::ftrace::{Event, EventType};

use crate::generic::Generic;
use crate::plan::{Step, plan};
use crate::records::Records;
use crate::threads::{Clue, Directory, ThreadTable};

#[derive(Debug)]
enum Route {
    /// With its kind's id.
    Planned(u32, Vec<Step>),
    Generic(Generic),
    /// Enabled only for what it tells of threads.
    Unrecorded,
}

#[derive(Debug, Default)]
pub struct Encoder {
    /// For each kind of event, in the order in which they were enabled.
    kinds: Vec<(Route, Clue)>,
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
        let thread = threads.running(event, clue);
        if !matches!(route, Route::Unrecorded) {
            records.make_room(event.timestamp_ns);
            let Records { kernel, threads, .. } = records;
            let running = threads.id(kernel, event.common.tid, thread.tgid, &thread.name);
            let (flags, preempt_count) = (event.common.flags.into(), event.common.preempt_count.into());
            let head = Head { kind: 0, cpu: event.cpu, flags, preempt_count };
            match route {
                &mut Route::Planned(kind, ref steps) => kernel.push(
                    Head { kind, ..head },
                    event.timestamp_ns,
                    running,
                    #[inline(always)]
                    |place, kernel| steps[place].value(event, kernel, threads),
                ),
                // The slow ways get copies, so that the quick one need not keep the event in memory.
                Route::Generic(generic) => generic.push(&{ *event }, head, running, kernel),
                Route::Unrecorded => {}
            }
        }
        if matches!(clue, Clue::Birth | Clue::Renaming) {
            threads.follow(&{ *event }, clue);
        }
    }
}

#[cfg(test)]
mod tests;
