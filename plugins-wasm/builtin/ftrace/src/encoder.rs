//! Sends each kernel event down the path that was chosen for its kind.

use hiprofiler_sdk::ftrace::{Event, EventType};

use crate::generic::Generic;
use crate::plan::Plan;
use crate::records::Records;
use crate::threads::{Clue, Directory, ThreadTable};

#[derive(Debug)]
enum Route {
    Planned(Plan),
    Generic(Generic),
    /// Enabled only for what it tells of threads.
    Unrecorded,
}

/// The route of each kind of event, in the order in which they were enabled.
#[derive(Debug, Default)]
pub struct Encoder(Vec<(Route, Clue)>);

impl Encoder {
    /// Adds a kind of event, and returns its fields that will be missing from the trace.
    pub fn add<'a>(&mut self, kind: &'a EventType, is_recorded: bool) -> Vec<&'a str> {
        let (route, left_out) = match Plan::new(kind) {
            _ if !is_recorded => (Route::Unrecorded, Vec::new()),
            Some((plan, left_out)) => (Route::Planned(plan), left_out),
            None => (Route::Generic(Generic::new(kind)), Vec::new()),
        };
        self.0.resize_with(self.0.len().max(kind.index + 1), || (Route::Unrecorded, Clue::Nothing));
        self.0[kind.index] = (route, Clue::of(kind));
        left_out
    }

    #[inline(always)]
    pub fn encode(&self, event: &Event, threads: &mut ThreadTable<impl Directory>, records: &mut Records) {
        let Some((route, clue)) = self.0.get(event.kind.index) else { return };
        let thread = threads.running(event, *clue);
        match route {
            Route::Planned(plan) => records.add_planned(plan, event, thread),
            Route::Generic(generic) => records.add_generic(generic, event, thread),
            Route::Unrecorded => {}
        }
        if matches!(clue, Clue::Birth | Clue::Renaming) {
            threads.follow(event, *clue);
        }
    }
}

#[cfg(test)]
mod tests;
