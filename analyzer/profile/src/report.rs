//! Overhead by command, process, thread, library and function, with call trees.

use std::cmp::Reverse;
use std::io::{self, Write};

use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::profile::percent;
pub use crate::tree::Branch;
use crate::tree::{Order, Tree};
use crate::{Key, Label, Profile, Sample, Unit, columns};

/// Which way a call tree runs. The names are perf's and simpleperf's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From a function down to what it calls.
    Caller,
    /// From a function up to what calls it.
    Callee,
}

/// What a report shows.
#[derive(Debug, Clone)]
pub struct Options {
    /// Its columns. Samples that agree in all of them make one row.
    pub keys: Vec<Key>,
    /// Whether a function is also charged with what it calls. A tree implies this.
    pub children: bool,
    /// The tree under each row.
    pub tree: Option<Direction>,
    /// The most rows.
    pub top: usize,
    /// Lighter rows and branches are left out.
    pub least_percent: f64,
}

impl Default for Options {
    fn default() -> Self {
        let keys = vec![Key::Command, Key::Pid, Key::Tid, Key::Library, Key::Symbol];
        Self { keys, children: false, tree: None, top: usize::MAX, least_percent: 0.0 }
    }
}

/// One row.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Row<'a> {
    /// What it is about.
    #[serde(flatten)]
    pub label: Label<'a>,
    /// Of the samples whose innermost frame it is.
    pub self_weight: u64,
    /// How many those are.
    pub self_count: u64,
    /// Of the samples that have it anywhere in their stack. Recursion counts once.
    pub children_weight: u64,
    /// Empty unless asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tree: Vec<Branch<'a>>,
}

/// A profile's rows, heaviest first.
#[derive(Debug, Clone, Serialize)]
pub struct Report<'a> {
    /// As in the profile.
    pub measure: &'a str,
    /// As in the profile.
    pub unit: Unit,
    /// Of all samples.
    pub total_weight: u64,
    /// Of all samples.
    pub total_count: u64,
    /// Of the samples whose stack is truncated.
    pub truncated_weight: u64,
    /// How many rows there would be with no limit.
    pub row_count: usize,
    /// The heaviest.
    pub rows: Vec<Row<'a>>,
    #[serde(skip)]
    options: Options,
}

impl<'a> Report<'a> {
    /// Adds up a profile.
    pub fn new(profile: &'a Profile, options: &Options) -> Self {
        let options = Options { children: options.children || options.tree.is_some(), ..options.clone() };
        let samples = profile.merged();
        let total_weight = samples.iter().map(|sample| sample.weight).sum();
        let least = ((total_weight as f64 * options.least_percent / 100.0).ceil() as u64).max(1);
        let weight = |row: &Row| if options.children { row.children_weight } else { row.self_weight };

        let mut rows = sum_by_label(profile, &samples, &options.keys);
        rows.retain(|row| weight(row) > 0);
        let row_count = rows.len();
        rows.retain(|row| weight(row) >= least);
        rows.sort_by_key(|row| (Reverse((weight(row), row.self_weight)), row.label));
        rows.truncate(options.top);
        if let Some(direction) = options.tree {
            let trees = trees(profile, &samples, &rows, &options.keys, direction);
            rows.iter_mut().zip(trees).for_each(|(row, tree)| row.tree = tree.branches(Order::HeaviestFirst, least));
        }
        let truncated = samples.iter().filter(|sample| profile.is_truncated(sample.stack));
        Self {
            measure: &profile.measure,
            unit: profile.unit,
            total_weight,
            total_count: profile.samples.iter().fold(0, |count, sample| count.saturating_add(sample.count)),
            truncated_weight: truncated.map(|sample| sample.weight).sum(),
            row_count,
            rows,
            options,
        }
    }

