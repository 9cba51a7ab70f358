//! Keeps a helper running, and tells the user what its deaths and refusals cost.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use hiprofiler_text::{for_terminal, truncated};
use rustc_hash::FxHashSet;

use crate::helper::wire::{Reply, Request};
use crate::helper::{Helper, Placement};

const MAX_DEATHS: u32 = 8;
const MAX_WARNINGS: usize = 32;
const MAX_WARNING_BYTES: usize = 512;

/// Why there is no reply, as a phrase for the user.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unanswered {
    #[error("the stacks helper is not running")]
    NotRunning,
    #[error("the stacks helper died while reading it")]
    Died,
    /// In the helper's words.
    #[error("{0}")]
    Failed(String),
}

#[derive(Default)]
pub(super) struct Link {
    placement: Placement,
    helper: Option<Helper>,
    deaths: u32,
    /// Of the helpers that have died, and of this one.
    cpu_times: [Duration; 2],
    warned: FxHashSet<String>,
    warnings: Vec<String>,
}

impl Link {
    pub(super) fn new(placement: Placement) -> Self {
        Self { placement, ..Self::default() }
    }

    /// Starts a helper if there is none. True if it did, in which case the helper knows no file.
    pub(super) fn revive(&mut self) -> bool {
        if self.helper.is_some() || self.deaths >= MAX_DEATHS {
            return false;
        }
        match Helper::start(&self.placement) {
            Ok(helper) => self.helper = Some(helper),
            Err(error) => {
                self.deaths = MAX_DEATHS;
                self.warn(format!("the stacks helper cannot be started, so there are no stacks or names: {error}"));
            }
        }
        self.helper.is_some()
    }

    pub(super) fn ask(&mut self, request: &Request, bulk: &[&[u8]], file: Option<&File>) -> Result<Reply, Unanswered> {
        let helper = self.helper.as_mut().ok_or(Unanswered::NotRunning)?;
        let Ok(reply) = helper.ask(request, bulk, file.map(File::as_fd)) else {
            self.helper = None;
            self.deaths += 1;
            self.cpu_times = [self.cpu_time(), Duration::ZERO];
            let cost =
                if self.deaths < MAX_DEATHS { "some stacks or names are" } else { "all later stacks and names are" };
            self.warn(format!("the stacks helper was killed, or went over its time or memory: {cost} missing"));
            return Err(Unanswered::Died);
        };
        self.cpu_times[1] = Duration::from_nanos(reply.cpu_time_ns);
        if reply.failure.is_empty() { Ok(reply) } else { Err(Unanswered::Failed(reply.failure)) }
    }

    pub(super) fn is_alive(&self) -> bool {
        self.helper.is_some()
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.helper.as_ref()?.pid()
    }

    pub(super) fn cpu_time(&self) -> Duration {
        self.cpu_times.iter().sum()
    }

    pub(super) fn warn(&mut self, warning: String) {
        let warning = match self.warned.len() < MAX_WARNINGS {
            true => for_terminal(truncated(&warning, MAX_WARNING_BYTES)).into(),
            false => String::from("more names are missing than can be listed"),
        };
        if self.warned.insert(warning.clone()) {
            self.warnings.push(warning);
        }
    }

    pub(super) fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
