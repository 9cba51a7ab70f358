//! The survey of a trace, for people.

use std::io::{self, Write};

use hiprofiler_text::{for_terminal, size};

use super::survey::Survey;
use crate::receipt;

pub fn write(survey: &Survey, out: &mut dyn Write) -> io::Result<()> {
    write_overview(survey, out)?;
    write_streams(survey, out)?;
    if let Some((receipt, _)) = &survey.receipt {
        for plugin in &receipt.plugins {
            writeln!(out)?;
            receipt::write_details(plugin, out)?;
        }
    }
    if !survey.gaps.is_empty() {
        writeln!(out, "\nGaps")?;
    }
    for (gap, _) in &survey.gaps {
        let (plugin, cause) = (for_terminal(&gap.plugin), for_terminal(&gap.cause));
        let (from, to) = (gap.from_ns as f64 / 1e9, gap.to_ns as f64 / 1e9);
        writeln!(out, "  {plugin}: {} records, {}, from {from:.6} to {to:.6}: {cause}", gap.records, size(gap.bytes))?;
    }
    Ok(())
}

fn write_overview(survey: &Survey, out: &mut dyn Write) -> io::Result<()> {
    match survey.incompleteness() {
        None => writeln!(out, "Capture    complete")?,
        Some(reason) => writeln!(out, "Capture    incomplete: {reason}")?,
    }
    if survey.damaged_places > 0 {
        writeln!(out, "Damage     {} skipped; places: {}", size(survey.skipped_bytes), survey.damaged_places)?;
    }
    let plugins = survey.plugins().join(", ");
    writeln!(out, "Plugins    {}", if plugins.is_empty() { "none".into() } else { for_terminal(&plugins) })?;
    if let Some((start, end)) = survey.span_ns {
        let (start, end) = (start as f64 / 1e9, end as f64 / 1e9);
        let clock = if survey.clocks.boot == 0 { "by the records' own clock" } else { "after boot" };
        writeln!(out, "Time span  {:.3} s, written from {start:.6} to {end:.6} s {clock}", end - start)?;
    }
    let Some((receipt, _)) = &survey.receipt else { return writeln!(out, "Receipt    none") };
    let machine = format!("{} on Linux {}, {}", receipt.daemon_version, receipt.kernel_release, receipt.architecture);
    writeln!(out, "Recorder   hiprofilerd {}", for_terminal(&machine))?;
    receipt.warnings.iter().try_for_each(|warning| writeln!(out, "Warning    {}", for_terminal(warning)))
}

fn write_streams(survey: &Survey, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\n{:>10} {:>10}  Name", "Records", "Size")?;
    for (name, stream) in &survey.streams {
        let note = match stream.undecodable {
            0 => String::new(),
            _ if !stream.has_schema => " (no schema)".into(),
            count => format!(" ({count} do not fit the schema)"),
        };
        writeln!(out, "{:>10} {:>10}  {}{note}", stream.records, size(stream.bytes), for_terminal(name))?;
    }
    for section in survey.sections.iter().filter(|section| section.kind != "records") {
        let plugin = for_terminal(&section.plugin);
        writeln!(out, "{:>10} {:>10}  {plugin} ({} section)", "", size(section.bytes), section.kind)?;
    }
    Ok(())
}
