//! Markers from the top-level buffer, for kernels that cannot copy them to an instance.
//!
//! That buffer may be another tracer's, and the only way to read it without consuming it is as text, from its start.
//! So each CPU's text is kept open while it grows, and after a new start what is new is told by its time.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_format::tables::CpuStatistics;
use hiprofiler_ftrace_probe::{Tracefs, affordable_kib};
use rustix::fs::OFlags;
use rustix::time::ClockId;

use super::Written;
use super::text::Line;
use crate::Batch;
use crate::clock::{Offset, boot_time_ns, clock_ns};

const LEAST_PAUSE: Duration = Duration::from_millis(50);
/// Nobody can resize the buffer while its text is open.
const MOST_IDLE_NS: u64 = 5_000_000_000;
/// A marker gets its time before it can be read.
const IN_FLIGHT_NS: u64 = 1_000_000;
/// Where the default clock is unstable, a CPU's may be ahead of ours.
const AHEAD_NS: u64 = 1_000_000_000;
const NANOSECOND_CLOCKS: [&str; 7] = ["local", "global", "perf", "mono", "mono_raw", "boot", "tai"];
/// With any of these the text has another form, or reading it stops the other tracer.
const OBSTACLES: [&str; 8] =
    ["raw", "hex", "bin", "fields", "latency-format", "nocontext-info", "printk-msg-only", "pause-on-trace"];

pub struct TopLevel {
    cpus: Vec<Cpu>,
    clock: String,
    offset: Offset,
    read_ns: u64,
    next_reading: Instant,
    is_obstructed: bool,
}

#[derive(Default)]
struct Cpu {
    number: u32,
    /// How many events had been written when it was last read.
    written: u64,
    /// How many of them were taken, or counted as lost.
    settled: u64,
    text: Option<BufReader<File>>,
    /// The lines from there that were too recent to take.
    rest: Vec<Vec<u8>>,
    /// On the buffer's clock.
    taken_until_ns: u64,
    /// What that was when the text was opened.
    opened_after_ns: u64,
    /// On the boot clock.
    last_marker_ns: u64,
}

impl TopLevel {
    pub fn open(tracefs: &Tracefs, may_grow: bool, notes: &mut Batch) -> Result<Self, ProbeError> {
        // The kernel keeps two pages a CPU until the buffer is first used, and then grows it to this size by itself.
        if let Some((_, size)) = tracefs.read("buffer_size_kb")?.split_once("expanded: ") {
            if may_grow {
                let kib = size.trim_end().trim_end_matches(')').parse().unwrap_or(0);
                tracefs.write("buffer_size_kb", affordable_kib(kib))?;
            } else {
                notes.warn(
                    "bursts of writes to trace_marker may be lost, since growing the kernel's top-level buffer needs \
                     the permission to trace the whole system: record markers once as root"
                        .into(),
                );
            }
        }
        let numbers = tracefs.list("per_cpu")?.into_iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
        let cpus = numbers.map(|number| Cpu { number, ..Cpu::default() }).collect();
        let (clock, offset, read_ns) = (String::new(), Offset::default(), boot_time_ns());
        let mut top = Self { cpus, clock, offset, read_ns, next_reading: Instant::now(), is_obstructed: false };
        top.cpus.retain_mut(|cpu| {
            statistics(tracefs, cpu.number)
                .map(|now| (cpu.written, cpu.settled) = (written(&now), written(&now)))
                .is_ok()
        });
        Ok(top)
    }

    pub fn hurry(&mut self) {
        self.next_reading = Instant::now();
    }

    /// Unless `is_last`, does nothing if it is too soon.
    pub fn read(&mut self, tracefs: &Tracefs, is_last: bool, into: &mut Vec<Written>, notes: &mut Batch) {
        if !is_last && Instant::now() < self.next_reading {
            return;
        }
        let began_ns = clock_ns(ClockId::ThreadCPUTime);
        let result = self.read_cpus(tracefs, is_last, into, notes);
        if let (Err(error), false) = (&result, self.is_obstructed) {
            notes.warn(format!("writes to trace_marker cannot be read for now: {error}"));
        }
        self.is_obstructed = result.is_err();
        if is_last && self.is_obstructed {
            let unread = |cpu: &Cpu| Some(written(&statistics(tracefs, cpu.number).ok()?).saturating_sub(cpu.settled));
            notes.lose(
                "the top-level trace buffer could not be read",
                "events",
                self.cpus.iter().filter_map(unread).sum(),
            );
        }
        // Another tracer's flood takes at most half a CPU here.
        let pause = Duration::from_nanos(clock_ns(ClockId::ThreadCPUTime) - began_ns);
        self.next_reading = Instant::now() + pause.max(LEAST_PAUSE);
    }

    fn read_cpus(
        &mut self,
        tracefs: &Tracefs,
        is_last: bool,
        into: &mut Vec<Written>,
        notes: &mut Batch,
    ) -> Result<(), ProbeError> {
        let clock = usable_clock(&tracefs.read("trace_clock")?, &tracefs.read("trace_options")?)?;
        self.offset.follow_buffer(tracefs);
        let offset_ns = self.offset.ns();
        if std::mem::replace(&mut self.clock, clock) != self.clock {
            for cpu in &mut self.cpus {
                (cpu.taken_until_ns, cpu.text, cpu.rest) =
                    (self.read_ns.saturating_add_signed(offset_ns), None, Vec::new());
            }
        }
        let until_ns = if is_last { boot_time_ns() + AHEAD_NS } else { boot_time_ns() - IN_FLIGHT_NS };
        for cpu in &mut self.cpus {
            let lost = cpu.read(tracefs, (until_ns.saturating_add_signed(offset_ns), is_last), offset_ns, into)?;
            notes.lose("the top-level trace buffer was overwritten, or consumed by another tracer", "events", lost);
        }
        self.read_ns = self.read_ns.max(until_ns);
        Ok(())
    }
}

