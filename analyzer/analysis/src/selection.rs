//! Which of a trace's stacks count.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use hiprofiler_import::TimeRange;
use hiprofiler_text::{matches, none_called};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::file_name;
use crate::stacks::has_allocations;
use crate::{Frame, Sample, Stacks, Weight};

/// What to keep. An empty list keeps all, and in a name `*` stands for any run of characters.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    /// Thread names.
    pub commands: Vec<String>,
    /// Processes.
    pub pids: Vec<i64>,
    /// The processes of a cgroup or the like, which need not all have stacks.
    pub members: BTreeSet<i64>,
    /// Threads.
    pub tids: Vec<i64>,
    /// Paths or file names, of the innermost frame's binary.
    pub libraries: Vec<String>,
    /// Names of the innermost function, with or without its parameters.
    pub symbols: Vec<String>,
    /// Names of a function anywhere in the stack.
    pub under: Vec<String>,
}

fn any<T>(wanted: &[T], test: impl Fn(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(test)
}

/// Whether a filter's `name` stands for `text`.
pub fn is_named(text: &str, name: &str) -> bool {
    name == text || (name.contains('*') && matches(name, text))
}

fn is_function(function: &str, name: &str) -> bool {
    // The stars of C++ stand for themselves.
    let is_glob = name.contains('*') && !name.contains(['(', '<']) && !name.contains("operator*");
    function.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        || (is_glob && [function, function.split('(').next().unwrap_or(function)].iter().any(|it| matches(name, it)))
}

fn is_library(path: &str, name: &str) -> bool {
    is_named(path, name) || is_named(file_name(path), name)
}

impl Filter {
    /// Fails, with the nearest names, for an entry that is in none of these traces.
    pub fn check_names(&self, traces: &[&Stacks<'_>]) -> Result<()> {
        let mut threads = FxHashSet::default();
        for stacks in
            traces.iter().filter(|_| !(self.commands.is_empty() && self.pids.is_empty() && self.tids.is_empty()))
        {
            threads.extend(stacks.samples_within(stacks.trace.span()).map(|it| (it.pid, it.tid, it.thread)));
            if has_allocations(stacks.trace) {
                threads.extend(stacks.trace.threads().iter().map(|it| (it.pid, it.tid, it.name)));
                threads.extend(stacks.trace.processes().iter().map(|it| (it.pid, it.pid, it.name)));
            }
        }
        let mut threads = Vec::from_iter(threads);
        threads.sort_unstable();
        let check = |what, wanted: &[String], names: &[&str], is: fn(&str, &str) -> bool| match wanted
            .iter()
            .find(|wanted| !names.iter().any(|name| is(name, wanted)))
        {
            Some(absent) => bail!(none_called(what, absent, names)),
            None => Ok(()),
        };
        let texts = |numbers: &mut dyn Iterator<Item = i64>| Vec::from_iter(numbers.map(|it| it.to_string()));
        for (what, wanted, present) in [
            ("process", &self.pids, texts(&mut threads.iter().map(|it| it.0))),
            ("thread", &self.tids, texts(&mut threads.iter().map(|it| it.1))),
        ] {
            let present = Vec::from_iter(present.iter().map(String::as_str));
            check(what, &texts(&mut wanted.iter().copied()), &present, |one, other| one == other)?;
        }
        check("thread", &self.commands, &Vec::from_iter(threads.iter().map(|it| it.2)), is_named)?;
        let paths = traces.iter().flat_map(|stacks| &stacks.binaries).map(|binary| binary.path);
        check("binary", &self.libraries, &Vec::from_iter(paths), is_library)?;
        let functions = traces.iter().flat_map(|stacks| &stacks.frames).map(|frame| frame.function);
        check("function", &[&self.symbols[..], &self.under].concat(), &Vec::from_iter(functions), is_function)
    }
}

/// A part of a trace's stacks, under any weight.
#[derive(Debug)]
pub struct Selection<'a> {
    /// All of them.
    pub stacks: &'a Stacks<'a>,
    /// The chosen time.
    pub range: TimeRange,
    /// The chosen threads and stacks.
    pub filter: Filter,
    /// Whether inlined functions are frames.
    pub has_inlined: bool,
    /// Whether a wait's stack begins at the program's own frame, and every frame has its thread's state.
    pub shows_waits: bool,
    verdicts: RefCell<FxHashMap<Option<i64>, bool>>,
    has_matched: Cell<bool>,
}

impl<'a> Selection<'a> {
    /// All in a range of time.
    pub fn new(stacks: &'a Stacks<'a>, range: TimeRange) -> Self {
        Self::narrowed(stacks, range, Filter::default(), true)
    }

    /// Only what passes a filter.
    pub fn narrowed(stacks: &'a Stacks<'a>, range: TimeRange, filter: Filter, has_inlined: bool) -> Self {
        let (verdicts, has_matched) = Default::default();
        Self { stacks, range, filter, has_inlined, shows_waits: false, verdicts, has_matched }
    }

    /// Fails if a filter was given, and nothing that has been read since has passed it.
    pub fn check_matched(&self) -> Result<()> {
        ensure!(
            self.has_matched.get() || self.filter == Filter::default(),
            "no stack passes all of these filters in that time. --symbols and --dsos look at the innermost frame, \
             and --under at all"
        );
        Ok(())
    }

    /// The frames of a stack that count, innermost first.
    pub fn frames_of(&self, stack: i64) -> impl DoubleEndedIterator<Item = &'a Frame<'a>> {
        self.stacks.frames_of(stack).filter(|frame| self.has_inlined || !frame.is_inlined)
    }

    pub(crate) fn keeps(&self, pid: i64, tid: i64, name: &str, stack: Option<i64>) -> bool {
        let Filter { commands, pids, members, tids, libraries, symbols, under } = &self.filter;
        let judge_stack = || {
            let frames = || stack.into_iter().flat_map(|stack| self.frames_of(stack));
            any(libraries, |name| frames().next().is_some_and(|leaf| is_library(leaf.path, name)))
                && any(symbols, |name| frames().next().is_some_and(|leaf| is_function(leaf.function, name)))
                && any(under, |name| frames().any(|frame| is_function(frame.function, name)))
        };
        let is_kept = any(commands, |it| is_named(name, it))
            && (members.is_empty() || members.contains(&pid))
            && any(pids, |&it| it == pid)
            && any(tids, |&it| it == tid)
            && ([libraries, symbols, under].iter().all(|names| names.is_empty())
                || *self.verdicts.borrow_mut().entry(stack).or_insert_with(judge_stack));
        self.has_matched.set(self.has_matched.get() || is_kept);
        is_kept
    }

    /// In time order, each with the weight that was asked for. A heap has none.
    pub fn samples(&self, weight: Weight) -> impl Iterator<Item = Sample<'a>> {
        let (counted, is_wall) = match weight {
            Weight::Wall { running, waiting } => ([running, waiting].map(Some), true),
            _ => ([weight.measure(); 2], false),
        };
        let samples = self.stacks.samples_within(self.range).filter(move |it| counted.contains(&Some(it.measure)));
        samples.filter(|it| self.keeps(it.pid, it.tid, it.thread, Some(it.stack))).filter_map(move |sample| {
            let is_timed = is_wall || self.stacks.measures[sample.measure].is_off_cpu();
            Some(Sample { weight: if is_timed { sample.dur?.cast_unsigned() } else { sample.weight }, ..sample })
        })
    }
}
