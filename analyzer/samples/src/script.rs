//! The text of `perf script`, which the FlameGraph scripts and many viewers read.

use std::io::{self, Write};

use hiprofiler_profile::Filter;
use hiprofiler_text::for_terminal;

use crate::{Selection, Weight};

/// Writes each sample as a line with its thread, time, weight and event, and then a line for each frame.
pub fn script(selection: &Selection, filter: &Filter, out: &mut dyn Write) -> io::Result<()> {
    let ((profile, rows), chains) = (selection.filtered(filter), selection.samples.chains());
    // Readers keep only the first event that they meet, so time on and off the CPU must share a name.
    let event = for_terminal(if selection.weight == Weight::Wall { "wall-clock" } else { selection.event().name });
    for (row, sample) in rows.iter().zip(&profile.samples) {
        let (name, cpu) = (for_terminal(row.thread_name), row.cpu.map_or(String::new(), |cpu| format!(" [{cpu:03}]")));
        let (seconds, microseconds) = (row.ts / 1_000_000_000, row.ts % 1_000_000_000 / 1000);
        writeln!(
            out,
            "{name} {}/{}{cpu} {seconds}.{microseconds:06}: {:10} {event}:",
            row.pid, row.tid, sample.weight
        )?;
        for call in chains(row.callchain_id).iter().filter(|call| selection.has_inlined || !call.is_inlined) {
            let place = if call.is_inlined { "inlined" } else { selection.samples.binaries[call.binary].path };
            let offset = call.symbol_offset.map_or(String::new(), |offset| format!("+{offset:#x}"));
            writeln!(out, "\t{:16x} {}{offset} ({})", call.ip, for_terminal(call.function), for_terminal(place))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
