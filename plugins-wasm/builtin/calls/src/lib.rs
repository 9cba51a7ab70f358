//! calls-plugin: pairs the starts and ends of functions, system calls and disk requests. It counts all, and keeps the
//! slow ones whole.

mod disks;
mod files;
mod functions;
mod log;
mod syscalls;
mod tally;

use hiprofiler_sdk::perf::{CallGraph, Entry, Happening, Options, Probe, Probes, Sampler, Target};
use hiprofiler_sdk::{ErrorKind, Plugin, Result, Wake, export_plugin, warn};

use disks::Disks;
use functions::Functions;
use log::Log;
use messages::calls::Config;
use syscalls::Syscalls;

hiprofiler_sdk::include_messages!();

/// For the stacks of slow calls that never leave the CPU.
const FREQUENCY: u32 = 500;
/// Each switch takes this much of the kernel's buffer, whatever is filled in.
const STACK_BYTES: u32 = 24 << 10;

struct Calls {
    sampler: Sampler,
    probes: Probes,
    log: Log,
    functions: Functions,
    syscalls: Option<Syscalls>,
    disks: Option<Disks>,
}

impl Plugin for Calls {
    type Config = Config;
    type Report = ();

    fn start(config: Config) -> Result<Self> {
        let own = |spec: &String| Probe {
            arguments: true,
            text_argument: config.probe_string,
            stack: config.probe_stacks,
            ..Probe::new(spec)
        };
        let mut asked = Vec::from_iter(config.probes.iter().map(own));
        let mut add = |is_wanted: bool, probes: [Probe; 2]| {
            is_wanted.then(|| asked.extend(probes))?;
            Some(asked.len() as u32 - 2)
        };
        let (first_of_syscalls, first_of_disks) =
            (add(config.syscalls, syscalls::probes()), add(config.io, disks::probes()));
        if asked.is_empty() {
            return Err("the config asks for nothing: set probes, syscalls or io".into());
        }
        asked.iter_mut().for_each(|probe| probe.budget = config.probe_budget);
        let mut options = Options {
            events: Vec::from_iter(config.syscalls.then(|| "cpu-clock".into())),
            frequency: FREQUENCY,
            off_cpu: config.syscalls,
            target: match Target::of_capture()? {
                Target::All if !config.pids.is_empty() => Target::Processes(config.pids),
                Target::All if !config.app.is_empty() => Target::Named(config.app),
                target => target,
            },
            call_graph: if config.syscalls || config.io || config.probe_stacks {
                CallGraph::Dwarf
            } else {
                CallGraph::None
            },
            stack_bytes: if config.syscalls { STACK_BYTES } else { 0 },
            lazy_stacks: true,
            runtimes: true,
            exclude_profiler: true,
            probes: asked,
            ..Options::default()
        };
        let sampler = match Sampler::open(&options) {
            // Functions can be timed without their arguments.
            Err(error) if error.kind == ErrorKind::Denied && !config.syscalls && !config.io => {
                options.probes.iter_mut().for_each(|probe| (probe.arguments, probe.text_argument) = (false, None));
                Sampler::open(&options).inspect(|_| warn!("calls have only their times: {}", error.message))?
            }
            opened => opened?,
        };
        let probes = sampler.get_probes()?;
        Ok(Self {
            log: Log::new(config.slower_than_ns),
            functions: Functions::new(&probes, config.probe_string, config.probe_stacks),
            syscalls: first_of_syscalls.map(Syscalls::new),
            disks: first_of_disks.map(|first| Disks::new(&probes, first)).transpose()?,
            sampler,
            probes,
        })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<()>> {
        let entries = self.sampler.read()?;
        entries.iter().for_each(|entry| self.follow(entry));
        if let Some(syscalls) = &mut self.syscalls {
            syscalls.settle(&self.sampler, entries.last().map(|last| last.time_ns), &mut self.log)?;
        }
        self.log.write(&self.sampler)?;
        Ok(None)
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.syscalls.iter_mut().for_each(|syscalls| syscalls.give_up_waiting(&mut self.log));
        Ok(self.log.checkpoint(&self.sampler)?)
    }

    fn stop(mut self) -> Result<()> {
        self.functions.forget("they had not returned when the recording ended", &mut self.log);
        if let Some(syscalls) = &mut self.syscalls {
            syscalls.keep_unfinished(&mut self.log);
            syscalls.settle(&self.sampler, None, &mut self.log)?;
        }
        self.checkpoint()
    }
}

impl Calls {
    fn follow(&mut self, entry: &Entry) {
        const LOST: &str = "hits were lost while they were under way";
        let log = &mut self.log;
        log.threads.follow(entry);
        let hit = if let Happening::Sampled(sample) = &entry.what { self.probes.hit(sample) } else { None };
        let is_taken = self.syscalls.as_mut().is_some_and(|it| it.follow(entry, hit, log))
            || self.disks.as_mut().zip(hit).is_some_and(|(it, hit)| it.follow(entry, hit, log));
        match (&entry.what, hit) {
            (_, Some(hit)) if !is_taken => self.functions.follow(entry, hit, &self.probes, log),
            (Happening::Exited(_), _) => self.functions.end_thread(entry.tid, log),
            (Happening::Executed(_), _) => self.functions.end_program(entry.pid, log),
            (Happening::Lost(_), _) => {
                self.functions.forget(LOST, log);
                self.syscalls.iter_mut().for_each(|it| it.forget(LOST));
                self.disks.iter_mut().for_each(|it| it.forget(LOST));
            }
            _ => {}
        }
    }
}

fn count_loss(cause: &str, count: usize) {
    if count > 0 {
        hiprofiler_sdk::host::count_loss(cause, "calls", count as u64);
    }
}

export_plugin!(Calls);
