//! What `report`, `export` and `diff` share for call stacks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_heap::Heap;
use hiprofiler_model::{TimeRange, Trace};
use hiprofiler_profile::report::{Direction, Options};
use hiprofiler_profile::{Filter, Key, Profile};
use hiprofiler_samples::{Samples, Selection};

use crate::analysis;

pub const NO_SAMPLES: &str = "the trace has no samples: record some with `hiprofiler record -g`";

/// Which call stacks count, and what they weigh.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Call stacks")]
pub struct Stacks {
    /// What a stack weighs [default: the count of the first event, or else leaked]
    #[arg(long)]
    pub weight: Option<Weight>,
    /// The sampled event, when there are several
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// A folder with binaries or debug files, which give names and lines. May be repeated
    #[arg(long, value_name = "DIR")]
    pub symfs: Vec<PathBuf>,
    /// Charge inlined functions to those that they were inlined into
    #[arg(long)]
    no_inline: bool,
    /// Only threads with these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    comms: Vec<String>,
    /// Only these processes
    #[arg(long, value_delimiter = ',')]
    pids: Vec<i64>,
    /// Only these threads
    #[arg(long, value_delimiter = ',')]
    tids: Vec<i64>,
    /// Only stacks whose innermost function is in these binaries, by path or file name
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Only stacks whose innermost function is one of these, with ; between them
    #[arg(long, value_name = "NAMES", value_delimiter = ';')]
    symbols: Vec<String>,
    /// Only stacks that pass through one of these functions, with ; between them
    #[arg(long, value_name = "NAMES", value_delimiter = ';')]
    under: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Weight {
    /// Time on the CPU
    Cpu,
    /// Time asleep or waiting for a CPU
    OffCpu,
    /// Both
    Wall,
    /// Bytes that were not released by the end
    Leaked,
    /// Bytes that were held when the heap was largest
    Peak,
    /// All bytes that were allocated
    Allocated,
    /// The number of allocations
    Allocations,
}

impl Stacks {
    pub fn open(&self, file: &Path) -> Result<Trace> {
        for folder in &self.symfs {
            ensure!(folder.is_dir(), "--symfs {} is not a folder", folder.display());
        }
        analysis::open_with_symfs(file, &self.symfs)
    }

    /// Whether any option but `--symfs` was given.
    pub fn is_narrowed(&self) -> bool {
        *self != Self { symfs: self.symfs.clone(), ..Self::default() }
    }

    pub fn filter(&self) -> Filter {
        Filter {
            commands: self.comms.clone(),
            pids: self.pids.clone(),
            tids: self.tids.clone(),
            libraries: self.dsos.clone(),
            symbols: self.symbols.clone(),
            under: self.under.clone(),
        }
    }

    pub fn select<'a>(&self, samples: &'a Samples<'a>, range: TimeRange) -> Result<Selection<'a>> {
        let weight = match self.weight {
            None => None,
            Some(Weight::Cpu) => Some(hiprofiler_samples::Weight::Cpu),
            Some(Weight::OffCpu) => Some(hiprofiler_samples::Weight::OffCpu),
            Some(Weight::Wall) => Some(hiprofiler_samples::Weight::Wall),
            Some(_) => bail!("that weight is of allocations, and this is of samples: use folded, flamegraph or pprof"),
        };
        let mut selection = Selection::new(samples, range, weight, self.event.as_deref())?;
        selection.has_inlined = !self.no_inline;
        Ok(selection)
    }

    /// `None` when it is samples that are to be weighed.
    pub fn heap_weight(&self, trace: &Trace) -> Option<hiprofiler_heap::Weight> {
        use hiprofiler_heap::Weight::{Allocated, Allocations, Leaked, Peak};
        match self.weight {
            None => (self.event.is_none() && Heap::is_in(trace) && Samples::of(trace).is_none()).then_some(Leaked),
            Some(Weight::Cpu | Weight::OffCpu | Weight::Wall) => None,
            Some(Weight::Leaked) => Some(Leaked),
            Some(Weight::Peak) => Some(Peak),
            Some(Weight::Allocated) => Some(Allocated),
            Some(Weight::Allocations) => Some(Allocations),
        }
    }