impl Cpu {
    /// Returns how many events were lost.
    fn read(
        &mut self,
        tracefs: &Tracefs,
        (until_ns, is_last): (u64, bool),
        offset_ns: i64,
        into: &mut Vec<Written>,
    ) -> Result<u64, ProbeError> {
        let statistics = statistics(tracefs, self.number)?;
        let now = written(&statistics);
        // Clearing the buffer resets its statistics.
        if now < self.written {
            (self.written, self.settled, self.text, self.rest) = (0, 0, None, Vec::new());
        }
        if std::mem::replace(&mut self.written, now) == now && self.settled >= now && self.rest.is_empty() {
            self.text.take_if(|_| until_ns.saturating_sub(self.taken_until_ns) > MOST_IDLE_NS);
            return Ok(0);
        }
        if self.text.is_none() {
            self.opened_after_ns = self.taken_until_ns;
        }
        let open =
            || tracefs.open_file(&format!("per_cpu/cpu{}/trace", self.number), OFlags::RDONLY).map(BufReader::new);
        let mut text = self.text.take().map_or_else(open, Ok)?;
        let is_future = |time_ns: u64| time_ns.saturating_sub_signed(offset_ns) > boot_time_ns() + AHEAD_NS;
        let (mut is_in_marker, mut left, earlier) = (false, 0, self.rest.len());
        for (index, line) in
            std::mem::take(&mut self.rest).into_iter().map(Ok).chain((&mut text).split(b'\n')).enumerate()
        {
            let line = line.map_err(|error| ProbeError::from_io("read the top-level trace buffer", error))?;
            let parsed = Line::parse(&line);
            if let Line::Event { time_ns, .. } = parsed {
                self.settled += u64::from(time_ns > self.opened_after_ns && time_ns <= until_ns);
            }
            match (parsed, into.last_mut()) {
                // Text inside another event can look like a line. One from the far future is no event.
                (Line::Event { time_ns, .. }, _) if time_ns > until_ns && is_future(time_ns) => is_in_marker = false,
                // The next reading takes these. A writer may be faster than this one.
                (Line::Event { time_ns, .. }, _) if time_ns > until_ns => {
                    (is_in_marker, left) = (false, left + 1);
                    self.rest.push(line);
                    if self.settled + left >= now && index >= earlier {
                        break;
                    }
                }
                (Line::Other, _) if left > 0 => self.rest.push(line),
                (Line::Event { time_ns, tid, marker: Some(text) }, _) if time_ns > self.opened_after_ns => {
                    // The text has microseconds, and markers within one must keep their order.
                    self.last_marker_ns = time_ns.saturating_sub_signed(offset_ns).max(self.last_marker_ns + 1);
                    into.push(Written {
                        time_ns: self.last_marker_ns,
                        cpu: self.number,
                        tid,
                        text: [text, b"\n"].concat(),
                    });
                    is_in_marker = true;
                }
                (Line::Other, Some(marker)) if is_in_marker => marker.text.extend(line.iter().chain(b"\n")),
                _ => is_in_marker = false,
            }
        }
        (self.text, self.taken_until_ns) = (Some(text), self.taken_until_ns.max(until_ns));
        // The text also ends early where the kernel finds its page being overwritten.
        let passed = if left > 0 || is_last { now.saturating_sub(left) } else { now - statistics.entries };
        let lost = passed.saturating_sub(self.settled);
        self.settled += lost;
        Ok(lost)
    }
}

fn statistics(tracefs: &Tracefs, cpu: u32) -> Result<CpuStatistics, ProbeError> {
    Ok(CpuStatistics::parse(&tracefs.read(&format!("per_cpu/cpu{cpu}/stats"))?))
}

fn written(statistics: &CpuStatistics) -> u64 {
    statistics.entries + statistics.read_events + statistics.lost_events()
}

/// The buffer's clock, if its text can be read and timed.
fn usable_clock(clocks: &str, options: &str) -> Result<String, ProbeError> {
    let unusable = |reason: &str| Err(ProbeError::new(ErrorKind::Unsupported, reason));
    let clock = clocks.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or("", |(clock, _)| clock);
    if !NANOSECOND_CLOCKS.contains(&clock) {
        return unusable(&format!("the top-level trace_clock is {clock:?}, which does not count time: set it to boot"));
    }
    if !options.contains("pause-on-trace") {
        return unusable("before Linux 5.7, reading the top-level buffer would stop it: use the marker library");
    }
    match options.lines().find(|option| OBSTACLES.contains(option)) {
        Some(option) => unusable(&format!("the top-level trace_options has {option}: undo that")),
        None => Ok(clock.to_owned()),
    }
}

#[test]
fn a_buffer_that_reading_would_stop_or_that_has_no_times_is_left_alone() {
    let usual = "noraw\ncontext-info\nnopause-on-trace\n";
    assert_eq!(usable_clock("local [boot] counter\n", usual).as_deref(), Ok("boot"));
    for (clocks, options, reason) in [
        ("local boot [counter]\n", usual, "counter"),
        ("[local]\n", "noraw\npause-on-trace\n", "has pause-on-trace"),
        ("[local]\n", "raw\nnopause-on-trace\n", "has raw"),
        ("[local]\n", "noraw\n", "5.7"),
    ] {
        assert!(usable_clock(clocks, options).unwrap_err().message.contains(reason), "{reason}");
    }
}
