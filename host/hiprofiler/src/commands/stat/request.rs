//! What is to be counted, and the counts. Both can cross to another machine.

use hiprofiler_client::request::aim::Groups;
use serde::{Deserialize, Serialize};

use crate::seconds::positive_milliseconds;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// The events, each with :u or :k if wanted. See `hiprofiler list` [default: the clock, switches, migrations,
    /// faults, cycles, instructions and branches]
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Events that are on the hardware together, so that their ratios are exact. The same as -e '{A,B}'
    #[arg(long = "group", value_name = "EVENTS")]
    pub groups: Vec<String>,
    /// How long to count [default: until Ctrl-C, or until the processes have exited]
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    pub duration: Option<u64>,
    /// Also print the counts so far, this often
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    pub interval: Option<u32>,
    /// These processes, and the threads and children that they start
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// These threads, and those that they start
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pub tid: Vec<u32>,
    /// The processes with this name. With none running, it waits for one
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    #[command(flatten)]
    #[serde(skip_serializing_if = "Groups::is_empty")]
    pub owners: Groups,
    /// The whole system, which is the default
    #[arg(short)]
    all: bool,
    /// Count each thread by itself. One that starts later counts for the thread that started it
    #[arg(long)]
    pub per_thread: bool,
    /// Count each CPU by itself
    #[arg(long)]
    pub per_core: bool,
}

/// The counts from the start until one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Reading {
    pub seconds: f64,
    pub rows: Vec<Row>,
    /// Why events are not permitted, and what the counts leave out.
    pub faults: Vec<String>,
    /// Of the seconds, when they are a mean.
    #[serde(skip)]
    pub spread: Option<Spread>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub runs: usize,
    /// The standard one. A single run has none.
    pub deviation: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    pub event: String,
    pub count: Option<u64>,
    pub state: String,
    pub coverage: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    #[serde(flatten, skip_deserializing)]
    pub spread: Option<Spread>,
}
