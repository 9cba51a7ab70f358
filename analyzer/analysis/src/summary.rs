//! The report on samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hiprofiler_text::for_terminal;
use serde::Serialize;

use crate::Stacks;
use crate::profile::report::{Options, Report};
use crate::profile::{Profile, Unit, file_name, percent};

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
    /// Its rows.
    #[serde(flatten)]
    pub report: Report<'a>,
}

impl<'a> Summary<'a> {
    /// From profiles of samples.
    pub fn new(stacks: &Stacks<'a>, profiles: &[Profile<'a>], options: &Options) -> Self {
        let table = |it: &Profile<'a>| Table {
            event: it.event.unwrap_or(it.measure),
            unnamed: unnamed(it),
            report: Report::new(it, options),
        };
        Self {
            cmdline: stacks.detail("cmdline"),
            arch: stacks.detail("arch"),
            events: profiles.iter().map(table).collect(),
        }
    }

    /// Writes it for people.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (title, text) in [("Cmdline", self.cmdline), ("Arch", self.arch)] {
            text.map_or(Ok(()), |text| writeln!(out, "{title}: {}", for_terminal(text)))?;
        }
        for Table { event, unnamed, report } in &self.events {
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
                writeln!(out, "Truncated stacks: {share:.2}%\n")?;
                report.write(out)?;
            }
            for (path, &weight) in unnamed {
                let (share, path) = (percent(weight, report.total_weight), for_terminal(path));
                writeln!(
                    out,
                    "\n{share:.0}% is in functions of {path} that have no names. Its debug file is missing or of another build: install it, or give --symfs."
                )?;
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
        if let Some(leaf) = leaf.filter(|it| it.library.starts_with('/') && !it.library.starts_with("/tmp/perf-")) {
            *weights.entry(leaf.library).or_default() += sum.weight;
        }
    }
    weights.retain(|_, weight| *weight >= profile.total() / 20);
    weights
}
