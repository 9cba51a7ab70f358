//! `--heap` and its kin.

use std::ffi::OsString;

use anyhow::{Result, ensure};

#[derive(clap::Args)]
#[group(id = "heap_flags")]
pub struct Heap {
    /// Every allocation and release of the processes, with its whole stack
    #[arg(long)]
    pub heap: bool,
    /// As --heap, but about one allocation in each BYTES. Reports scale the sizes up
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..))]
    heap_sample: Option<u32>,
    /// As --heap, but only the sums for each stack, this often. With --heap-sample, it can run for hours
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    heap_interval: Option<u32>,
    /// As --heap, but without the children that the processes make, whose start would take some milliseconds longer
    #[arg(long)]
    heap_no_children: bool,
}

impl Heap {
    pub fn is_wanted(&self) -> bool {
        self.heap || self.heap_sample.is_some() || self.heap_interval.is_some() || self.heap_no_children
    }

    /// The hook goes in by ptrace.
    pub fn check_command(&self, command: &[OsString]) -> Result<()> {
        ensure!(
            !self.is_wanted()
                || !command.first().is_some_and(|program| crate::launch::would_lose_rights(program.as_ref())),
            "the command is set-user-id, set-group-id or has capabilities, and would lose those rights under --heap: \
             record as root"
        );
        Ok(())
    }

    /// What the flags add to the preset.
    pub fn config(&self) -> String {
        let (sample, interval) = (self.heap_sample.unwrap_or(0), self.heap_interval.unwrap_or(0));
        format!("sample_interval: {sample} statistics_interval: {interval} follow_children: {}", !self.heap_no_children)
    }
}
