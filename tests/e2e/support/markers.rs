//! Programs that use the marker library, and the markers and switches in a trace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use prost::Message;
use serde_json::Value;

use super::built::once;
use super::{CommandExt, Finished, Running, Trace, repository};

const LIBRARY: &str = "native-probes/meter/c";

/// The demo app.
pub fn demo() -> PathBuf {
    once("frames_demo", |to| {
        let files = std::fs::read_dir(repository("native-probes/meter/demo")).unwrap().map(|file| file.unwrap().path());
        let sources = files.filter(|file| file.extension().is_some_and(|extension| extension == "c"));
        compile("cc", to).args(sources).arg(library_object()).run().ok();
    })
}

/// tests/workloads/marking.c, which includes the library.
pub fn marking() -> PathBuf {
    once("marking-e2e", |to| _ = compile("cc", to).arg(repository("tests/workloads/marking.c")).run().ok())
}

/// tests/workloads/marking.cpp.
pub fn marking_cpp() -> PathBuf {
    once("marking-cpp", |to| {
        let source = repository("tests/workloads/marking.cpp");
        compile("c++", to).args(["-std=c++11", "-pedantic"]).arg(source).arg(library_object()).run().ok();
    })
}

fn library_object() -> PathBuf {
    once("hitrace_meter.o", |to| {
        _ = compile("cc", to).arg("-c").arg(repository(LIBRARY).join("hitrace_meter.c")).run().ok()
    })
}

fn compile(compiler: &str, to: &Path) -> Command {
    let mut command = Command::new(compiler);
    command
        .args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-I"])
        .arg(repository(LIBRARY))
        .arg("-o")
        .arg(to);
    command
}

/// A program that has set the library up, and waits for the end of its input.
pub struct Held(pub Running);

impl Held {
    /// `sign` is what it prints when it is ready.
    pub fn start(command: &mut Command, sign: &str) -> Self {
        let mut running = command.stdin(Stdio::piped()).start();
        running.wait_for_text(sign);
        Self(running)
    }

    /// `command` runs [`demo`].
    pub fn demo(command: &mut Command) -> Self {
        Self::start(command.args(["--wait", "--truth"]), "processes")
    }

    pub fn release(&mut self) {
        self.0.child.stdin.take();
    }

    #[track_caller]
    pub fn play(&mut self) -> Finished {
        self.release();
        self.0.wait().ok()
    }
}

/// The lines of the demo's `--truth` that have this type.
pub fn truth(output: &str, kind: &str) -> Vec<Value> {
    output
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|line| line["type"] == kind)
        .collect()
}

/// An event of ftrace-plugin, with only the bodies that these tests need. Large traces decode faster this way.
#[derive(Clone, Message)]
pub struct Event {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, tag = "2")]
    pub tgid: u32,
    #[prost(string, tag = "3")]
    pub comm: String,
    #[prost(message, tag = "50")]
    common: Option<Common>,
    #[prost(message, tag = "1109")]
    print: Option<Print>,
    #[prost(message, tag = "2417")]
    pub switch: Option<Switch>,
}

#[derive(Clone, Message)]
struct Common {
    #[prost(uint32, tag = "4")]
    tid: u32,
}

#[derive(Clone, Message)]
struct Print {
    #[prost(string, tag = "2")]
    text: String,
}

#[derive(Clone, Message)]
pub struct Switch {
    #[prost(uint32, tag = "2")]
    pub prev_tid: u32,
    #[prost(uint32, tag = "6")]
    pub next_tid: u32,
}

#[derive(Clone, Message)]
struct CpuEvents {
    #[prost(uint32, tag = "1")]
    cpu: u32,
    #[prost(message, repeated, tag = "2")]
    events: Vec<Event>,
}

#[derive(Clone, Message)]
struct Record {
    #[prost(message, repeated, tag = "2")]
    cpus: Vec<CpuEvents>,
}

impl Event {
    pub fn tid(&self) -> u32 {
        self.common.as_ref().map_or(0, |common| common.tid)
    }

    /// Without its newline.
    pub fn marker(&self) -> Option<&str> {
        self.print.as_ref().map(|print| print.text.trim_end_matches('\n'))
    }
}

/// Markers and switches with their CPUs, in order of time.
pub fn events(trace: &Trace) -> Vec<(u32, Event)> {
    let records = trace.envelopes().filter(|record| record.name == "ftrace-plugin");
    let cpus = records.flat_map(|record| Record::decode(record.data).unwrap().cpus);
    let all = cpus.flat_map(|CpuEvents { cpu, events }| events.into_iter().map(move |event| (cpu, event)));
    let mut events: Vec<_> = all.filter(|(_, event)| event.print.is_some() || event.switch.is_some()).collect();
    events.sort_by_key(|(_, event)| event.time_ns);
    events
}

/// The markers of one process, in order of time.
pub fn markers_of(trace: &Trace, pid: u32) -> Vec<String> {
    let events = events(trace);
    events.iter().filter(|(_, event)| event.tgid == pid).filter_map(|(_, event)| Some(event.marker()?.into())).collect()
}
