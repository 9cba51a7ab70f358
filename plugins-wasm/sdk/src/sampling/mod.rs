//! A sampler's samples as stacks, with their threads, names and lines. It needs what [`crate::perf`] does.
//!
//! ```no_run
//! use hiprofiler_sdk::perf::{CallGraph, Options};
//! use hiprofiler_sdk::sampling::StackSampler;
//! use hiprofiler_sdk::{Output, stacks::StackWriter};
//!
//! let options = Options { events: vec!["page-faults".into()], call_graph: CallGraph::Dwarf, ..Options::default() };
//! let mut sampler = StackSampler::open(&options, StackWriter::new(Output::main()))?;
//! // In each `report`, with a test of which samples to keep:
//! sampler.read(|_entry, thread| thread.name != "idle")?;
//! // In `checkpoint`, and in `stop`:
//! sampler.checkpoint()?;
//! # Ok::<(), hiprofiler_sdk::Error>(())
//! ```

mod frames;
mod threads;

pub use frames::Frames;
pub use threads::{Known, Threads};

use crate::perf::{self, CallGraph, Entry, Happening, Options, Sampler, Target, get_machine};
use crate::stacks::{Event, EventKind, Meaning, Measure, PerfEvent, StackWriter, Thread, Unit};
use crate::{ProbeError, host};

/// While every thread sleeps, a record this often says that they still do.
const HEARTBEAT_NS: u64 = 500_000_000;
/// With more frames, stacks and threads than this, a checkpoint forgets them. Without lines they are cheaper to learn.
const MOST_REMEMBERED: [usize; 2] = [100_000, 15_000];

/// The clock of a perf.data section's times, by Linux's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Clock {
    Real = 0,
    Monotonic = 1,
    #[default]
    Boot = 7,
}

/// Writes all that a [`Sampler`] gives.
#[derive(Debug)]
pub struct StackSampler {
    sampler: Sampler,
    writer: StackWriter,
    frames: Frames,
    threads: Threads,
    /// By event.
    measures: Vec<u32>,
    /// The event with which a thread leaves the CPU.
    leaving: Option<u32>,
    cut_because: &'static str,
    has_switches: bool,
    /// The process that is about to run the command.
    launcher: Option<u32>,
    /// The boot times at which it ends, and up to which the records say that it has watched.
    end_ns: u64,
    told_until_ns: u64,
}

impl StackSampler {
    /// Starts to sample, and writes the events and the machine's details as the preamble.
    pub fn open(options: &Options, writer: StackWriter) -> Result<Self, ProbeError> {
        Self::open_on(Clock::Boot, options, writer)
    }

    /// The same, for a section on another clock.
    pub fn open_on(clock: Clock, options: &Options, writer: StackWriter) -> Result<Self, ProbeError> {
        let (sampler, machine, context, now) = (
            Sampler::open(&Options { runtimes: true, ..options.clone() })?,
            get_machine()?,
            host::get_context(),
            host::now(),
        );
        let now_on_clock = match clock {
            Clock::Real => now.real,
            Clock::Monotonic => now.monotonic,
            Clock::Boot => now.boot,
        };
        let clock = (clock as u32, now_on_clock.wrapping_sub(now.boot).cast_signed());
        let measures = Vec::from_iter(sampler.events()?.into_iter().map(|it| measure(it, options, clock)));
        let leaving = measures.iter().position(|it| it.meaning() == Meaning::Leaving).map(|index| index as u32);
        let measures = measures.into_iter().map(|measure| writer.measure(measure)).collect();
        if leaving.is_some() && options.cpus.is_empty() {
            sampler.find_sleepers(&[])?;
        }
        let launcher = if let Target::Launch(pid) = options.target { Some(pid) } else { None };
        let details = [
            ("hostname", machine.hostname),
            ("os_release", context.kernel_release),
            ("arch", context.architecture),
            ("cpu", machine.cpu_description),
            ("cpus", machine.cpus.to_string()),
            ("online_cpus", machine.online_cpus.to_string()),
            ("memory_kib", machine.memory_kib.to_string()),
        ];
        for (name, value) in details.into_iter().chain(launcher.map(|_| ("launched", "true".into()))) {
            writer.encoder().detail(name, &value);
        }
        writer.write_preamble();
        let cut_because = match options.call_graph {
            CallGraph::Dwarf => "its kernel frames are too many, or it is of a 32-bit x86 program",
            CallGraph::FramePointers => {
                "it is very deep, or some code lacks frame pointers: record with --call-graph dwarf"
            }
            CallGraph::None => "",
        };
        let (has_switches, (frames, threads, told_until_ns)) = (options.off_cpu, Default::default());
        Ok(Self {
            sampler,
            writer,
            frames,
            threads,
            measures,
            leaving,
            cut_because,
            has_switches,
            launcher,
            end_ns: u64::MAX,
            told_until_ns,
        })
    }

    /// For its events, or to name other locations.
    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    /// Reads no debug information. Call it before the first [`read`](Self::read).
    pub fn leave_out_lines(&mut self) {
        self.frames.skips_lines = true;
    }