    pub fn heap<'a>(&self, trace: &'a Trace, range: TimeRange) -> Result<Heap<'a>> {
        let mut heap = Heap::new(trace, range)?;
        heap.has_inlined = !self.no_inline;
        Ok(heap)
    }

    /// The one profile that an export or a diff is of.
    pub fn profile(&self, trace: &Trace, range: TimeRange) -> Result<Profile> {
        if let Some(weight) = self.heap_weight(trace) {
            return Ok(self.heap_profiles(trace, range, &[weight])?.remove(0));
        }
        Ok(self.select(&samples_of(trace)?, range)?.profile(&self.filter()))
    }

    /// One for each weight.
    pub fn heap_profiles(
        &self,
        trace: &Trace,
        range: TimeRange,
        weights: &[hiprofiler_heap::Weight],
    ) -> Result<Vec<Profile>> {
        let is_by_thread = !self.tids.is_empty() || self.event.is_some();
        ensure!(!is_by_thread, "a heap is summed by process, so --tids and --event are only for samples");
        let heap = self.heap(trace, range)?;
        let mut profiles: Vec<Profile> = weights.iter().map(|&weight| heap.profile(weight)).collect();
        profiles.iter_mut().for_each(|profile| self.filter().apply(profile));
        Ok(profiles)
    }

    /// Whether no option speaks of samples alone.
    pub fn suits_heap(&self) -> bool {
        self.weight.is_none() && self.event.is_none() && self.tids.is_empty()
    }

    /// Time on and off the CPU together, if the trace has both and no one weight was chosen.
    pub fn wall_too<'a>(&self, samples: &'a Samples<'a>, range: TimeRange) -> Option<(&'a str, Profile)> {
        let is_wanted = self.weight.is_none() && self.event.is_none();
        let wall = is_wanted.then(|| Selection::new(samples, range, Some(hiprofiler_samples::Weight::Wall), None));
        let mut wall = wall?.ok().filter(|wall| !wall.event().is_off_cpu)?;
        wall.has_inlined = !self.no_inline;
        Some((wall.event().name, wall.profile(&self.filter())))
    }

    /// The options that leave stacks or frames out, for a report to state.
    pub fn typed_filters(&self) -> Vec<String> {
        let numbers = |numbers: &[i64]| numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        let lists = [
            ("comms", self.comms.join(",")),
            ("pids", numbers(&self.pids)),
            ("tids", numbers(&self.tids)),
            ("dsos", self.dsos.join(",")),
            ("symbols", self.symbols.join(";")),
            ("under", self.under.join(";")),
        ];
        let given = lists.iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| format!("--{name} {list}"));
        given.chain(self.no_inline.then(|| "--no-inline".into())).collect()
    }

    /// The profiles of a report, each with its event's name: the chosen one, or else one for each event.
    pub fn profiles<'a>(&self, samples: &'a Samples<'a>, range: TimeRange) -> Result<Vec<(&'a str, Profile)>> {
        let selections = match self.weight.is_some() || self.event.is_some() {
            true => vec![self.select(samples, range)?],
            false => Selection::of_each_event(samples, range).collect(),
        };
        let profile = |mut selection: Selection<'a>| {
            selection.has_inlined = !self.no_inline;
            (selection.event().name, selection.profile(&self.filter()))
        };
        Ok(selections.into_iter().map(profile).collect())
    }
}

pub fn samples_of(trace: &Trace) -> Result<Samples<'_>> {
    Samples::of(trace).context(NO_SAMPLES)
}

/// How a report shows call stacks.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Call stacks")]
pub struct Table {
    /// Show what each function calls, as a tree. The same as --call-graph caller
    #[arg(short = 'g')]
    tree: bool,
    /// Show a tree under each row
    #[arg(long, value_name = "WAY")]
    call_graph: Option<Way>,
    /// As in simpleperf's `-g callee`
    #[arg(hide = true, requires = "tree")]
    way: Option<Way>,
    /// Also charge each function with what it calls
    #[arg(long)]
    children: bool,
    /// The columns, among comm, pid, tid, dso, symbol and line [default: all but line]
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    sort: Vec<Key>,
    /// Leave out lighter rows and branches [default: 0, or 0.5 with a tree]
    #[arg(long, value_name = "PERCENT")]
    percent_limit: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Way {
    /// From each function down to what it calls
    Caller,
    /// From each function up to what calls it
    Callee,
}

impl Table {
    pub fn options(&self, top: usize) -> Options {
        let way = self.call_graph.or(self.way).or(self.tree.then_some(Way::Caller));
        Options {
            keys: if self.sort.is_empty() { Options::default().keys } else { self.sort.clone() },
            children: self.children,
            tree: way.map(|way| if way == Way::Caller { Direction::Caller } else { Direction::Callee }),
            top,
            least_percent: self.percent_limit.unwrap_or(if way.is_some() { 0.5 } else { 0.0 }),
        }
    }
}
