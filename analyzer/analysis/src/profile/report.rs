//! Overhead by command, process, thread, library and function, with call trees.

use std::cmp::Reverse;
use std::io::{self, Write};

use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::keys::Labels;
use super::tree::{Branch, Functions, Order, Paths};
use super::{Key, Label, Profile, Sum, Unit, columns, percent};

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
        let keys = vec![Key::Command, Key::Pid, Key::Tid, Key::State, Key::Library, Key::Symbol];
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
    #[serde(skip)]
    number: (u32, u32),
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
    pub fn new(profile: &Profile<'a>, options: &Options) -> Self {
        let mut options = Options { children: options.children || options.tree.is_some(), ..options.clone() };
        options.keys.retain(|&key| key != Key::State || profile.frames().any(|frame| !frame.state.is_empty()));
        let total_weight = profile.total();
        let least = ((total_weight as f64 * options.least_percent / 100.0).ceil() as u64).max(1);
        let weight = |row: &Row| if options.children { row.children_weight } else { row.self_weight };

        let mut rows = sum_by_label(profile, &options.keys);
        rows.retain(|row| weight(row) > 0);
        let row_count = rows.len();
        rows.retain(|row| weight(row) >= least);
        rows.sort_by_key(|row| (Reverse((weight(row), row.self_weight)), row.label));
        rows.truncate(options.top);
        if let Some(direction) = options.tree {
            add_trees(profile, &options.keys, &mut rows, direction, least);
        }
        let truncated = profile.sums().filter(|sum| profile.is_truncated(sum.stack));
        Self {
            measure: profile.measure,
            unit: profile.unit,
            total_weight,
            total_count: profile.count(),
            truncated_weight: truncated.map(|sum| sum.weight).sum(),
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
            let name =
                format!("{}{}", for_terminal(branch.function), if branch.is_folded { " [recursive]" } else { "" });
            let (parent_weight, mut forks) = path.last().copied().unwrap_or_default();
            if branch.depth == 1 || branch.weight < parent_weight {
                forks += 1;
                writeln!(out, "{}{name}", fork(forks, branch.weight))?;
            } else if branch.depth > 1 {
                writeln!(out, "{:10}{}{:10}{name}", "", "|  ".repeat(forks), "")?;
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

pub(super) fn sum_by_label<'a>(profile: &Profile<'a>, keys: &[Key]) -> Vec<Row<'a>> {
    // With the last sum that each was charged for.
    let (mut rows, labels) = (FxHashMap::<_, (Row, Option<usize>)>::default(), Labels::new(profile, keys));
    for (index, sum) in profile.sums().enumerate() {
        for (depth, &frame) in profile.frame_ids(sum.stack).iter().enumerate() {
            let (row, charged) = rows.entry(labels.number(sum.thread, frame)).or_insert_with_key(|&number| {
                let label = Label::new(keys, profile.thread_of(sum.thread), profile.frame_of(frame));
                (Row { label, number, ..Row::default() }, None)
            });
            if charged.replace(index) != Some(index) {
                row.children_weight += sum.weight;
            }
            if depth == 0 {
                row.self_weight += sum.weight;
                row.self_count = row.self_count.saturating_add(sum.count);
            }
        }
    }
    rows.into_values().map(|(row, _)| row).collect()
}

/// One row at a time, so that memory holds only the paths of one.
fn add_trees<'a>(profile: &Profile<'a>, keys: &[Key], rows: &mut [Row<'a>], way: Direction, least: u64) {
    let (labels, mut functions) = (Labels::new(profile, keys), Functions::folding(profile));
    let sums: Vec<Sum> = profile.sums().collect();
    let mut sums_by_row: FxHashMap<_, Vec<u32>> = rows.iter().map(|row| (row.number, Vec::new())).collect();
    for (index, sum) in (0..).zip(&sums) {
        for &frame in profile.frame_ids(sum.stack) {
            let own = sums_by_row.get_mut(&labels.number(sum.thread, frame));
            own.into_iter().filter(|own| own.last() != Some(&index)).for_each(|own| own.push(index));
        }
    }
    for row in rows {
        let mut paths = Paths::default();
        for sum in sums_by_row[&row.number].iter().map(|&index| sums[index as usize]) {
            let mut frames = profile.frame_ids(sum.stack).to_vec();
            if way == Direction::Caller {
                frames.reverse();
            }
            let from_row = frames.into_iter().skip_while(|&frame| labels.number(sum.thread, frame) != row.number);
            let mut path = from_row.map(|frame| functions.number(frame)).collect();
            functions.fold(&mut path);
            // A row that is no function, such as a thread's, has the first function as a branch.
            paths.push(path.into_iter().skip(row.label.symbol.iter().len()), sum.weight);
        }
        let root = functions.names.number(row.label.symbol.unwrap_or_default());
        row.tree = paths.branches(&functions, root, Order::HeaviestFirst, least);
    }
}
