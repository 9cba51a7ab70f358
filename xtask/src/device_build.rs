//! Builds the programs so that they need no library, and so can be copied to any board.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub use crate::cross::{Arch, Profile};
use crate::{cross, repository};

pub const PROGRAMS: [&str; 3] = ["hiprofiler", "hiprofiler_cmd", "hiprofilerd"];

#[derive(clap::Args)]
pub struct Options {
    /// The board's architecture
    #[arg(long)]
    arch: Arch,
    #[arg(long, default_value = "release")]
    profile: Profile,
}

pub fn run(options: &Options) -> Result<()> {
    println!("{}", build(options.arch, options.profile)?.display());
    Ok(())
}

/// Returns a folder that holds the [`PROGRAMS`]. Those of an ordinary build stay as they are.
pub fn build(arch: Arch, profile: Profile) -> Result<PathBuf> {
    let folder = crate::tools::target_folder().join("device").join(arch.name()).join(profile.folder());
    fs::create_dir_all(&folder)?;
    let cross_built = (!arch.is_host()).then(|| cross::build("hiprofiler", arch, profile)).transpose()?;
    for name in PROGRAMS {
        let program = folder.join(name);
        match &cross_built {
            Some(built) => fs::copy(built.join(name), &program).map(drop)?,
            None => link_statically(name, profile, &program)?,
        }
        ensure!(!needs_libraries(&program)?, "{} came out dynamically linked", program.display());
    }
    Ok(folder)
}

/// Only the last crate gets the flag, so every library of an ordinary build is reused.
fn link_statically(name: &str, profile: Profile, to: &Path) -> Result<()> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["rustc", profile.flag(), "--package=hiprofiler", "--bin", name, "--", "-Ctarget-feature=+crt-static"]);
    cargo.arg(format!("--emit=link={}", to.display())).current_dir(repository());
    ensure!(cargo.status()?.success(), "{name} could not be linked statically: is the C library's libc.a installed?");
    Ok(())
}

fn needs_libraries(program: &Path) -> Result<bool> {
    let listing = Command::new("readelf").arg("--dynamic").arg(program).output().context("cannot run readelf")?;
    ensure!(listing.status.success(), "readelf cannot read {}", program.display());
    Ok(String::from_utf8_lossy(&listing.stdout).contains("(NEEDED)"))
}
