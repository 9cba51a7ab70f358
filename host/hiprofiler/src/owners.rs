//! Chooses a trace's processes by what `process_detail` says of them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use hiprofiler_analysis::is_named;
use hiprofiler_client::request::processes;
use hiprofiler_import::{Trace, tables};
use hiprofiler_text::none_called;

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct Owners {
    /// Only the processes of this cgroup and those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Only those of this systemd unit or slice
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// Only those of the container whose id begins so
    #[arg(long, value_name = "ID")]
    container: Option<String>,
    /// Only those with this pid in their own namespace
    #[arg(long, value_name = "PID")]
    own_pid: Option<String>,
    /// Only those with this command line
    #[arg(long, value_name = "TEXT")]
    cmdline: Option<String>,
}

impl Owners {
    /// Each flag that was given, with its value.
    pub fn typed(&self) -> impl Iterator<Item = (&'static str, String)> {
        let Self { cgroup, unit, container, own_pid, cmdline } = self.clone();
        let all =
            [("cgroup", cgroup), ("unit", unit), ("container", container), ("own-pid", own_pid), ("cmdline", cmdline)];
        all.into_iter().filter_map(|(flag, value)| Some((flag, value?)))
    }

    /// Empty if no flag was given. Fails, with the nearest names, when none passes.
    pub fn pids(&self, trace: &Trace) -> Result<BTreeSet<i64>> {
        let tables::ProcessDetail { pid, own_pid, command_line, cgroups, .. } = trace.table();
        let (all, mut chosen) = (0..trace.rows::<tables::ProcessDetail>(), None::<BTreeSet<usize>>);
        let paths = |row| cgroups.text(row).unwrap_or_default().lines();
        for (flag, value) in self.typed() {
            ensure!(
                !all.is_empty(),
                "--{flag} needs the processes' details, which `record` writes at its end, of those that lasted some tens of milliseconds"
            );
            let (what, values, passing): (_, Vec<String>, BTreeSet<usize>) = if ["own-pid", "cmdline"].contains(&flag) {
                let text = |row| {
                    if flag == "cmdline" {
                        command_line.text(row).unwrap_or_default().into()
                    } else {
                        own_pid.word(row).to_string()
                    }
                };
                let texts = Vec::from_iter(all.clone().map(text));
                let passing = all.clone().filter(|&row| is_named(&texts[row], &value)).collect();
                (if flag == "cmdline" { "command line" } else { "own pid" }, texts, passing)
            } else {
                let name = format!("{flag}:{value}");
                let group = processes::group(&name)?;
                let names = all.clone().flat_map(paths).filter_map(|path| group.name_for(path)).map(String::from);
                let has = |path| group.has_cgroup(path) || group.name_for(path).is_some_and(|it| is_named(it, &value));
                (flag, names.collect(), all.clone().filter(|&row| paths(row).any(has)).collect())
            };
            ensure!(!passing.is_empty(), none_called(what, &value, values));
            chosen = Some(chosen.map_or_else(|| passing.clone(), |chosen| &chosen & &passing));
        }
        ensure!(
            chosen.as_ref().is_none_or(|it| !it.is_empty()),
            "no process passes all of these filters: leave one out"
        );
        Ok(chosen.into_iter().flatten().map(|row| pid.word(row)).collect())
    }
}
