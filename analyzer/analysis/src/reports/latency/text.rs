//! The report on latency, for people.

use std::io::{self, Write};

use hiprofiler_text::for_terminal;

use super::gather::{BUSY, SAMPLED, SLICES, UNBROKEN, WAITS};
use super::{Report, Row, Section, Slowest};
use crate::reports::layout::{self, duration, moment};

/// Each character is twice the one before.
const AXIS: &str = "1us       1ms       1s";
const FIRST_POWER: u32 = 10;

/// A section's place and its title.
pub fn heading(section: &str) -> (usize, String) {
    let known = [
        ("probe time", "Probes"),
        (BUSY, "Stretches between waits for work, by thread"),
        (SAMPLED, "Stretches between waits for work that a sample fell in, by thread"),
        (UNBROKEN, "Runs on a CPU, each until a wait or a preemption (--trace-offcpu tells which), by thread"),
        ("syscall time", "System calls"),
        ("disk time", "Disk requests"),
        (SLICES, "Slices"),
        (WAITS, "Waits for a CPU, by thread"),
    ];
    let place = known.iter().position(|it| it.0 == section);
    place.map_or_else(|| (0, layout::name(section)), |place| (place, known[place].1.into()))
}

impl Report {
    /// Writes the `top` rows of each section, and its slowest.
    pub fn write(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        for Section { name, rows, slowest } in &self.sections {
            let cells = |row: &Row| {
                let mark = |is_exact, text| format!("{}{text}", if is_exact { "" } else { "~" });
                let about = |ns| mark(row.is_exact || ns == 0, duration(ns));
                let name = format!("{}{}", layout::name(&row.name), if row.is_idle { " (idle)" } else { "" });
                vec![
                    mark(row.is_count_exact, row.count.to_string()),
                    about(row.total_ns),
                    about(row.p50_ns),
                    about(row.p99_ns),
                    mark(row.is_max_exact, duration(row.max_ns)),
                    bars(row),
                    name,
                ]
            };
            let title = layout::titled(&heading(name).1, top, rows.len());
            layout::table(
                &title,
                &format!(">Count|>Total|>p50|>p99|>Longest|{AXIS}|Name"),
                rows.iter().take(top).map(cells),
                out,
            )?;
            slowest.iter().try_for_each(|slow| self.write_slow(slow, out))?;
        }
        Ok(())
    }

    fn write_slow(&self, slow: &Slowest, out: &mut dyn Write) -> io::Result<()> {
        let thread = slow.thread.as_ref().map_or(String::new(), |thread| format!(" on {thread}"));
        let (name, at) = (layout::name(&slow.name), moment(slow.ts, self.trace_start_ts));
        writeln!(out, "\n{name}{thread}, at {at} s, took {}", duration(slow.dur_ns))?;
        let path = |path: &[String]| Vec::from_iter(path.iter().map(|function| layout::name(function))).join(" < ");
        if let Some(arguments) = &slow.arguments {
            writeln!(out, "  with     {}", for_terminal(arguments))?;
        }
        if !slow.stack.is_empty() {
            writeln!(out, "  stack    {}", path(&slow.stack))?;
        }
        if !slow.sampled_stack.is_empty() {
            writeln!(out, "  function {} in {}", duration(slow.sampled_ns), path(&slow.sampled_stack))?;
        }
        slow.explanation.as_ref().map_or(Ok(()), |explanation| explanation.write(out))
    }
}

/// Heights are logarithmic, so that one slow call shows beside a million fast ones.
fn bars(row: &Row) -> String {
    const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let mut counts = [0.0_f64; AXIS.len()];
    for (bound_ns, &count) in &row.histogram {
        counts[(bound_ns.ilog2().saturating_sub(FIRST_POWER) as usize).min(AXIS.len() - 1)] += count as f64;
    }
    let most = counts.into_iter().fold(2.0, f64::max);
    String::from_iter(
        counts.map(|count| if count < 1.0 { '.' } else { HEIGHTS[(7.0 * count.ln() / most.ln()) as usize % 8] }),
    )
}
