//! What changed between two profiles.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::report::sum_by_label;
use super::{Key, Label, Profile, Sum, Unit, columns, file_name, percent};

/// How weights are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// As percentages of each profile's total. When one function grows, the share of every other falls.
    Normalised,
    /// As they are.
    Absolute,
    /// As they are, once the second profile is scaled to the first one's amount of work.
    Matched,
}

/// One row. Pairs are before and after.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Change<'a> {
    /// What it is about. A library is known by its file's name, since two builds seldom share a folder.
    #[serde(flatten)]
    pub label: Label<'a>,
    /// As in a report.
    pub self_weight: [u64; 2],
    /// As in a report.
    pub children_weight: [u64; 2],
    /// In percentage points, or in the profile's unit.
    pub self_change: f64,
    /// The same.
    pub children_change: f64,
}

/// The largest growth that chance does not explain.
#[derive(Debug, Clone, Serialize)]
pub struct Regression {
    /// A row's cells, or `the total`.
    pub name: String,
    /// Of the earlier total.
    pub percent: f64,
}

/// The rows of two profiles with one unit, biggest change first.
#[derive(Debug, Clone, Serialize)]
pub struct Diff<'a> {
    /// As in the first profile.
    pub measure: &'a str,
    /// As in the first profile.
    pub unit: Unit,
    /// As asked for.
    pub scale: Scale,
    /// Before and after.
    pub total_weight: [u64; 2],
    /// What the later weights were divided by. 1 unless the scale is `Matched`.
    pub work_ratio: f64,
    /// The biggest.
    pub changes: Vec<Change<'a>>,
    /// Of the total or of any row, shown or not.
    pub regression: Option<Regression>,
    #[serde(skip)]
    keys: Vec<Key>,
}

