//! Traces that are written by hand, for the timeline.

use hiprofiler_perf_data::{
    CONTEXT_USER, EventAttributes, Origin, PerfDataPiece, PerfEvent, Rate, Record, Sample, assemble,
};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::Gap;
use prost::Message;

use super::Viewer;
use crate::analyzer::{FRAMES, Htrace, REAL_AT_BOOT, switch, text_trace};
use crate::support::Site;

pub const MS: i64 = 1_000_000;
/// Odd and above 2^53, so no JavaScript number holds it.
pub const FAR_START_NS: i64 = 1_700_000_000_000_000_001;

/// Two threads wake each other, and each sleeps again before the other's `sched_wakeup`.
pub const WAKERS: &str = "
    1000 0 idle-0 switch R first-10
    1010 0 first-10/10 waking second-11
    1011 0 first-10/10 switch S idle-0
    1013 1h idle-0 wakeup second-11
    1014 1 idle-0 switch R second-11
    1020 1 second-11/10 waking first-10
    1021 1 second-11/10 switch S idle-0
    1023 0h idle-0 wakeup first-10
    1024 0 idle-0 switch R first-10
    1030 0 first-10/10 switch S idle-0";

/// Serves `bytes` as the trace with the id 1.
pub fn open(bytes: impl AsRef<[u8]>, arguments: &[&str]) -> (Site, Viewer) {
    let site = Site::uncached();
    std::fs::write(site.path("trace"), bytes).unwrap();
    let viewer = Viewer::start(site.hiprofiler(&["view", "trace"]).args(arguments));
    (site, viewer)
}

/// It begins at 1000 ms, which is 0 on the page.
pub fn frames_trace() -> String {
    text_trace(FRAMES)
}

pub fn far_trace() -> String {
    let line = |(ns, marker): (i64, &str)| {
        let ts = FAR_START_NS + ns;
        format!(" ui-10 (10) [000] .... {}.{:09}: tracing_mark_write: {marker}\n", ts / (1000 * MS), ts % (1000 * MS))
    };
    format!(
        "# tracer: nop\n{}",
        [(0, "B|10|first"), (1001, "E|10"), (1002, "B|10|second"), (5000, "E|10")].map(line).concat()
    )
}

/// A gap in a CPU's events, one in the log, and two lines of the log.
pub fn lossy_trace() -> Vec<u8> {
    let (from_ns, to_ns) = (1020 * MS as u64, 1050 * MS as u64);
    let gap = Gap {
        plugin: "hilog-plugin".into(),
        cause: "the buffer was full".into(),
        from_ns,
        to_ns,
        records: 3,
        ..Gap::default()
    };
    Htrace::new()
        .events("cpu: 0", &[(1000, 0, &switch(0, 0, 7)), (1100, 7, &switch(7, 1, 8))])
        .events("cpu: 0 overwrite: 1", &[(1300, 7, &switch(7, 1, 8)), (1400, 8, &switch(8, 1, 0))])
        .raw(record_name::GAP, 1050, &gap.encode_to_vec())
        .record(
            "hilog-plugin",
            1080,
            "HilogInfo",
            &(log_line(1060, 'E', "it failed") + &log_line(1070, 'I', "all is well")),
        )
        .bytes()
}

fn log_line(ms: u64, level: char, text: &str) -> String {
    let real_ns = REAL_AT_BOOT + 1 + ms * MS as u64;
    let (seconds, ns, level) = (real_ns / 1_000_000_000, real_ns % 1_000_000_000, u32::from(level));
    format!("info {{ detail {{ tv_sec: {seconds} tv_nsec: {ns} level: {level} tag: 'disk' }} context: '{text}' }}")
}

/// A perf.data file with no scheduling: samples of 1 ms on two CPUs, of which the second lost 7 before 50 ms.
pub fn sampled_trace() -> Vec<u8> {
    let (rate, call_chain) = (Rate::Frequency(1000), &[CONTEXT_USER, 0x1000][..]);
    let sample =
        || Record::Sample(Sample { address: 0x1000, in_kernel: false, period: MS as u64, call_chain, raw: None });
    let mut records = Vec::new();
    for (ms, cpu, tid, record) in [
        (0, 0, 7, Record::Name { name: "app", is_exec: false }),
        (0, 0, 8, Record::Name { name: "worker", is_exec: false }),
        (0, 0, 7, sample()),
        (10, 1, 8, sample()),
        (30, 0, 7, sample()),
        (50, 1, 8, Record::Lost { samples: 7 }),
        (60, 1, 8, sample()),
        (70, 1, 8, sample()),
    ] {
        record.write(&Origin { pid: 7, tid, time_ns: (1000 + ms) * MS as u64, cpu, id: 1 }, &mut records);
    }
    let attributes = EventAttributes {
        kind: 1,
        config: 0,
        rate,
        user: true,
        kernel: true,
        raw: false,
        switches: false,
        clock_id: 7,
    };
    let events = vec![PerfEvent { name: "cpu-clock".into(), attributes: attributes.to_bytes(), ids: vec![1] }];
    assemble([&PerfDataPiece { events, records, ..PerfDataPiece::default() }.encode_to_vec()[..]]).unwrap()
}