    /// Ends the sampling at this boot time, which may have passed.
    pub fn end_at(&mut self, time_ns: u64) {
        self.end_ns = self.end_ns.min(time_ns);
    }

    /// Writes the next batch. `keep` is asked about each sample, switch and loss.
    pub fn read(&mut self, mut keep: impl FnMut(&Entry, &Thread) -> bool) -> Result<(), ProbeError> {
        let now_ns = if self.end_ns != u64::MAX || self.has_switches { host::now().boot } else { 0 };
        if now_ns >= self.end_ns {
            self.sampler.stop()?;
        }
        let entries = self.sampler.read()?;
        let until_ns = entries.last().map_or(now_ns, |last| last.time_ns).min(self.end_ns);
        let mut kept = Vec::new();
        for mut entry in entries {
            match &entry.what {
                // The last loss is reported only at the stop.
                Happening::Lost(_) => entry.time_ns = entry.time_ns.min(self.end_ns),
                Happening::Executed(name) if self.launcher.take_if(|pid| *pid == entry.pid).is_some() => {
                    self.writer.encoder().detail("workload_cmd", name);
                }
                _ => {}
            }
            let Some(known) = self.threads.follow(&entry).filter(|_| entry.time_ns <= self.end_ns) else { continue };
            if let Happening::Sampled(sample) = &mut entry.what
                && sample.event == perf::ASLEEP
            {
                // One that has had an event fell asleep since the start, and that was sampled.
                let Some(leaving) = self.leaving.filter(|_| !known.has_events) else { continue };
                sample.event = leaving;
            }
            let is_exit = matches!(entry.what, Happening::Exited(_));
            if if is_exit { known.has_events } else { keep(&entry, &known.thread) } {
                known.has_events = true;
                kept.push((*known.id.get_or_insert_with(|| self.writer.encoder().thread(known.thread.clone())), entry));
            }
        }
        let samples =
            kept.iter().filter_map(|(_, it)| if let Happening::Sampled(it) = &it.what { Some(it) } else { None });
        self.frames.learn(&self.sampler, samples, &self.writer)?;
        if !kept.is_empty() || until_ns >= self.told_until_ns + HEARTBEAT_NS {
            kept.iter().for_each(|(thread, entry)| self.write(*thread, entry));
            self.tell_until(until_ns);
        }
        Ok(())
    }

    fn write(&mut self, thread: u32, entry: &Entry) {
        let event = Event { time_ns: entry.time_ns, thread, cpu: Some(entry.cpu), ..Event::default() };
        self.writer.push(&match &entry.what {
            Happening::Sampled(sample) => {
                let stack =
                    self.frames.stack(sample, if sample.truncated { self.cut_because } else { "" }, &self.writer);
                let measure = self.measures.get(sample.event as usize).copied().unwrap_or(0);
                Event { stack, measure, amount: sample.period, payload: &sample.raw, ..event }
            }
            Happening::SwitchedIn => Event { kind: EventKind::SwitchIn, ..event },
            &Happening::SwitchedOut(preempted) => {
                Event { kind: EventKind::SwitchOut, amount: preempted.into(), ..event }
            }
            &Happening::Lost(amount) => Event { kind: EventKind::Lost, thread: 0, amount, ..event },
            _ => Event { kind: EventKind::ThreadExit, ..event },
        });
    }

    fn tell_until(&mut self, time_ns: u64) {
        if self.has_switches {
            self.told_until_ns = time_ns;
            self.writer.encoder().watched_until(time_ns);
        }
    }

    /// Adds the names and lines that were too slow to wait for. Call it in `checkpoint` and in `stop`.
    pub fn checkpoint(&mut self) -> Result<(), ProbeError> {
        // The probe is drained before a snapshot, a split and the end. After any other checkpoint a later record counts.
        self.tell_until(host::now().boot.min(self.end_ns));
        self.frames.complete(&self.sampler, &self.writer)?;
        if self.writer.encoder().remembered() > MOST_REMEMBERED[usize::from(self.frames.skips_lines)] {
            self.writer.forget();
            self.frames.forget();
            self.threads.forget_ids();
        }
        Ok(())
    }
}

fn measure(event: perf::Event, options: &Options, (clock_id, clock_offset_ns): (u32, i64)) -> Measure {
    const HARDWARE: u32 = 0;
    const SOFTWARE: u32 = 1;
    let perf::Event { name, kind, config, frequency, period, user, kernel, raw: has_payloads } = event;
    let (unit, meaning) = match (kind, config) {
        _ if options.off_cpu && name == "sched:sched_switch" => (Unit::Count, Meaning::Leaving),
        // The two clocks, and cycles.
        (SOFTWARE, 0 | 1) => (Unit::Nanoseconds, Meaning::Running),
        (HARDWARE, 0) => (Unit::Count, Meaning::Running),
        _ => (Unit::Count, Meaning::Other),
    };
    let frequency = frequency.into();
    let event =
        PerfEvent { r#type: kind, config, frequency, period, user, kernel, has_payloads, clock_id, clock_offset_ns };
    Measure { meaning: meaning.into(), perf_event: Some(event), ..Measure::new(name, unit) }
}
