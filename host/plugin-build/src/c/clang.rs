//! Finds a clang that can link for WebAssembly.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail};

/// The two names under which distributions install wasi-libc.
const TARGETS: [&str; 2] = ["wasm32-wasip1", "wasm32-wasi"];
const TRIAL: &str = "#include <stdlib.h>\n__attribute__((export_name(\"f\"))) void *f(int n) { return malloc(n); }\n";
const REMEDY: &str = "On Debian or Ubuntu, run:
    sudo apt-get install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32
  Elsewhere, install the same from your distribution, or unpack the WASI SDK and set WASI_SDK_PATH to its folder";

/// A command with the target set. The parts are packaged separately, so only a trial shows that all are there.
pub fn find(scratch: &Path) -> Result<Command> {
    let trial = scratch.join("trial.c");
    fs::write(&trial, TRIAL)?;
    let mut complaint = None;
    for program in candidates() {
        for target in TARGETS {
            let clang = || {
                let mut clang = Command::new(&program);
                clang.args([&format!("--target={target}"), "-mexec-model=reactor"]);
                clang
            };
            match clang().arg(&trial).arg("-o").arg(trial.with_extension("wasm")).output() {
                Ok(output) if output.status.success() => return Ok(clang()),
                Ok(output) => complaint = Some((program.clone(), String::from_utf8_lossy(&output.stderr).into_owned())),
                Err(_) => {}
            }
        }
    }
    match complaint {
        Some((program, text)) => {
            let reason = text.lines().find(|line| line.contains("error")).unwrap_or_default();
            bail!("{} cannot link for WebAssembly ({reason}). {REMEDY}", program.display())
        }
        None => bail!("a C plugin needs clang, lld and wasi-libc, and there is no clang on the PATH. {REMEDY}"),
    }
}

/// The WASI SDK's if the user names one. Otherwise `clang`, and then each `clang-N`, the newest first.
fn candidates() -> Vec<PathBuf> {
    if let Some(sdk) = env::var_os("WASI_SDK_PATH").and_then(|sdk| std::path::absolute(sdk).ok()) {
        return vec![sdk.join("bin/clang"), "clang".into()];
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let programs = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    let mut versions: Vec<u32> =
        programs.filter_map(|program| program.file_name().to_str()?.strip_prefix("clang-")?.parse().ok()).collect();
    versions.sort_unstable();
    versions.dedup();
    let versioned = versions.iter().rev().map(|version| format!("clang-{version}").into());
    [PathBuf::from("clang")].into_iter().chain(versioned).collect()
}
