//! threads-plugin: one stack of each thread. One that runs is sampled, and one that sleeps is read where it is.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_sdk::perf::{ASLEEP, CallGraph, Happening, Location, NAMES_PER_CALL, Options, Sample, Sampler, Target};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin, files, host};

use messages::threads::{Config, Frame, Thread, Threads};

hiprofiler_sdk::include_messages!();

/// How long the last threads are waited for, since the latest gave its stack.
const PATIENCE_NS: u64 = 500_000_000;
const THREADS_PER_LOOK: usize = 256;
const THREADS_PER_RECORD: usize = 64;

#[derive(Default)]
struct Seen {
    thread: Thread,
    sample: Option<Sample>,
    looks: u32,
}

struct Stacks {
    /// Until the threads have been written.
    sampler: Option<Sampler>,
    only_tids: Vec<u32>,
    /// By tid.
    threads: BTreeMap<u32, Seen>,
    progress_ns: u64,
}

impl Plugin for Stacks {
    type Config = Config;
    type Report = ();

    fn start(config: Config) -> Result<Self> {
        let target = if config.pids.is_empty() { Target::of_capture()? } else { Target::Processes(config.pids) };
        let only_tids = if let Target::Threads(tids) = &target { tids.clone() } else { Vec::new() };
        let (events, call_graph) = (vec!["cpu-clock".into()], CallGraph::Dwarf);
        let options = Options {
            events,
            target,
            frequency: 1000,
            call_graph,
            inherit: false,
            exclude_profiler: true,
            runtimes: true,
            ..Options::default()
        };
        Ok(Self {
            sampler: Some(Sampler::open(&options)?),
            only_tids,
            threads: BTreeMap::new(),
            progress_ns: host::now().boot,
        })
    }

    fn report(&mut self, why: Wake) -> Result<Option<()>> {
        let Some(sampler) = &self.sampler else { return Ok(None) };
        let (now_ns, has_looked) = (host::now().boot, self.threads.values().any(|seen| seen.looks > 0));
        for entry in sampler
            .read()?
            .into_iter()
            .filter(|it| it.pid != 0 && (self.only_tids.is_empty() || self.only_tids.contains(&it.tid)))
        {
            match (entry.what, self.threads.get_mut(&entry.tid)) {
                (Happening::Named(name), None) if !has_looked => {
                    let thread = Thread { pid: entry.pid, tid: entry.tid, name, count: 1, ..Thread::default() };
                    self.threads.insert(entry.tid, Seen { thread, ..Seen::default() });
                }
                (Happening::Sampled(sample), Some(seen @ Seen { sample: None, .. })) => {
                    (seen.sample, self.progress_ns) = (Some(sample), now_ns)
                }
                (Happening::Exited(_), Some(Seen { sample: None, .. })) => _ = self.threads.remove(&entry.tid),
                _ => {}
            }
        }
        if why == Wake::Probe {
            return Ok(None);
        }
        let mut missing = Vec::from_iter(self.threads.values_mut().filter(|seen| seen.sample.is_none()));
        missing.sort_by_key(|seen| seen.looks);
        missing.truncate(THREADS_PER_LOOK);
        if missing.first().is_none_or(|seen| seen.looks > 1 && now_ns > self.progress_ns + PATIENCE_NS) {
            return self.write().map(|()| None);
        }
        missing.iter_mut().for_each(|seen| seen.look());
        sampler.find_sleepers(&Vec::from_iter(missing.iter().map(|seen| seen.thread.tid)))?;
        Ok(None)
    }

    fn stop(mut self) -> Result<()> {
        self.write()
    }
}

impl Seen {
    fn look(&mut self) {
        let Thread { pid, tid, state, waits_in, .. } = &mut self.thread;
        let [stat, function] = ["stat", "wchan"]
            .map(|name| files::read_text(&format!("/proc/{pid}/task/{tid}/{name}")).unwrap_or_default());
        *state = match stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()) {
            Some('R') => "waiting for a CPU",
            Some('D') => "uninterruptible",
            Some('T' | 't') => "stopped",
            None | Some('Z' | 'X') => "",
            _ => "sleeping",
        }
        .into();
        (*waits_in, self.looks) = (function.trim_start_matches('0').into(), self.looks + 1);
    }
}

impl Stacks {
    fn write(&mut self) -> Result<()> {
        let Some(sampler) = self.sampler.take() else { return Ok(()) };
        sampler.stop()?;
        let samples = self.threads.values().flat_map(|seen| &seen.sample);
        let locations =
            Vec::from_iter(BTreeSet::from_iter(samples.flat_map(|it| &it.frames).map(|frame| frame.location)));
        let mut named = BTreeMap::<Location, Vec<Frame>>::new();
        for part in locations.chunk_by(|one, next| one.file == next.file).flat_map(|it| it.chunks(NAMES_PER_CALL)) {
            let binary = sampler.get_file(part[0].file)?.path;
            for (location, name) in part.iter().zip(sampler.names(part, true)?) {
                let frame = |function, file, line| Frame { function, file, line, binary: binary.clone() };
                let mut frames = Vec::from_iter(name.lines.into_iter().map(|it| frame(it.function, it.file, it.line)));
                let function = name.symbol.map_or_else(|| format!("{:#x}", location.offset), |symbol| symbol.name);
                frames.extend(frames.is_empty().then(|| frame(function, String::new(), 0)));
                named.insert(*location, frames);
            }
        }
        let complete = |Seen { mut thread, sample, .. }| {
            let Some(sample): Option<Sample> = sample else { return Some(thread).filter(|it| !it.state.is_empty()) };
            if sample.event != ASLEEP {
                (thread.state, thread.waits_in) = ("running".into(), String::new());
            } else if thread.state == "waiting for a CPU" {
                thread.state = "sleeping".into();
            }
            let frames = sample.frames.iter().filter(|frame| frame.location.file != Location::REASON_FILE);
            let frames = frames.flat_map(|frame| named[&frame.location].iter().cloned()).collect();
            Some(Thread { frames, is_truncated: sample.truncated, ..thread })
        };
        let (threads, output) =
            (Vec::from_iter(std::mem::take(&mut self.threads).into_values().filter_map(complete)), Output::main());
        threads
            .chunks(THREADS_PER_RECORD)
            .for_each(|part| output.write(&Threads { threads: part.into(), is_last: false }));
        output.write(&Threads { threads: Vec::new(), is_last: true });
        Ok(())
    }
}

export_plugin!(Stacks);
