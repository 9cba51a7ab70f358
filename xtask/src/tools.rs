//! Running other programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::repository;

pub fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Its standard output. It must succeed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The files in git that match these pathspecs.
pub fn tracked_files(patterns: &[&str]) -> Result<Vec<PathBuf>> {
    let listed =
        output_of(Command::new("git").args(["ls-files", "-z", "--"]).args(patterns).current_dir(repository()))?;
    Ok(listed.split_terminator('\0').map(|path| repository().join(path)).collect())
}

pub fn target_folder() -> PathBuf {
    repository().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The folder that `--programs` named, or else that of a release build, which is made now.
pub fn release_programs(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(folder) = named {
        return folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()));
    }
    let mut cargo = Command::new(env!("CARGO"));
    succeed(cargo.args(["build", "--locked", "--release", "--package=hiprofiler"]).current_dir(repository()))?;
    Ok(target_folder().join("release"))
}
