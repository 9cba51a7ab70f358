//! `--probe` and its kin.

use anyhow::{Context, Result, ensure};
use hiprofiler_import::parse_duration;
use hiprofiler_manifest::Spec;

use super::presets::quoted;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "call_flags")]
pub struct Calls {
    /// Each call of uprobe:PATH:FUNCTION or kprobe:FUNCTION, or each hit of usdt:PATH:PROVIDER:NAME or
    /// tracepoint:GROUP:NAME, with its arguments. A name may have *. Repeat it for several
    #[arg(long, value_name = "SPEC")]
    probe: Vec<Spec>,
    /// Also their stacks
    #[arg(long, requires = "probe")]
    probe_stacks: bool,
    /// Read this argument of theirs, counted from 0, as a string
    #[arg(long, value_name = "N", requires = "probe", value_parser = clap::value_parser!(u32).range(0..6))]
    probe_string: Option<u32>,
    /// Switch a probe off when it fires more often than this [default: 25000 for uprobes, and more for cheaper kinds]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    probe_budget: Option<u32>,
    /// The times of all system calls, the slow ones whole, and the stretches between a thread's waits for work
    #[arg(long)]
    pub syscalls: bool,
    /// The times of all requests to disks, and the slow ones whole
    #[arg(long)]
    pub io: bool,
    /// Keep only the calls and requests that take this long, and count the others [default: 0 for probes, or else 1]
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, "ms"))]
    slower_than: Option<i64>,
}

impl Calls {
    pub fn is_wanted(&self) -> bool {
        *self != Self::default()
    }

    /// What the flags add to the presets.
    pub fn config(&self, is_launched: bool) -> Result<String> {
        ensure!(
            self.syscalls || self.io || !self.probe.is_empty(),
            "--slower-than and --probe-budget need --probe, --syscalls or --io"
        );
        let mut text = format!("probe_stacks: {} probe_budget: {}", self.probe_stacks, self.probe_budget.unwrap_or(0));
        text.extend(self.probe_string.map(|argument| format!(" probe_string: {argument}")));
        text.extend(self.slower_than.map(|ns| format!(" slower_than_ns: {}", ns.max(0))));
        for mut spec in self.probe.iter().cloned() {
            // A bare name is looked for among what the processes map.
            if let Spec::Function { path, .. } | Spec::Usdt { path, .. } = &mut spec
                && (path.contains('/') || (is_launched && std::path::Path::new(path).is_file()))
            {
                *path = super::for_daemon(path.as_ref())?
                    .to_str()
                    .context("the working folder's name is not UTF-8")?
                    .into();
            }
            text += &format!(" probes: {}", quoted(&spec.to_string()));
        }
        Ok(text)
    }
}
