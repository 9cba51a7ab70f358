//! Each process's hottest functions. An example of the perf probe: it reads every sample, and writes one small report
//! for each sample interval.

use std::collections::BTreeMap;

use hiprofiler_sdk::perf::{Counters, Entry, Happening, Location, Options, Sampler, Target};
use hiprofiler_sdk::{Output, Plugin, Result, Wake, export_plugin};

use messages::hot_functions::{Config, Function, Process, Report};

hiprofiler_sdk::include_messages!();

/// Each takes one of the plugin's handles.
const MOST_COUNTED_PROCESSES: usize = 16;

struct HotFunctions {
    sampler: Sampler,
    top: usize,
    names: BTreeMap<u32, String>,
    counters: BTreeMap<u32, Counters>,
    /// By process.
    hits: BTreeMap<u32, BTreeMap<Location, u64>>,
}

impl Plugin for HotFunctions {
    type Config = Config;
    type Report = Report;

    fn start(Config { pids, top }: Config) -> Result<Self> {
        let target = if pids.is_empty() { Target::All } else { Target::Processes(pids) };
        let options = Options { events: vec!["cpu-clock:u".into()], target, frequency: 1000, ..Options::default() };
        let (top, (names, counters, hits)) = (if top == 0 { 5 } else { top as usize }, Default::default());
        Ok(Self { sampler: Sampler::open(&options)?, top, names, counters, hits })
    }

    fn report(&mut self, why: Wake) -> Result<Option<Report>> {
        self.sampler.read()?.into_iter().for_each(|entry| self.follow(entry));
        if why == Wake::Interval { self.take_report() } else { Ok(None) }
    }

    fn checkpoint(&mut self) -> Result<()> {
        if let Some(report) = self.take_report()? {
            Output::main().write(&report);
        }
        Ok(())
    }
}

impl HotFunctions {
    fn follow(&mut self, Entry { pid, tid, what, .. }: Entry) {
        match what {
            Happening::Named(name) | Happening::Executed(name) if pid == tid => _ = self.names.insert(pid, name),
            Happening::Forked(parent) if pid == tid => {
                self.names.insert(pid, self.names.get(&parent.pid).cloned().unwrap_or_default());
            }
            Happening::Exited(_) if pid == tid && !self.hits.contains_key(&pid) => _ = self.names.remove(&pid),
            Happening::Sampled(sample) => {
                if !self.hits.contains_key(&pid) {
                    self.start_counting(pid);
                }
                if let Some(frame) = sample.frames.first() {
                    *self.hits.entry(pid).or_default().entry(frame.location).or_default() += 1;
                }
            }
            _ => {}
        }
    }

    fn start_counting(&mut self, pid: u32) {
        if !self.counters.contains_key(&pid) && self.counters.len() < MOST_COUNTED_PROCESSES {
            // Fails when the process has already exited.
            let counters = Counters::open(&["task-clock".into(), "page-faults".into()], &Target::Processes(vec![pid]));
            self.counters.extend(counters.map(|counters| (pid, counters)));
        }
    }

    fn take_report(&mut self) -> Result<Option<Report>> {
        // A process that has gone quiet gives up its counters when another may need them.
        if self.counters.len() == MOST_COUNTED_PROCESSES {
            self.counters.retain(|pid, _| self.hits.contains_key(pid));
        }
        let mut processes = Vec::new();
        for (pid, hits) in std::mem::take(&mut self.hits) {
            let symbols = self.sampler.symbols(&Vec::from_iter(hits.keys().copied()))?;
            let names = symbols.into_iter().map(|symbol| symbol.map_or("[unknown]".into(), |symbol| symbol.name));
            let counts = self.counters.get(&pid).map(Counters::read).transpose()?.unwrap_or_default();
            let [cpu_ns, page_faults] = [0, 1].map(|index| counts.get(index).and_then(|count| count.value));
            processes.push(Process {
                pid,
                name: self.names.get(&pid).cloned().unwrap_or_default(),
                samples: hits.values().sum(),
                functions: hottest(names.zip(hits.into_values()), self.top),
                cpu_ns,
                page_faults,
            });
        }
        Ok((!processes.is_empty()).then_some(Report { processes }))
    }
}

fn hottest(hits: impl Iterator<Item = (String, u64)>, top: usize) -> Vec<Function> {
    let mut by_name = BTreeMap::<String, u64>::new();
    hits.for_each(|(name, samples)| *by_name.entry(name).or_default() += samples);
    let mut functions: Vec<_> = by_name.into_iter().map(|(name, samples)| Function { name, samples }).collect();
    functions.sort_by_key(|function| std::cmp::Reverse(function.samples));
    functions.truncate(top);
    functions
}

export_plugin!(HotFunctions);

#[test]
fn the_addresses_of_one_function_add_up() {
    let hits = [("a", 2), ("b", 3), ("a", 2), ("c", 1)].map(|(name, samples)| (name.to_owned(), samples));
    let functions: Vec<_> = hottest(hits.into_iter(), 2).into_iter().map(|it| (it.name, it.samples)).collect();
    assert_eq!(functions, [("a".into(), 4), ("b".into(), 3)]);
}
