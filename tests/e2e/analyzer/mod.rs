//! The analyzer, tested as input, query and expected output. Times in these traces are in whole milliseconds.

mod coverage;
mod disks;
mod exports;
mod files;
mod filters;
mod flawed;
mod frames;
mod kernel;
mod layouts;
mod other_names;
mod plugins;
mod query;
mod recorded;
mod reports;
mod roles;
mod stacks;

use std::path::Path;
use std::process::Command;

use hiprofiler_htrace::{Clocks, Envelope, Header, Stamp};
use hiprofiler_protos::v1::{PluginSchema, StreamSchema};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::Value;

use crate::support::{CommandExt, Finished, Site, repository};

const MS: u64 = 1_000_000;
/// The wall clock at boot.
pub const REAL_AT_BOOT: u64 = 1_700_000_000_000 * MS;

/// A trace, saved as `trace` in a site of its own.
struct Input(Site);

impl Input {
    fn new(bytes: impl AsRef<[u8]>) -> Self {
        let site = Site::uncached();
        std::fs::write(site.path("trace"), bytes).unwrap();
        Self(site)
    }

    fn command(&self, name: &str, arguments: &[&str]) -> Command {
        self.0.hiprofiler(&[&[name, "trace"], arguments].concat())
    }

    fn run(&self, name: &str, arguments: &[&str]) -> Finished {
        self.command(name, arguments).run()
    }

    /// Each row as its values with bars between them.
    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        rows(&self.0, Path::new("trace"), sql)
    }

    #[track_caller]
    fn expect(&self, sql: &str, expected: &[&str]) {
        assert_eq!(self.rows(sql), expected, "{sql}");
    }

    #[track_caller]
    fn report(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.command("report", arguments).arg("--json").run().ok().stdout).unwrap()
    }
}

/// `ms(x)` in the query stands for a time in milliseconds.
#[track_caller]
pub fn rows(site: &Site, trace: &Path, sql: &str) -> Vec<String> {
    let sql = sql.replace("ms(ts)", "ts / 1000000").replace("ms(dur)", "dur / 1000000");
    let output = site.hiprofiler(&["query", "--format", "json"]).arg(trace).arg(sql).run().ok().stdout;
    let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let rows: Vec<serde_json::Map<String, Value>> = serde_json::from_str(&output).unwrap();
    rows.iter().map(|row| row.values().map(show).collect::<Vec<_>>().join("|")).collect()
}

/// A text trace, from lines of `MS CPU NAME-TID[/TGID] EVENT...`. An `h` after the CPU marks an interrupt.
///
/// `EVENT` is as the kernel prints it, or `switch STATE NAME-TID`, `waking NAME-TID`, `wakeup NAME-TID`, or a marker.
pub fn text_trace(short: &str) -> String {
    let lines = short.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| {
        let [ms, cpu, task, event] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (task, tgid) = task.split_once('/').unwrap_or((task, "-----"));
        let (cpu, flags) = cpu.strip_suffix('h').map_or((cpu, "...."), |cpu| (cpu, "d.h1"));
        let (ms, (comm, tid)) = (ms.parse::<u64>().unwrap(), task.rsplit_once('-').unwrap());
        let event = match event.split([' ', '-']).collect::<Vec<_>>()[..] {
            ["switch", state, next_comm, next_tid] => format!(
                "sched_switch: prev_comm={comm} prev_pid={tid} prev_prio=120 prev_state={state} ==> \
                 next_comm={next_comm} next_pid={next_tid} next_prio=110"
            ),
            [wake @ ("waking" | "wakeup" | "wakeup_new"), comm, tid] => {
                format!("sched_{wake}: comm={comm} pid={tid} prio=120 target_cpu=000")
            }
            _ if event.as_bytes().get(1) == Some(&b'|') => format!("tracing_mark_write: {event}"),
            _ => event.into(),
        };
        format!("{task:>22} ({tgid:>5}) [{cpu:0>3}] {flags} {}.{:03}000: {event}\n", ms / 1000, ms % 1000)
    });
    format!("# tracer: nop\n#\n{}", lines.collect::<String>())
}

