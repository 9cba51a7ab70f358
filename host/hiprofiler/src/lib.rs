//! The three programs. Each can also become a daemon, a worker or a launcher, by running itself again with an
//! internal flag, so one copied file is enough to record with.

pub mod commands;
pub mod daemon;
mod errand;
mod html_report;
#[cfg(target_os = "linux")]
mod linux;
mod owners;
#[cfg(not(target_os = "linux"))]
mod pc;
mod profiles;
mod seconds;
pub mod upstream_cmd;

use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_client::messages;
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use pc as system;

/// Runs `main`, unless the first argument gives this process another role.
pub fn run(main: fn() -> Result<ExitCode>) -> ExitCode {
    system::run(main).unwrap_or_else(|error| {
        let is_broken_pipe = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
        // As in `hiprofiler dump FILE | head`.
        if error.root_cause().downcast_ref().is_some_and(is_broken_pipe) {
            return ExitCode::SUCCESS;
        }
        messages::error(&error);
        ExitCode::FAILURE
    })
}
