//! `hiprofiler` and its subcommands, one module each.

#[cfg(target_os = "linux")]
mod agent;
mod diff;
#[cfg(target_os = "linux")]
mod doctor;
mod dump;
mod export;
mod generate;
mod info;
pub(crate) mod list;
mod plugin;
mod query;
pub(crate) mod record;
mod report;
pub(crate) mod session;
mod stacks;
pub(crate) mod stat;
mod top;
mod view;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[cfg(not(target_os = "linux"))]
use crate::pc::{agent, doctor};

/// What `record` writes and `report` reads, unless they are given a file.
const DEFAULT_TRACE: &str = "hiprofiler_data.hiprof";

/// A system profiler for Linux, whose plugins are sandboxed WebAssembly components.
#[derive(Parser)]
#[command(name = "hiprofiler", version)]
enum Command {
    /// Record a trace, of the whole system unless processes are named
    Record(Box<record::Options>),
    /// Count the events of a command, some processes or the whole system
    Stat(stat::Options),
    /// Show the hottest functions, live
    Top(top::Options),
    /// Print every thread's stack, now
    Stacks(stacks::Options),
    /// Profile this machine all the time, for OTLP, Pyroscope, Prometheus or Parquet
    Agent(Box<agent::Options>),
    /// List the events that this machine has, or what can be probed in a binary
    List(list::Options),
    /// Show a trace's plugins, time span and receipts
    Info(info::Options),
    /// Print a trace's records, one JSON object a line
    Dump(dump::Options),
    /// Run SQL on a trace
    Query(query::Options),
    /// Say what matters in a trace
    Report(report::Options),
    /// Compare the call stacks of two traces
    Diff(diff::Options),
    /// Write a trace for another tool
    Export(export::Options),
    /// Show a trace in a browser, or control a daemon from one
    View(view::Options),
    /// Write, inspect and install plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// List, snapshot and stop running captures
    Session(session::Options),
    /// Show what works on this machine, and how to enable the rest
    Doctor,
    /// Write the man pages and the shell completions of all three programs
    Generate(generate::Options),
}

/// The entry of `hiprofiler`.
pub fn main() -> Result<ExitCode> {
    let command = Command::parse();
    hiprofiler_client::traces::tidy_cache();
    match command {
        Command::Record(options) => record::run(*options),
        Command::Stat(options) => stat::run(options),
        Command::Top(options) => top::run(&options),
        Command::Stacks(options) => stacks::run(&options),
        Command::Agent(options) => agent::run(&options),
        Command::List(options) => list::run(&options),
        Command::Info(options) => info::run(&options),
        Command::Dump(options) => dump::run(&options),
        Command::Query(options) => query::run(options),
        Command::Report(options) => report::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Export(options) => export::run(&options),
        Command::View(options) => view::run(options),
        Command::Plugin(command) => plugin::run(command),
        Command::Session(options) => session::run(options),
        Command::Doctor => doctor::run(),
        Command::Generate(options) => generate::run(&options),
    }
}

#[test]
fn the_options_are_consistent() {
    <Command as clap::CommandFactory>::command().debug_assert();
}