/// An `.htrace` file that is being put together.
pub struct Htrace {
    pool: DescriptorPool,
    payload: Vec<u8>,
}

impl Htrace {
    pub fn new() -> Self {
        let mut pool = DescriptorPool::decode(hiprofiler_protos::UPSTREAM_DESCRIPTORS).unwrap();
        pool.decode_file_descriptor_set(hiprofiler_protos::SERVICE_DESCRIPTORS).unwrap();
        let generic = protox::compile(["hiprofiler/v1/ftrace_generic.proto"], [repository("protos")]).unwrap();
        pool.add_file_descriptor_set(generic).unwrap();
        Self { pool, payload: Vec::new() }
    }

    /// Adds the schema of a plugin whose records are the message `Result` of `source`.
    fn schema(self, plugin: &str, source: &str) -> Self {
        self.schema_of(plugin, source, "Result")
    }

    fn schema_of(mut self, plugin: &str, source: &str, message: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = format!("syntax = 'proto3'; import 'hiprofiler/v1/tracks.proto'; {source}");
        std::fs::write(folder.path().join("own.proto"), source).unwrap();
        let mut compiler = protox::Compiler::new([folder.path(), &repository("protos")]).unwrap();
        let descriptors = compiler.include_imports(true).open_file("own.proto").unwrap().encode_file_descriptor_set();
        self.pool.decode_file_descriptor_set(&descriptors[..]).unwrap();
        let streams = vec![StreamSchema { record_name: plugin.into(), message_type: message.into() }];
        let schema =
            PluginSchema { plugin: plugin.into(), descriptors: descriptors.into(), streams, ..Default::default() };
        self.raw("hiprofiler.schema", 0, &schema.encode_to_vec())
    }

    /// Adds the schema of a plugin whose records are one of our own messages.
    fn schema_of_ours(self, record: &str, message: &str) -> Self {
        let streams = vec![StreamSchema { record_name: record.into(), message_type: message.into() }];
        let (plugin, descriptors) = (record.split('.').next().unwrap().into(), self.pool.encode_to_vec().into());
        let schema = PluginSchema { plugin, descriptors, streams, ..Default::default() };
        self.raw("hiprofiler.schema", 0, &schema.encode_to_vec())
    }

    /// Adds a record, written `ms` after boot, from protobuf's text format.
    #[track_caller]
    pub fn record(self, name: &str, ms: u64, message: &str, text: &str) -> Self {
        let message = DynamicMessage::parse_text_format(self.pool.get_message_by_name(message).unwrap(), text).unwrap();
        self.raw(name, ms, &message.encode_to_vec())
    }

    /// Adds a batch of one CPU's events: each a time, a tid and the rest of an `FtraceEvent`.
    #[track_caller]
    pub fn events(self, batch: &str, events: &[(u64, u32, &str)]) -> Self {
        let event = |(ms, tid, rest): &(u64, u32, &str)| {
            format!("event {{ timestamp: {} common_fields {{ pid: {tid} }} {rest} }}", ms * MS)
        };
        let text =
            format!("ftrace_cpu_detail {{ {batch} {} }}", events.iter().map(event).collect::<Vec<_>>().join(" "));
        self.record("ftrace-plugin", 0, "TracePluginResult", &text)
    }

    pub fn raw(mut self, name: &str, ms: u64, data: &[u8]) -> Self {
        let stamp = Some(Stamp { clock_id: 0, time_ns: REAL_AT_BOOT + 1 + ms * MS });
        self.payload.extend(Envelope { name, data, stamp, sample_interval: 0 }.to_frame());
        self
    }

    /// The monotonic clock is 100 ms behind boot time.
    pub fn bytes(&self) -> Vec<u8> {
        let boot = 500 * MS;
        let clocks = Clocks { boot, real: REAL_AT_BOOT + 1 + boot, monotonic: boot - 100 * MS, ..Clocks::default() };
        let header = Header { payload_size: self.payload.len() as u64, clocks, ..Header::default() };
        [&header.to_bytes()[..], &self.payload].concat()
    }

    fn input(&self) -> Input {
        Input::new(self.bytes())
    }
}

