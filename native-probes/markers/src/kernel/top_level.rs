//! Markers from the top-level buffer, for kernels that cannot copy them to an instance.
//!
//! That buffer may be another tracer's, and the only way to read it without consuming it is as text.

use std::time::{Duration, Instant};

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_probe::{Tracefs, affordable_kib};
use rustix::time::ClockId;

use super::Written;
use super::cpu_text::CpuText;
use crate::Batch;
use crate::clock::{Offset, boot_time_ns, clock_ns};

const LEAST_PAUSE: Duration = Duration::from_millis(50);
/// Unless the buffer is filling, the pause is this many times the CPU time of a reading.
const PAUSE_FACTOR: u32 = 20;
/// What the kernel gives each CPU when the buffer is first used.
const USUAL_KIB: u32 = 1408;
const NANOSECOND_CLOCKS: [&str; 7] = ["local", "global", "perf", "mono", "mono_raw", "boot", "tai"];
/// With any of these the text has another form, or reading it stops the other tracer.
const OBSTACLES: [&str; 8] =
    ["raw", "hex", "bin", "fields", "latency-format", "nocontext-info", "printk-msg-only", "pause-on-trace"];

pub struct TopLevel {
    cpus: Vec<CpuText>,
    clock: String,
    offset: Offset,
    /// Every CPU has been read up to this time.
    pub read_ns: u64,
    next_look: Instant,
    next_reading: Instant,
    is_obstructed: bool,
}

impl TopLevel {
    pub fn open(tracefs: &Tracefs, may_grow: bool, notes: &mut Batch) -> Result<Self, ProbeError> {
        if is_unused(&tracefs.read("buffer_size_kb")?, rustix::param::page_size()) {
            if may_grow {
                tracefs.write("buffer_size_kb", affordable_kib(USUAL_KIB))?;
            } else {
                notes.warn(
                    "bursts of writes to trace_marker may be lost, since growing the kernel's top-level buffer needs \
                     the permission to trace the whole system: record markers once as root"
                        .into(),
                );
            }
        }
        let numbers = tracefs.list("per_cpu")?.into_iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
        let read_ns = boot_time_ns();
        Ok(Self {
            cpus: numbers.filter_map(|number| CpuText::open(tracefs, number).ok()).collect(),
            clock: String::new(),
            offset: Offset::default(),
            read_ns,
            next_look: Instant::now(),
            next_reading: Instant::now(),
            is_obstructed: false,
        })
    }

    pub fn hurry(&mut self) {
        self.next_reading = Instant::now();
    }

    /// Unless `is_last`, does nothing if it is too soon.
    pub fn read(&mut self, tracefs: &Tracefs, is_last: bool, into: &mut Vec<Written>, notes: &mut Batch) {
        let is_filling = || Instant::now() >= self.next_look && self.cpus.iter().any(|cpu| cpu.is_filling(tracefs));
        if !is_last && Instant::now() < self.next_reading && !is_filling() {
            return;
        }
        let began_ns = clock_ns(ClockId::ThreadCPUTime);
        let result = self.read_cpus(tracefs, is_last, into, notes);
        if let (Err(error), false) = (&result, self.is_obstructed) {
            notes.warn(format!("writes to trace_marker cannot be read for now: {error}"));
        }
        self.is_obstructed = result.is_err();
        if is_last && self.is_obstructed {
            let unread = self.cpus.iter().map(|cpu| cpu.unread(tracefs)).sum();
            notes.lose("the top-level trace buffer could not be read", "events", unread);
        }
        // Another tracer's flood takes at most half a CPU here.
        let cost = Duration::from_nanos(clock_ns(ClockId::ThreadCPUTime) - began_ns);
        self.next_look = Instant::now() + cost.max(LEAST_PAUSE);
        self.next_reading = Instant::now() + (cost * PAUSE_FACTOR).max(LEAST_PAUSE);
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
            self.cpus.iter_mut().for_each(|cpu| cpu.skip_until(self.read_ns.saturating_add_signed(offset_ns)));
        }
        self.read_ns = boot_time_ns();
        for cpu in &mut self.cpus {
            let lost = cpu.read(tracefs, is_last, offset_ns, into)?;
            notes.lose("the top-level trace buffer was overwritten, or consumed by another tracer", "events", lost);
        }
        Ok(())
    }
}

/// It has two pages a CPU until its first use, and again when a tracer such as atrace has finished with it.
fn is_unused(size_kib: &str, page_bytes: usize) -> bool {
    let kib = size_kib.split_whitespace().next().and_then(|kib| kib.parse::<usize>().ok());
    kib.is_some_and(|kib| kib << 10 <= 2 * page_bytes)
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
fn only_a_buffer_of_the_least_size_is_grown() {
    let sizes = ["7 (expanded: 1408)\n", "7\n", "1\n", "11\n", "1410\n", "X\n"];
    assert_eq!(sizes.map(|size| is_unused(size, 4096)), [true, true, true, false, false, false]);
    assert!(is_unused("127\n", 65536));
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
