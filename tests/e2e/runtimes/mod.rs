//! Whole, named stacks: of language runtimes, through their unwinders, and of native code that is hard to follow.

mod jits;
mod languages;
mod native;
mod plugins;
mod python;

use std::process::Command;

use crate::support::*;

const RECORD: [&str; 8] = ["record", "-e", "cpu-clock", "-f", "499", "-g", "-o", "trace.hiprof"];

/// Stacks, outermost first, with their weights.
struct Folded(Vec<(String, u64)>);

impl Folded {
    fn of(site: &Site, options: &[&str]) -> Self {
        let text = site
            .hiprofiler(&["export", "trace.hiprof", "--format", "folded", "-o", "-"])
            .args(options)
            .run()
            .ok()
            .stdout;
        let stacks = text.lines().filter_map(|line| line.rsplit_once(' '));
        let mut stacks = Vec::from_iter(stacks.map(|(stack, weight)| (format!(";{stack};"), weight.parse().unwrap())));
        stacks.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
        Self(stacks)
    }

    /// Of the stacks that have these parts in this order.
    fn percent(&self, parts: &[&str]) -> f64 {
        let has =
            |stack: &str| parts.iter().try_fold(0, |from, part| Some(from + stack[from..].find(part)? + 1)).is_some();
        let matching: u64 = self.0.iter().filter(|(stack, _)| has(stack)).map(|it| it.1).sum();
        100.0 * matching as f64 / self.0.iter().map(|it| it.1).sum::<u64>() as f64
    }

    #[track_caller]
    fn expect(&self, parts: &[&str], range: std::ops::RangeInclusive<f64>) {
        let (percent, cut) = (self.percent(parts), self.0.iter().filter(|it| it.0.contains("[truncated]")).take(3));
        assert!(
            range.contains(&percent),
            "{percent:.1}% have {parts:?}: {:#?}",
            Vec::from_iter(self.0.iter().take(4).chain(cut))
        );
    }

    /// `stack` gives the part of a stack that has one of the three callers.
    #[track_caller]
    fn expect_split(&self, stack: impl Fn(&str) -> Vec<String>) {
        self.expect(&["[truncated]"], 0.0..=2.0);
        let shares = ["half", "third", "fifth"]
            .map(|name| self.percent(&Vec::from_iter(stack(name).iter().map(String::as_str))));
        let all: f64 = shares.iter().sum();
        let is_right =
            shares.iter().zip([50.0, 30.0, 20.0]).all(|(share, right)| (100.0 * share / all - right).abs() <= 3.0);
        assert!(all > 75.0 && is_right, "{shares:?}: {:#?}", &self.0[..self.0.len().min(4)]);
    }
}

/// Once it has said that it is ready.
fn started(command: &mut Command) -> Running {
    let mut running = command.start();
    running.wait_for_text("ready");
    running
}

/// Records a running process until it has used so much more CPU time.
#[track_caller]
fn record_running(site: &Site, process: &Running, milliseconds: u64) -> Finished {
    let mut record = site.hiprofiler(&RECORD).args(["-p", &process.pid().to_string()]).start();
    record.wait_for_text("Recording");
    crate::sampling::let_run(process, milliseconds);
    record.signal(Signal::INT);
    record.wait().ok()
}

#[track_caller]
fn build(site: &Site, script: &str) {
    site.command("sh").args(["-ec", script]).env("W", repository("tests/workloads")).run().ok();
}

/// The programs of this name to try: the one on the PATH, and those in the folders that `MORE_RUNTIMES` lists.
fn versions_of(program: &str) -> Vec<std::path::PathBuf> {
    let more = std::env::var_os("MORE_RUNTIMES").unwrap_or_default();
    let more =
        std::env::split_paths(&more).map(|folder| folder.join(program)).filter(|it| it.is_absolute() && it.exists());
    hiprofiler_skip::find_program(program).into_iter().chain(more).collect()
}
