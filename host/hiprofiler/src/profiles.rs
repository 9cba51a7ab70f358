//! What `report`, `export` and `diff` share for call stacks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_analysis::profile::Key;
use hiprofiler_analysis::profile::report::{Direction, Options};
use hiprofiler_analysis::{Filter, Selection, Stacks, Weight, is_named};
use hiprofiler_import::{TimeRange, Trace};

use hiprofiler_client::traces;

use crate::owners::Owners;

/// Which call stacks count, and what they weigh.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Call stacks")]
pub struct Choice {
    /// What a stack weighs: cpu, off-cpu or wall (time); growing, leaked, peak or allocated (bytes); allocations; or the name of
    /// a plugin's own measure [default: the first event, or else leaked]
    #[arg(long, value_name = "WEIGHT")]
    weight: Option<String>,
    /// The sampled event, when there are several. In this and in the names below, * stands for any run of characters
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
    #[command(flatten)]
    owners: Owners,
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

impl Choice {
    pub fn open(&self, file: &Path, range: &traces::Range) -> Result<Trace> {
        traces::open_part(file, &self.symfs, range)
    }

    /// Whether any option but `--symfs` was given.
    pub fn is_narrowed(&self) -> bool {
        *self != Self { symfs: self.symfs.clone(), ..Self::default() }
    }

    /// The same, besides those that choose threads.
    pub fn goes_beyond_threads(&self) -> bool {
        let (symfs, comms, pids, tids) = (self.symfs.clone(), self.comms.clone(), self.pids.clone(), self.tids.clone());
        *self != Self { symfs, comms, pids, tids, owners: self.owners.clone(), ..Self::default() }
    }

    pub fn filter(&self, trace: &Trace) -> Result<Filter> {
        Ok(Filter {
            members: self.owners.pids(trace)?,
            commands: self.comms.clone(),
            pids: self.pids.clone(),
            tids: self.tids.clone(),
            libraries: self.dsos.clone(),
            symbols: self.symbols.clone(),
            under: self.under.clone(),
        })
    }

    /// Whether `--weight` or `--event` was given.
    pub fn names_weight(&self) -> bool {
        self.weight.is_some() || self.event.is_some()
    }

    /// The one that was named, or else the trace's first.
    pub fn weight(&self, stacks: &Stacks<'_>) -> Result<Weight> {
        stacks.weight(self.weight.as_deref(), self.event.as_deref())
    }

    /// The same, or all that a glob in `--event` stands for.
    pub fn weights(&self, stacks: &Stacks<'_>) -> Result<Vec<Weight>> {
        let (first, glob) =
            (self.weight(stacks)?, self.event.as_ref().filter(|it| it.contains('*') && self.weight.is_none()));
        let others =
            (0..stacks.measures.len()).filter(|&at| glob.is_some_and(|it| is_named(stacks.measures[at].name, it)));
        Ok(std::iter::once(first).chain(others.map(Weight::Of).filter(|&other| other != first)).collect())
    }

    /// Fails for a filter that names what none of `known` has.
    pub fn select<'a>(&self, stacks: &'a Stacks<'a>, range: TimeRange, known: &[&Stacks<'_>]) -> Result<Selection<'a>> {
        let filter = self.filter(stacks.trace)?;
        filter.check_names(known)?;
        Ok(Selection::narrowed(stacks, range, filter, !self.no_inline))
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
        let given = lists
            .into_iter()
            .chain(self.owners.typed())
            .filter(|(_, list)| !list.is_empty())
            .map(|(name, list)| format!("--{name} {list}"));
        given.chain(self.no_inline.then(|| "--no-inline".into())).collect()
    }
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
    /// The columns, among comm, pid, tid, dso, symbol, line and state [default: all but line, with the processes of one
    /// program merged]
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
    /// A tree shows how a wait went on in the kernel.
    pub fn is_flat(&self) -> bool {
        !self.tree && self.call_graph.is_none() && !self.children
    }

    pub fn merges_programs(&self) -> bool {
        self.sort.is_empty()
    }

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
