//! The report on samples.

use std::io::{self, Write};

use hiprofiler_text::for_terminal;
use serde::Serialize;

use crate::Stacks;
use crate::profile::report::{Options, Report};
use crate::profile::{Profile, Unit};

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
    /// Its rows.
    #[serde(flatten)]
    pub report: Report<'a>,
}

impl<'a> Summary<'a> {
    /// From profiles of samples.
    pub fn new(stacks: &Stacks<'a>, profiles: &[Profile<'a>], options: &Options) -> Self {
        let table =
            |it: &Profile<'a>| Table { event: it.event.unwrap_or(it.measure), report: Report::new(it, options) };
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
        for Table { event, report } in &self.events {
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
        }
        Ok(())
    }
}