    /// Writes the table, with its trees.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let Options { keys, children, .. } = &self.options;
        let share = |weight| format!("{:.2}%", percent(weight, self.total_weight));
        let amount = [">Time", ">Size", ">Count"][self.unit as usize];
        let mut titles = if *children { vec![">Children", ">Self", amount] } else { vec![">Overhead", amount] };
        titles.extend(keys.iter().map(|key| key.title()));
        let cells = self.rows.iter().map(|row| {
            let figures = match children {
                true => vec![share(row.children_weight), share(row.self_weight), self.unit.show(row.children_weight)],
                false => vec![share(row.self_weight), self.unit.show(row.self_weight)],
            };
            figures.into_iter().chain(keys.iter().map(|&key| row.label.cell(key))).collect()
        });
        let lines = columns::lines(&titles, cells);
        writeln!(out, "{}", lines[0])?;
        for (line, row) in lines[1..].iter().zip(&self.rows) {
            writeln!(out, "{line}")?;
            self.write_tree(&row.tree, out)?;
        }
        if self.rows.len() < self.row_count {
            writeln!(out, "  ({} of {} rows: --top and --percent-limit show more)", self.rows.len(), self.row_count)?;
        }
        Ok(())
    }

    /// A function that has all of its parent's weight goes below it with no indent, so deep stacks stay narrow.
    fn write_tree(&self, tree: &[Branch], out: &mut dyn Write) -> io::Result<()> {
        if tree.len() < 2 {
            return Ok(());
        }
        let fork = |forks: usize, weight: u64| {
            format!("{:10}{}|--{:6.2}%-- ", "", "|  ".repeat(forks - 1), percent(weight, self.total_weight))
        };
        // The weight and the number of forks of each function on the way to this one.
        let mut path: Vec<(u64, usize)> = Vec::new();
        for (index, branch) in tree.iter().enumerate() {
            path.truncate(branch.depth);
            let (parent_weight, mut forks) = path.last().copied().unwrap_or_default();
            if branch.depth == 1 || branch.weight < parent_weight {
                forks += 1;
                writeln!(out, "{}{}", fork(forks, branch.weight), for_terminal(branch.function))?;
            } else if branch.depth > 1 {
                writeln!(out, "{:10}{}{:10}{}", "", "|  ".repeat(forks), "", for_terminal(branch.function))?;
            }
            path.push((branch.weight, forks));
            let has_children = tree.get(index + 1).is_some_and(|next| next.depth > branch.depth);
            if self.options.tree == Some(Direction::Caller) && has_children && branch.own_weight > 0 {
                writeln!(out, "{}[hit in function]", fork(forks + 1, branch.own_weight))?;
            }
        }
        writeln!(out)
    }
}

pub(crate) fn sum_by_label<'a>(profile: &'a Profile, samples: &[Sample], keys: &[Key]) -> Vec<Row<'a>> {
    // With the last sample that each was charged for.
    let mut rows = FxHashMap::<Label, (Row, Option<usize>)>::default();
    for (index, sample) in samples.iter().enumerate() {
        for (depth, frame) in profile.frames_of(sample.stack).enumerate() {
            let label = Label::new(keys, profile.thread_of(sample.thread), frame);
            let (row, charged) = rows.entry(label).or_insert_with(|| (Row { label, ..Row::default() }, None));
            if charged.replace(index) != Some(index) {
                row.children_weight += sample.weight;
            }
            if depth == 0 {
                row.self_weight += sample.weight;
                row.self_count = row.self_count.saturating_add(sample.count);
            }
        }
    }
    rows.into_values().map(|(row, _)| row).collect()
}

fn trees<'a>(
    profile: &'a Profile,
    samples: &[Sample],
    rows: &[Row<'a>],
    keys: &[Key],
    way: Direction,
) -> Vec<Tree<'a>> {
    let mut trees: Vec<Tree> = rows.iter().map(|row| Tree::new(row.label.symbol.unwrap_or_default())).collect();
    let mut places: FxHashMap<_, _> = rows.iter().enumerate().map(|(index, row)| (row.label, (index, None))).collect();
    // A row that is no function, such as a thread's, has the first function as a branch.
    let skipped = usize::from(keys.contains(&Key::Symbol));
    for (index, sample) in samples.iter().enumerate() {
        let mut frames: Vec<_> = profile.frames_of(sample.stack).collect();
        if way == Direction::Caller {
            frames.reverse();
        }
        for (depth, frame) in frames.iter().enumerate() {
            if let Some((row, charged)) = places.get_mut(&Label::new(keys, profile.thread_of(sample.thread), frame))
                && charged.replace(index) != Some(index)
            {
                trees[*row].add(frames[depth + skipped..].iter().map(|frame| &*frame.function), sample.weight);
            }
        }
    }
    trees
}