pub fn switch(prev: u32, state: u32, next: u32) -> String {
    format!("sched_switch_format {{ prev_pid: {prev} prev_state: {state} next_pid: {next} next_comm: 't{next}' }}")
}

/// An app's frames at a budget of 10 ms: one on time, then one late for each cause, and one that never ends.
pub const FRAMES: &str = "
    1000 0 idle-0 switch R ui-10
    1000 1 idle-0 switch R decoder-11
    1000 0 ui-10/10 B|10|H:OnVsyncEvent now:1
    1001 0 ui-10/10 B|10|H:FlushVsync
    1001 0 ui-10/10 C|10|H:Dirty|3
    1002 0 ui-10/10 E|10
    1002 0 ui-10/10 E|10
    1002 0 ui-10/10 S|10|H:Load|1
    1003 0 ui-10/10 S|10|H:Load|2
    1100 0 ui-10/10 B|10|H:OnVsyncEvent now:2
    1100 0 ui-10/10 B|10|H:Measure[List][self:4][parent:1]
    1110 0 ui-10/10 E|10
    1110 0 ui-10/10 B|10|H:Measure[Text][self:5][parent:4]|I39|lines=7
    1118 0 ui-10/10 E|10
    1120 0 ui-10/10 E|10
    1150 1 decoder-11/10 F|10|H:Load|1
    1190 1 decoder-11/10 B|10|H:DecodeImage 7
    1200 0 ui-10/10 B|10|H:OnVsyncEvent now:3
    1201 0 ui-10/10 switch S idle-0
    1229 1 decoder-11/10 E|10
    1230 1 decoder-11/10 waking ui-10
    1230 0h idle-0 wakeup ui-10
    1231 0 idle-0 switch R ui-10
    1232 0 ui-10/10 E|10
    1300 0 ui-10/10 B|10|H:OnVsyncEvent now:4
    1301 0 ui-10/10 switch R+ hog-20
    1341 0 hog-20/20 switch S ui-10
    1342 0 ui-10/10 E|10
    1400 0 ui-10/10 B|10|H:OnVsyncEvent now:5
    1401 0 ui-10/10 switch S idle-0
    1451 1h decoder-11/10 wakeup ui-10
    1454 0 idle-0 switch R ui-10
    1455 0 ui-10/10 E|10
    1500 0 ui-10/10 B|10|H:OnVsyncEvent now:6
    1501 0 ui-10/10 switch D idle-0
    1550 1 decoder-11/10 C|10|H:Dirty|5
    1600 1 decoder-11/10 F|10|H:Load|2
";

/// A plugin with counters by key, a running total, and slices that overlap.
pub fn plugin_with_tracks() -> Htrace {
    let source = "
        message Disk {
          string name = 1 [(hiprofiler.v1.role) = ROLE_KEY];
          uint64 written = 2 [(hiprofiler.v1.counter) = {unit: 'bytes', cumulative: true}];
        }
        message Request {
          uint64 start_ns = 1 [(hiprofiler.v1.role) = ROLE_TIME];
          string path = 2 [(hiprofiler.v1.role) = ROLE_NAME];
          uint64 duration_ns = 3 [(hiprofiler.v1.slice) = {name: 'requests'}];
          uint32 pid = 4 [(hiprofiler.v1.role) = ROLE_PID];
        }
        message Result {
          repeated Disk disks = 1;
          repeated Request requests = 2;
          optional float load = 3 [(hiprofiler.v1.counter) = {unit: '%'}];
        }";
    let request =
        |ms, path, dur| format!("requests {{ start_ns: {} path: '{path}' duration_ns: {} pid: 7 }}", ms * MS, dur * MS);
    let requests = [request(1300, "/c", 10), request(1100, "/a", 200), request(1200, "/b", 300)].join(" ");
    Htrace::new()
        .schema("web-plugin", source)
        .record("web-plugin", 1000, "Result", "disks { name: 'sda' written: 100 } disks { name: 'sdb' } load: 0.1")
        .record("web-plugin", 1500, "Result", &format!("disks {{ name: 'sda' written: 600 }} {requests}"))
        .record(
            "web-plugin",
            2000,
            "Result",
            "disks { name: 'sda' written: 5 } disks { name: 'sdb' written: 7 } load: 0",
        )
}
