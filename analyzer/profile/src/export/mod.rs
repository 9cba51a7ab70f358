//! A profile in the formats of other tools.

mod flamegraph;
mod pprof;

use std::collections::BTreeMap;
use std::io::{self, Write};

pub use flamegraph::flamegraph;
use hiprofiler_text::for_terminal;
pub use pprof::{Recording, pprof};

use crate::{Profile, Sample};

/// One line for each stack: its functions from the outermost, with semicolons between them, a space and its weight.
/// `by_command` puts the thread's name first.
pub fn folded(profile: &Profile, by_command: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for sample in profile.merged() {
        let names: Vec<_> =
            path(profile, &sample, by_command).map(|name| for_terminal(name).replace(';', ":")).collect();
        *lines.entry(names.join(";")).or_default() += sample.weight;
    }
    lines.iter().try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}

fn path<'a>(profile: &'a Profile, sample: &Sample, by_command: bool) -> impl Iterator<Item = &'a str> + use<'a> {
    let command = by_command.then(|| &*profile.thread_of(sample.thread).name);
    command.into_iter().chain(profile.frames_of(sample.stack).rev().map(|frame| &*frame.function))
}
