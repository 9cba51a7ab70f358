//! Folded stacks, as the FlameGraph scripts read them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hiprofiler_analysis::profile::Profile;
use hiprofiler_text::for_terminal;

/// One line for each stack: its functions from the outermost, with semicolons between them, a space and its weight.
/// `by_command` puts the thread's name first.
pub fn folded(profile: &Profile, by_command: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for sum in profile.sums() {
        let command = by_command.then(|| profile.thread_of(sum.thread).name);
        let names = command.into_iter().chain(profile.frames_of(sum.stack).rev().map(|frame| frame.function));
        let names: Vec<_> = names.map(|name| for_terminal(name).replace(';', ":")).collect();
        *lines.entry(names.join(";")).or_default() += sum.weight;
    }
    lines.iter().try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}
