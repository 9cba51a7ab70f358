//! The text of `perf script`, which the FlameGraph scripts and many viewers read.

use std::io::{self, Write};

use hiprofiler_analysis::{Sample, Selection, Weight};
use hiprofiler_text::for_terminal;

/// Writes each sample as a line with its thread, time, weight and event, and then a line for each frame.
pub fn script(selection: &Selection, weight: Weight, out: &mut dyn Write) -> io::Result<()> {
    // Readers keep only the first event that they meet, so time on and off the CPU must share a name.
    let event = for_terminal(if let Weight::Of(measure) = weight {
        selection.stacks.measures[measure].name
    } else {
        "wall-clock"
    });
    for Sample { ts, weight, stack, cpu, pid, tid, thread, .. } in selection.samples(weight) {
        let (name, cpu) = (for_terminal(thread), cpu.map_or(String::new(), |cpu| format!(" [{cpu:03}]")));
        let (seconds, microseconds) = (ts / 1_000_000_000, ts % 1_000_000_000 / 1000);
        writeln!(out, "{name} {pid}/{tid}{cpu} {seconds}.{microseconds:06}: {weight:10} {event}:")?;
        for frame in selection.frames_of(stack) {
            let [function, place] =
                [frame.function, if frame.is_inlined { "inlined" } else { frame.path }].map(for_terminal);
            let offset = frame.function_offset.map_or(String::new(), |offset| format!("+{offset:#x}"));
            writeln!(out, "\t{:16x} {function}{offset} ({place})", frame.stacked_address())?;
        }
        writeln!(out)?;
    }
    Ok(())
}