impl<'a> Diff<'a> {
    /// Compares two profiles by `keys`, and keeps the `top` changes.
    pub fn new(profiles: [&Profile<'a>; 2], keys: &[Key], scale: Scale, top: usize) -> Self {
        let mut changes = BTreeMap::<Label, Change>::new();
        for (side, profile) in profiles.into_iter().enumerate() {
            for row in sum_by_label(profile, keys) {
                let label = Label { library: row.label.library.map(file_name), ..row.label };
                let change = changes.entry(label).or_insert_with(|| Change { label, ..Change::default() });
                change.self_weight[side] += row.self_weight;
                change.children_weight[side] = change.children_weight[side].saturating_add(row.children_weight);
            }
        }
        let total_weight = profiles.map(Profile::total);
        let work_ratio = if scale == Scale::Matched { work_ratio(profiles) } else { 1.0 };
        let difference = |[before, after]: [u64; 2]| match scale {
            Scale::Normalised => percent(after, total_weight[1]) - percent(before, total_weight[0]),
            Scale::Absolute | Scale::Matched => (after as f64 / work_ratio).round() - before as f64,
        };
        let mut changes: Vec<Change> = changes.into_values().collect();
        for change in &mut changes {
            change.self_change = difference(change.self_weight);
            change.children_change = difference(change.children_weight);
        }
        // Callers change as much as the function that is the cause, so among equals its own change puts it first.
        let size =
            |change: &Change| [change.self_change.abs().max(change.children_change.abs()), change.self_change.abs()];
        changes.retain(|change| size(change)[0] > 0.0);
        changes.sort_by_key(|change| std::cmp::Reverse(size(change).map(f64::to_bits)));
        let whole = match scale {
            Scale::Normalised => total_weight.map(|weight| weight as f64),
            Scale::Absolute | Scale::Matched => [total_weight[0] as f64, total_weight[0] as f64 * work_ratio],
        };
        let growth = |weights| sure_growth(weights, profiles.map(|it| it.period), whole);
        let name = |it: &Change| Vec::from_iter(keys.iter().map(|&key| it.label.cell(key))).join(" ");
        let of_rows =
            changes.iter().filter_map(|it| Some((growth(it.children_weight)?, growth(it.self_weight), Some(it))));
        let grown = Vec::from_iter(of_rows.chain(growth(total_weight).map(|percent| (percent, None, None))));
        let regression = grown.iter().map(|it| it.0).max_by(f64::total_cmp).map(|percent| {
            // Its callers have grown as much, and the total too.
            let rank = |it: &&(f64, Option<f64>, _)| [it.1.unwrap_or(0.0), it.0].map(f64::to_bits);
            let cause = grown.iter().max_by_key(rank).and_then(|it| it.2);
            Regression { name: cause.map_or("the total".into(), name), percent }
        });
        changes.truncate(top);
        let &Profile { measure, unit, .. } = profiles[0];
        Self { measure, unit, scale, total_weight, work_ratio, changes, regression, keys: keys.into() }
    }

    /// Writes the totals and the table.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let [before, after] = self.total_weight.map(|weight| self.unit.show(weight));
        writeln!(out, "Total {}: {before} before, {after} after\n", hiprofiler_text::for_terminal(self.measure))?;
        if self.work_ratio != 1.0 {
            writeln!(
                out,
                "The usual function weighs {:.2} times as much after, which is taken for that much more or less work.\n\
                 Each later weight is divided by it. --absolute compares them as they are.\n",
                self.work_ratio
            )?;
        }
        if self.changes.is_empty() {
            return writeln!(out, "Nothing changed.");
        }
        let figures = |change: f64, weights: [u64; 2]| match self.scale {
            Scale::Normalised => {
                let [before, after] =
                    [0, 1].map(|side| format!("{:.2}%", percent(weights[side], self.total_weight[side])));
                [format!("{change:+.2}%"), before, after]
            }
            Scale::Absolute | Scale::Matched => {
                let change = format!("{}{}", if change < 0.0 { '-' } else { '+' }, self.unit.show(change.abs() as u64));
                [
                    change,
                    self.unit.show(weights[0]),
                    self.unit.show((weights[1] as f64 / self.work_ratio).round() as u64),
                ]
            }
        };
        let mut titles = vec![">Children", ">Before", ">After", ">Self", ">Before", ">After"];
        titles.extend(self.keys.iter().map(|key| key.title()));
        let rows = self.changes.iter().map(|it| {
            let figures = [figures(it.children_change, it.children_weight), figures(it.self_change, it.self_weight)];
            figures.into_iter().flatten().chain(self.keys.iter().map(|&key| it.label.cell(key))).collect()
        });
        columns::lines(&titles, rows).iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}

/// As a percentage of `whole`, if it is more than chance. A count of samples varies by its own root.
fn sure_growth(weights: [u64; 2], periods: [u64; 2], whole: [f64; 2]) -> Option<f64> {
    /// Thousands of rows are tested at once.
    const DEVIATIONS: f64 = 4.0;
    let [before, after] = [0, 1].map(|side| weights[side] as f64 / whole[side].max(1.0));
    let variance = before * periods[0] as f64 / whole[0].max(1.0) + after * periods[1] as f64 / whole[1].max(1.0);
    (after - before > DEVIATIONS * variance.sqrt()).then_some(100.0 * (after - before))
}

/// How much more work the second profile is of. Totals cannot say: they also grow when one function gets slower, and
/// dividing by them makes every other look better. But few functions change at once, so the median one tells.
fn work_ratio(profiles: [&Profile<'_>; 2]) -> f64 {
    /// Fewer samples, or a ratio nearer to 1, are chance.
    const LEAST_SAMPLES: u64 = 20;
    const NOISE: f64 = 0.05;
    // With its callers, since most of the time may end in one function.
    const CONTEXT: usize = 3;
    let [before, after] = profiles.map(|profile| {
        let mut sums = BTreeMap::<Vec<&str>, (f64, u64)>::new();
        for Sum { stack, weight, count, .. } in profile.sums() {
            let sum = sums.entry(profile.frames_of(stack).take(CONTEXT).map(|it| it.function).collect()).or_default();
            *sum = (sum.0 + weight as f64, sum.1.saturating_add(count));
        }
        sums.retain(|_, sum| sum.1 >= LEAST_SAMPLES);
        sums
    });
    let mut ratios: Vec<f64> = before.iter().filter_map(|(path, sum)| Some(after.get(path)?.0 / sum.0)).collect();
    ratios.sort_by(f64::total_cmp);
    // Between two middles, the lower calls nothing better without evidence.
    let middles = &ratios[ratios.len().saturating_sub(1) / 2..ratios.len().min(ratios.len() / 2 + 1)];
    let is_same_work = middles.iter().any(|ratio| ratio.ln().abs() < NOISE);
    middles.first().copied().filter(|_| !is_same_work).unwrap_or(1.0)
}
