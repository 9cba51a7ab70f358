//! Builds the Windows program, and compares it under Wine with this machine's. macOS's can only be checked here.

mod reading;
mod recording;
mod relay;
mod site;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cross::{self, Profile};
use crate::repository;
use crate::tools::{succeed, target_folder};
use site::Site;

const WINDOWS: &str = "x86_64-pc-windows-gnu";
const MACOS: &str = "aarch64-apple-darwin";
const MINGW: &str = "x86_64-w64-mingw32-gcc";

type Check = fn(&Site) -> Result<()>;

const UNDER_WINE: [(&str, Check); 6] = [
    ("reports", reading::reports),
    ("exports", reading::exports),
    ("timeline", reading::timeline),
    ("refusals", reading::refusals),
    ("targets", recording::targets),
    ("plugins", recording::plugins),
];

#[derive(clap::Args)]
pub struct Options {
    /// Only these: macos, reports, exports, timeline, refusals, targets or plugins
    checks: Vec<String>,
    /// How the Windows program is built
    #[arg(long, default_value = "dev")]
    profile: Profile,
    /// The folder of this machine's programs [default: those of a debug build, which is made now]
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    for name in &options.checks {
        ensure!(name == "macos" || UNDER_WINE.iter().any(|check| check.0 == name), "there is no check {name}");
    }
    let is_chosen = |name: &str| options.checks.is_empty() || options.checks.iter().any(|it| it == name);
    let mut failed = Vec::new();
    let mut note = |name: &'static str, outcome: Result<()>| {
        println!(
            "{}",
            outcome.as_ref().map_or_else(|error| format!("FAILED  {name}: {error:#}"), |()| format!("ok      {name}"))
        );
        failed.extend(outcome.err().map(|_| name));
    };
    if is_chosen("macos") {
        note("macos", check_macos());
    }
    let chosen = Vec::from_iter(UNDER_WINE.into_iter().filter(|check| is_chosen(check.0)));
    if !chosen.is_empty() {
        ensure!(rustix::process::geteuid().is_root(), "this records the kernel's events: run it as root");
        let script = ". scripts/common.sh; install_packages gcc-mingw-w64-x86-64-win32 wine wine64 python3
            unpack_server registry docker-registry docker-registry";
        succeed(Command::new("bash").args(["-c", script]).current_dir(repository()))?;
        succeed(cross::cargo_for("build", WINDOWS)?.args([options.profile.flag(), "--package=hiprofiler"]))?;
        let windows = cross::target_folder().join(WINDOWS).join(options.profile.folder());
        println!("The Windows programs are in {}", windows.display());
        let site = Site::new(linux_programs(options)?, windows)?;
        chosen.into_iter().for_each(|(name, check)| note(name, check(&site)));
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

/// Apple's headers are not here, so the C of SQLite, zstd and ring is not compiled. A check links nothing.
fn check_macos() -> Result<()> {
    let mut cargo = cross::cargo_for("check", MACOS)?;
    cargo.envs(["CC", "AR"].map(|tool| (format!("{tool}_{}", MACOS.replace('-', "_")), "true"))).env("SDKROOT", "/");
    succeed(cargo.arg("--package=hiprofiler"))
}

fn linux_programs(options: &Options) -> Result<PathBuf> {
    if let Some(folder) = &options.programs {
        return Ok(folder.canonicalize()?);
    }
    succeed(Command::new(env!("CARGO")).args(["build", "--locked", "--package=hiprofiler"]).current_dir(repository()))?;
    Ok(target_folder().join("debug"))
}
