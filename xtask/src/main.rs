//! Chores that cargo cannot express. Run them with `cargo xtask`.

mod agent;
mod arm_check;
mod bench;
mod bench_analyzer;
mod cross;
mod cross_check;
mod device_build;
mod dist;
mod freeze_wit;
mod install_check;
mod licences;
mod marker_cost;
mod measure;
mod pc_check;
mod plugins;
mod stress;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Boot Debian's arm64 kernel under QEMU, record known workloads there, and read the traces here
    ArmCheck(arm_check::Options),
    #[command(hide = true)]
    ArmBridge { ssh_arguments: Vec<String> },
    /// Measure what recording costs, beside the usual tools. Needs root
    Bench(bench::Options),
    /// Measure what the agent costs on a busy machine, or with --churn whether its memory stays flat. Needs root
    BenchAgent(agent::Options),
    /// Check that every plugin gives the same bytes here and on aarch64 under qemu-user. Needs root
    CrossCheck,
    /// Build statically linked programs that can be copied to any board, and print where they are
    DeviceBuild(device_build::Options),
    /// Measure how fast a generated trace is imported, and in how much memory
    BenchImport(bench_analyzer::Import),
    /// Measure how fast the timeline of a generated trace is panned and zoomed
    BenchView(bench_analyzer::View),
    /// Build the tarball and the Debian package in target/dist, and record with each
    Dist(dist::Options),
    /// Run `cargo install --git` on the last commit, from outside the checkout, and record with the result
    InstallCheck,
    /// Check that every Rust and npm dependency has a permissive licence
    Licences,
    /// Write a plugin that imports all of today's WIT, to commit under tests/fixtures at a release
    FreezeWit { file: PathBuf },
    /// Fuzz our parsers, with cargo-fuzz
    Fuzz(stress::fuzz::Options),
    /// Measure what a trace marker costs an app. Needs root
    MarkerCost,
    /// Compare the Windows program, under Wine, with this one, and check that macOS's compiles. Needs root
    PcCheck(pc_check::Options),
    /// Rebuild the built-in plugins in plugins-wasm/dist whose sources have changed
    Plugins(plugins::Options),
    /// Check that time and memory grow no faster than traces, processes and plugins do
    Scaling(stress::scaling::Options),
    /// Run every plugin under load for long, and check memory and losses. Needs root
    Soak(stress::soak::Options),
    /// Install the pinned WebAssembly toolchain, and print where it is
    Toolchain,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::ArmCheck(options) => arm_check::run(&options),
        Task::ArmBridge { .. } => arm_check::bridge(),
        Task::Bench(options) => bench::run(&options),
        Task::BenchAgent(options) => agent::run(&options),
        Task::CrossCheck => cross_check::run(),
        Task::DeviceBuild(options) => device_build::run(&options),
        Task::BenchImport(options) => bench_analyzer::import(&options),
        Task::BenchView(options) => bench_analyzer::view(&options),
        Task::Dist(options) => dist::run(&options),
        Task::InstallCheck => install_check::run(),
        Task::Licences => licences::check(),
        Task::FreezeWit { file } => freeze_wit::run(&file),
        Task::Fuzz(options) => stress::fuzz::run(&options),
        Task::MarkerCost => marker_cost::run(),
        Task::PcCheck(options) => pc_check::run(&options),
        Task::Plugins(options) => plugins::run(&options),
        Task::Scaling(options) => stress::scaling::run(&options),
        Task::Soak(options) => stress::soak::run(&options),
        Task::Toolchain => {
            println!("{}", hiprofiler_plugin_build::toolchain::install_pinned()?.display());
            Ok(())
        }
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}
