//! The report on samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hiprofiler_text::for_terminal;
use serde::Serialize;

use crate::profile::report::{Options, Report};
use crate::profile::{Profile, Unit, file_name, percent};
use crate::{Selection, Weight};

const MOST_REASONS: usize = 8;

/// A table for each chosen event, under what simpleperf's reports begin with.
#[derive(Debug, Serialize)]
pub struct Summary<'a> {
    /// The command that recorded.
    pub cmdline: Option<&'a str>,
    /// The machine's.
    pub arch: Option<&'a str>,
    /// One for each profile.
    pub events: Vec<Table<'a>>,
}

/// One profile's report.
#[derive(Debug, Serialize)]
pub struct Table<'a> {
    /// The event's name.
    pub event: &'a str,
    /// The binaries in whose nameless functions at least a twentieth of the weight ends, with that weight.
    pub unnamed: BTreeMap<&'a str, u64>,
    /// The weight of the stacks that are not whole, by the reason.
    pub cut_because: BTreeMap<&'a str, u64>,
    /// Its rows.
    #[serde(flatten)]
    pub report: Report<'a>,
}

impl<'a> Summary<'a> {
    /// From the profile of each weight.
    pub fn new(
        selection: &Selection<'a>,
        weights: &[Weight],
        profiles: &[Profile<'a>],
        options: &Options,
    ) -> anyhow::Result<Self> {
        let table = |(&weight, it): (&Weight, &Profile<'a>)| {
            let mut cut_because = BTreeMap::new();
            selection
                .cuts(weight)?
                .into_iter()
                .for_each(|((_, _, reason), weight)| *cut_because.entry(reason).or_default() += weight);
            Ok(Table {
                event: it.event.unwrap_or(it.measure),
                unnamed: unnamed(it),
                cut_because,
                report: Report::new(it, options),
            })
        };
        Ok(Self {
            cmdline: selection.stacks.detail("cmdline"),
            arch: selection.stacks.detail("arch"),
            events: weights.iter().zip(profiles).map(table).collect::<anyhow::Result<_>>()?,
        })
    }

    /// Writes it for people.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (title, text) in [("Cmdline", self.cmdline), ("Arch", self.arch)] {
            text.map_or(Ok(()), |text| writeln!(out, "{title}: {}", for_terminal(text)))?;
        }
        for Table { event, unnamed, cut_because, report } in &self.events {
            let meaning = match report.measure {
                "wall" => " (time on and off the CPU)",
                "off-cpu" => " (time off the CPU; --weight wall joins it with time on the CPU)",
                _ => "",
            };
            writeln!(out, "\nEvent: {}{meaning}\nSamples: {}", for_terminal(event), report.total_count)?;
            let time = format!(" ({})", report.unit.show(report.total_weight));
            writeln!(
                out,
                "Event count: {}{}",
                report.total_weight,
                if report.unit == Unit::Count { "" } else { &time }
            )?;
            if report.total_weight > 0 {
                let share = 100.0 * report.truncated_weight as f64 / report.total_weight as f64;
                writeln!(out, "Truncated stacks: {share:.2}%")?;
                let mut reasons = Vec::from_iter(cut_because);
                reasons.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
                for (reason, &weight) in reasons.into_iter().take(MOST_REASONS) {
                    writeln!(out, "  {:5.2}% because {}", percent(weight, report.total_weight), for_terminal(reason))?;
                }
                writeln!(out)?;
                report.write(out)?;
            }
            for (path, &weight) in unnamed {
                let (share, path) = (percent(weight, report.total_weight), for_terminal(path));
                let remedy = match path.strip_prefix("/tmp/").filter(|name| name.starts_with("perf-")) {
                    Some(map) => format!("A JIT made them: have it write {map} or a jitdump, and for a map that comes late give --symfs."),
                    None => "Its debug file is missing or of another build: install it, set DEBUGINFOD_URLS, or give --symfs.".into(),
                };
                writeln!(out, "\n{share:.0}% is in functions of {path} that have no names. {remedy}")?;
            }
        }
        Ok(())
    }
}

fn unnamed<'a>(profile: &Profile<'a>) -> BTreeMap<&'a str, u64> {
    let mut weights = BTreeMap::new();
    for sum in profile.sums() {
        let is_nameless = |it: &&crate::profile::Frame| {
            it.function.strip_prefix(file_name(it.library)).is_some_and(|rest| rest.starts_with("+0x"))
        };
        let leaf = profile.frames_of(sum.stack).next().filter(is_nameless);
        if let Some(leaf) = leaf.filter(|it| it.library.starts_with('/')) {
            *weights.entry(leaf.library).or_default() += sum.weight;
        }
    }
    weights.retain(|_, weight| *weight >= profile.total() / 20);
    weights
}
