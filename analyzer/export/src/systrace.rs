//! The kernel's text format, which SmartPerf, Perfetto and Android's systrace all read.
//!
//! Kernel events and markers are printed as they came. What plugins measured becomes markers too.

use std::borrow::Cow;
use std::io::{self, Write};

use hiprofiler_analysis::Measure;
use hiprofiler_analysis::heap::Heap;
use hiprofiler_columns::Value;
use hiprofiler_import::state::State;
use hiprofiler_import::{KernelEvent, SOFTIRQS, Slice, Thread, TimeRange, Trace, Track, tables};
use hiprofiler_text::for_terminal;

use crate::edges::{self, Stream, merged};

const HEADER: &str = "\
# tracer: nop
#
#           TASK-PID       TGID    CPU#  ||||   TIMESTAMP  FUNCTION
#              | |           |       |   ||||      |         |
";
const MARKER: &str = "tracing_mark_write";

struct Line<'a> {
    itid: usize,
    cpu: i64,
    flags: i64,
    event: &'a str,
    text: Cow<'a, str>,
}

impl Line<'_> {
    fn marker(itid: usize, text: String) -> Self {
        Self { itid, cpu: 0, flags: 0, event: MARKER, text: text.into() }
    }
}

/// Writes the events in `range`. Slices that are open at its start begin there.
pub fn export(trace: &Trace, range: TimeRange, out: &mut dyn Write) -> io::Result<()> {
    let (threads, processes, tracks, events) =
        (&trace.threads(), &trace.processes(), &trace.tracks(), trace.kernel_events());
    let pid_of = move |track: &Track<'_>| track.ipid.map_or(0, |ipid| processes[ipid].pid);

    let earlier =
        trace.rows_in::<tables::Callstack>(range).map(trace.slice()).take_while(|slice| slice.ts < range.from);
    let reopened = earlier.filter_map(|slice| Some((range.from, Line::marker(slice.itid, begin_of(&slice, threads)?))));
    let kernel = events.within(range).map(|event| (event.ts, line_of(event)));
    let plugin_slices = edges::of_track_slices(trace, range).map(move |edge| {
        let (phase, slice) = (if edge.is_begin { 'S' } else { 'F' }, edge.slice);
        let text = format!("{phase}|{}|{}|{}", pid_of(&tracks[slice.track_id]), without_bars(slice.name), slice.id);
        (edge.ts, Line::marker(0, text))
    });
    let mut streams: Vec<Stream<'_, Line<'_>>> = vec![Box::new(reopened), Box::new(kernel), Box::new(plugin_slices)];
    for samples in trace.samples(range) {
        streams.push(Box::new(samples.filter_map(move |sample| {
            let track = &tracks[sample.track_id];
            let is_among_events = track.source == "ftrace" || (track.source == "marker" && sample.ts >= range.from);
            if is_among_events || sample.value == Value::Null {
                return None;
            }
            let text = format!("C|{}|{}|{}", pid_of(track), without_bars(track.shown_name), shown(sample.value));
            Some((sample.ts.max(range.from), Line::marker(0, text)))
        })));
    }

    out.write_all(HEADER.as_bytes())?;
    for loss in trace.losses() {
        writeln!(out, "# lost: {loss}")?;
    }
    merged(streams).try_for_each(|(ts, line)| write_line(ts, &line, &threads[line.itid], out))
}

/// What the trace has, and this format has no place for.
pub fn left_out(trace: &Trace) -> Vec<&'static str> {
    let parts = [
        (!Measure::all(trace).is_empty(), "stack samples"),
        (Heap::is_in(trace), "heap"),
        (trace.rows::<tables::Log>() > 0, "log"),
    ];
    parts.into_iter().filter_map(|(is_there, part)| is_there.then_some(part)).collect()
}

fn write_line(ts: i64, line: &Line<'_>, thread: &Thread<'_>, out: &mut dyn Write) -> io::Result<()> {
    let (name, tgid) = match (thread.tid, thread.name) {
        (0, _) => ("<idle>".into(), "-------".into()),
        (_, "") => ("<...>".into(), thread.pid.to_string()),
        (_, name) => (for_terminal(name), thread.pid.to_string()),
    };
    let flag = |bit: i64, letter| if line.flags & bit == 0 { '.' } else { letter };
    let context = match line.flags & 0x58 {
        0 => '.',
        0x08 => 'h',
        0x10 => 's',
        0x18 => 'H',
        _ => 'z',
    };
    write!(
        out,
        "{name:>16}-{:<7} ({tgid:>7}) [{:03}] {}{}{context}. ",
        thread.tid,
        line.cpu,
        flag(1, 'd'),
        flag(4, 'n')
    )?;
    let (seconds, micros) = (ts / 1_000_000_000, ts % 1_000_000_000 / 1000);
    writeln!(out, "{seconds:>5}.{micros:06}: {}: {}", for_terminal(line.event), for_terminal(&line.text))
}

