//! Sends each kernel event down the path that was chosen for its kind.

use hiprofiler_sdk::ftrace::{Event, EventType};

use crate::generic::Generic;
use crate::plan::Plan;
use crate::records::Records;
use crate::repeats::{self, Fingerprint, Repeats};
use crate::threads::{Clue, Directory, ThreadTable};

#[derive(Debug)]
enum Route {
    Planned(Plan),
    Generic(Generic),
    /// Enabled only for what it tells of threads.
    Unrecorded,
}

#[derive(Debug)]
struct Handling {
    route: Route,
    clue: Clue,
    often_repeats: bool,
}

#[derive(Debug, Default)]
pub struct Encoder {
    /// For each kind of event, in the order in which they were enabled.
    kinds: Vec<Handling>,
    repeats: Repeats,
}

impl Encoder {
    /// Adds a kind of event, and returns its fields that will be missing from the trace.
    pub fn add<'a>(&mut self, kind: &'a EventType, is_recorded: bool) -> Vec<&'a str> {
        let (route, left_out) = match Plan::new(kind) {
            _ if !is_recorded => (Route::Unrecorded, Vec::new()),
            Some((plan, left_out)) => (Route::Planned(plan), left_out),
            None => (Route::Generic(Generic::new(kind)), Vec::new()),
        };
        let unknown = || Handling { route: Route::Unrecorded, clue: Clue::Nothing, often_repeats: false };
        self.kinds.resize_with(self.kinds.len().max(kind.index + 1), unknown);
        self.kinds[kind.index] = Handling { route, clue: Clue::of(kind), often_repeats: repeats::are_likely(kind) };
        left_out
    }

    #[inline(always)]
    pub fn encode(&mut self, event: &Event, threads: &mut ThreadTable<impl Directory>, records: &mut Records) {
        if self.kinds.get(event.kind.index).is_some_and(|kind| kind.often_repeats)
            && let Some(fingerprint) = Fingerprint::of(event.data, threads.generation())
            && let Some(encoded) = self.repeats.find(&fingerprint)
        {
            records.add_repeated(event.cpu, event.timestamp_ns, encoded);
        } else {
            // A copy, so that the path above need not keep the event in memory.
            self.encode_anew(&{ *event }, threads, records);
        }
    }

    #[inline(never)]
    fn encode_anew(&mut self, event: &Event, threads: &mut ThreadTable<impl Directory>, records: &mut Records) {
        let Some(&Handling { ref route, clue, often_repeats }) = self.kinds.get(event.kind.index) else { return };
        let thread = threads.running(event, clue);
        match route {
            Route::Planned(plan) => {
                let (padded, length) = records.add_planned(plan, event, thread);
                if often_repeats && let Some(fingerprint) = Fingerprint::of(event.data, threads.generation()) {
                    self.repeats.remember(&fingerprint, padded, length);
                }
            }
            Route::Generic(generic) => records.add_generic(generic, event, thread),
            Route::Unrecorded => {}
        }
        if matches!(clue, Clue::Birth | Clue::Renaming) {
            threads.follow(event, clue);
        }
    }
}

#[cfg(test)]
mod tests;
