//! Compiles a Rust plugin to a core module, to the same bytes wherever its sources are.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use hiprofiler_sdk_build::PROGRAM_VARIABLE;
use serde_json::Value;

use crate::Language;
use crate::sdk::{self, SDK_FOLDER};
use crate::toolchain::{self, TARGET};

/// Given on the command line, so that a plugin's Cargo.toml needs no profile. Function names are kept for backtraces.
const PROFILE: [&str; 6] =
    ["inherits='release'", "opt-level=3", "lto=true", "codegen-units=1", "panic='abort'", "strip='debuginfo'"];

pub fn compile(folder: &Path) -> Result<Vec<u8>> {
    let toolchain = toolchain::find().ok_or_else(toolchain::Missing::here)?;
    let cargo = |subcommand: &str| {
        let mut cargo = toolchain::cargo(&toolchain);
        cargo.arg(subcommand).current_dir(folder);
        cargo
    };

    let names_its_copy = fs::read_to_string(folder.join("Cargo.toml"))
        .is_ok_and(|manifest| manifest.contains(&format!("\"{SDK_FOLDER}/")));
    if names_its_copy && !folder.join(SDK_FOLDER).exists() {
        sdk::unpack(Language::Rust, &folder.join(SDK_FOLDER))?;
    }

    // Fetched first, so that the registry's folder exists when it is remapped.
    run(cargo("fetch"))?;
    let mut metadata = cargo("metadata");
    metadata.args(["--no-deps", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&run(metadata)?)?;
    let target = Path::new(metadata["target_directory"].as_str().context("cargo gave no metadata")?).join("wasm");

    // Cargo names the workspace's own files by relative paths. Flags that do not depend on the project let several
    // projects share a target folder.
    let mut remaps = vec![(target.clone(), "/target")];
    remaps.extend(registry_folders().into_iter().map(|registry| (registry, "/crates")));
    let remaps = remaps.iter().map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    // Many machines do not predict indirect jumps, as a guard against Spectre.
    let flags = Vec::from_iter(remaps.chain(["-Cllvm-args=-min-jump-table-entries=64".into()]));

    let mut build = cargo("build");
    build.args(["--lib", "--target", TARGET, "--profile=plugin", "--message-format=json-render-diagnostics"]);
    build.args(PROFILE.map(|setting| format!("--config=profile.plugin.{setting}")));
    build.arg("--target-dir").arg(target).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    build.envs(env::current_exe().map(|program| (PROGRAM_VARIABLE, program)));
    let messages = run(build)?;
    let module = messages
        .lines()
        .rev()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default())
        .find_map(|file| file.as_str().filter(|file| file.ends_with(".wasm")).map(PathBuf::from))
        .context("cargo made no .wasm file: set `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml")?;
    fs::read(&module).with_context(|| format!("cannot read {}", module.display()))
}

fn run(mut cargo: Command) -> Result<String> {
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo could not build the plugin: its messages are above");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn registry_folders() -> Vec<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"));
    fs::read_dir(home.join("registry/src")).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