/// The marker that begins a slice, if markers made it.
fn begin_of(slice: &Slice<'_>, threads: &[Thread<'_>]) -> Option<String> {
    let (pid, name) = (threads[slice.itid].pid, slice.shown_name);
    match slice.cookie {
        Some(id) => Some(format!("S|{pid}|{name}|{id}")),
        None => slice.category.is_none().then(|| format!("B|{pid}|{name}")),
    }
}

fn line_of(event: KernelEvent<'_>) -> Line<'_> {
    let text = match event.printed() {
        Some(printed) => printed.into(),
        None if event.name == "print" => event.text("buf").trim_end_matches('\n').into(),
        None => printed(&event).into(),
    };
    let name = if event.name == "print" { MARKER } else { event.name };
    Line { itid: event.itid, cpu: event.cpu, flags: event.flags, event: name, text }
}

/// As the kernel prints the events that readers parse. Others are `field=value`.
fn printed(event: &KernelEvent<'_>) -> String {
    let (int, text) = (|name| event.int(name), |name| event.text(name));
    let pairs = |names: &[&str]| {
        let pairs = names.iter().map(|name| {
            let (label, field) = name.split_once(':').unwrap_or((name, name));
            let value = event.fields().find(|(name, _)| *name == field).map_or(Value::Int(0), |(_, value)| value);
            format!("{label}={}", shown(value))
        });
        pairs.collect::<Vec<_>>().join(" ")
    };
    match event.name {
        "sched_switch" => {
            let state = Some(State::of_bits(int("prev_state")).name()).filter(|name| *name != "DK").unwrap_or("D|K");
            let (prev, next) =
                (pairs(&["prev_comm", "prev_pid", "prev_prio"]), pairs(&["next_comm", "next_pid", "next_prio"]));
            format!("{prev} prev_state={state} ==> {next}")
        }
        "sched_wakeup" | "sched_waking" | "sched_wakeup_new" => {
            format!("{} target_cpu={:03}", pairs(&["comm", "pid", "prio"]), int("target_cpu"))
        }
        "sched_blocked_reason" => format!("{} caller={:#x}", pairs(&["pid", "iowait:io_wait"]), int("caller")),
        "task_newtask" => {
            format!("{} clone_flags={:x} {}", pairs(&["pid", "comm"]), int("clone_flags"), pairs(&["oom_score_adj"]))
        }
        "sched_process_fork" => pairs(&["comm:parent_comm", "pid:parent_pid", "child_comm", "child_pid"]),
        "cpu_frequency_limits" => pairs(&["min:min_freq", "max:max_freq", "cpu_id"]),
        "clock_set_rate" => format!("{} {}", text("name"), pairs(&["state", "cpu_id"])),
        "clk_set_rate" => format!("{} {}", text("name"), int("rate")),
        "irq_handler_exit" => {
            format!("irq={} ret={}", int("irq"), if int("ret") == 0 { "unhandled" } else { "handled" })
        }
        "softirq_entry" | "softirq_exit" | "softirq_raise" => {
            format!("vec={} [action={}]", int("vec"), SOFTIRQS.get(int("vec") as usize).unwrap_or(&"?"))
        }
        "sys_enter" => {
            let arguments = serde_json::from_str::<Vec<i64>>(text("args")).unwrap_or_default();
            let arguments: Vec<_> = arguments.iter().map(|argument| format!("{argument:x}")).collect();
            format!("NR {} ({})", int("id"), arguments.join(", "))
        }
        "sys_exit" => format!("NR {} = {}", int("id"), int("ret")),
        "ipi_entry" | "ipi_exit" => format!("({})", text("reason")),
        "workqueue_execute_start" | "workqueue_execute_end" => {
            format!("work struct {:016x}: function {:#x}", int("work"), int("function"))
        }
        "binder_transaction" => {
            let ends = [
                "transaction:debug_id",
                "dest_node:target_node",
                "dest_proc:to_proc",
                "dest_thread:to_thread",
                "reply",
            ];
            format!("{} flags={:#x} code={:#x}", pairs(&ends), int("flags"), int("code"))
        }
        "binder_transaction_received" => pairs(&["transaction:debug_id"]),
        _ => event.fields().map(|(name, value)| format!("{name}={}", shown(value))).collect::<Vec<_>>().join(" "),
    }
}

fn shown(value: Value<'_>) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Int(number) => number.to_string().into(),
        Value::Real(number) => number.to_string().into(),
        Value::Text(text) => text.into(),
    }
}

/// A bar would end the name in a marker.
fn without_bars(name: &str) -> String {
    name.replace('|', "/")
}
