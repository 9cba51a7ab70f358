//! The machine's kernel, clocks and log, and the names of its threads.

use std::io;

use hiprofiler_import::{TimeRange, Trace, tables};

use super::packets::Packets;
use super::proto::packet::Data;
use super::proto::*;

/// Begins the file.
pub fn describe(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let utsname = Utsname {
        sysname: "Linux".into(),
        // Perfetto reads `prev_state` by the kernel's version, and ours are as in current kernels.
        release: trace.meta("kernel").unwrap_or("5.10").into(),
        // It names system calls by this.
        machine: trace.meta("architecture").map(String::from),
    };
    out.begin_sequence(Packet { data: Some(Data::SystemInfo(SystemInfo { utsname })), ..Packet::default() })?;

    // Heap dumps must be on the coarse clock, and the log on the real one. Where we have no such time, ours stands in.
    let real = trace.real_time(range.from).or((trace.rows::<tables::Log>() > 0).then_some(range.from));
    let clocks = [
        (ClockId::Boottime, Some(range.from)),
        (ClockId::MonotonicCoarse, Some(range.from)),
        (ClockId::Realtime, real),
    ];
    let clocks = clocks.into_iter().filter_map(|(id, time)| Some(Clock { clock_id: id.into(), timestamp: time? }));
    out.untimed(Data::ClockSnapshot(ClockSnapshot { clocks: clocks.collect() }))
}

pub fn write_log(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let tables::Log { ts, pid, tid, level, tag, context: text, .. } = trace.table();
    let real_offset = trace.real_time(0).unwrap_or(0);
    ts.rows_within(range.from..=range.to).try_for_each(|row| {
        let priority = match level.text(row) {
            Some("D") => LogPriority::Debug,
            Some("W") => LogPriority::Warn,
            Some("E") => LogPriority::Error,
            Some("F") => LogPriority::Fatal,
            _ => LogPriority::Info,
        };
        let line = LogLine {
            pid: pid.word(row),
            tid: tid.word(row),
            timestamp: ts.word(row).saturating_add(real_offset),
            tag: tag.text(row).unwrap_or_default().into(),
            prio: priority.into(),
            message: text.text(row).unwrap_or_default().into(),
        };
        out.at(ts.word(row), Data::AndroidLog(Log { events: line }))
    })
}

/// Names each thread at the end of its life, when its number still means it and its name is its last.
pub fn write_names(trace: &Trace, range: TimeRange, out: &mut Packets<'_>) -> io::Result<()> {
    let processes = trace.processes();
    let tables::Thread { start_ts: start, end_ts: end, .. } = trace.table();
    for (itid, thread) in trace.threads().iter().enumerate().skip(1) {
        let (born, died) = (start.int(itid).unwrap_or(range.from), end.int(itid).unwrap_or(range.to));
        if born <= range.to && died >= range.from {
            let process = processes[thread.ipid];
            out.at(died.min(range.to), names(thread.tid, thread.name, process))?;
        }
    }
    Ok(())
}

/// Names a thread, and with its main thread a process.
pub fn names(tid: i64, name: &str, process: hiprofiler_import::Process<'_>) -> Data {
    let known = |name: &str| (!name.is_empty()).then(|| name.into());
    let pid = process.pid;
    Data::ProcessTree(ProcessTree {
        processes: (pid == tid).then(|| Process { pid, ppid: process.parent_pid, cmdline: known(process.name) }),
        threads: Thread { tid, name: known(name), tgid: pid },
    })
}
