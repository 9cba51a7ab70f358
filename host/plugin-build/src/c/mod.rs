//! Compiles a C plugin to a core module, with nothing but clang, lld and wasi-libc.

pub mod clang;
mod numbers;
mod world;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_sdk_build::read_source;
use prost_reflect::DescriptorPool;
use wit_component::StringEncoding;
use wit_parser::{Resolve, UnresolvedPackageGroup, WorldId};

use crate::Language;
use crate::sdk::{self, SDK_FOLDER};

/// Further flags, one a line. Editors that use clangd read the same file.
const FLAGS_FILE: &str = "compile_flags.txt";

/// The stack comes first in memory, so that overflowing it traps. Function names are kept for backtraces.
const FLAGS: [&str; 4] = ["-O2", "-Wl,--stack-first", "-Wl,-z,stack-size=1048576", "-Wl,--strip-debug"];

pub fn compile(folder: &Path, schema: &DescriptorPool) -> Result<Vec<u8>> {
    let folder = std::path::absolute(folder)?;
    let sources = sources_in(&folder.join("src"));
    ensure!(!sources.is_empty(), "{} has neither a Cargo.toml nor .c files under src/", folder.display());
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut clang = clang::find(scratch.path())?;

    let flags = read_source(&folder.join(FLAGS_FILE)).unwrap_or_default();
    let sdk = if flags.contains(SDK_FOLDER) { folder.as_path() } else { scratch.path() }.join(SDK_FOLDER);
    if !sdk.exists() {
        sdk::unpack(Language::C, &sdk)?;
    }
    sdk::write_file(&sdk.join("include/messages.h"), numbers::header(schema).as_bytes())?;

    let output = scratch.path().join("plugin.wasm");
    clang.current_dir(&folder).args(FLAGS).arg("-I").arg(sdk.join("include"));
    clang.args([prefix_map(&folder, "."), prefix_map(&sdk, SDK_FOLDER)]);
    clang.args(flags.lines().map(str::trim).filter(|flag| !flag.is_empty()));
    clang.args(sources).args(sources_in(&sdk.join("src"))).arg("-o").arg(&output);
    let status = clang.status().context("cannot run clang")?;
    ensure!(status.success(), "clang could not build the plugin: its messages are above");

    let mut module = fs::read(&output).context("clang made no module")?;
    embed_world(&mut module, &sdk.join("wit")).with_context(|| format!("the SDK in {} is damaged", sdk.display()))?;
    Ok(module)
}

/// Keeps this machine's paths out of the plugin.
fn prefix_map(from: &Path, to: &str) -> OsString {
    OsString::from_iter(["-ffile-prefix-map=".as_ref(), from.as_os_str(), "=".as_ref(), to.as_ref()])
}

/// Sorted, since their order decides the module's bytes.
fn sources_in(folder: &Path) -> Vec<PathBuf> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if path.is_dir() {
            sources.extend(sources_in(&path));
        } else if !is_hidden && path.extension().is_some_and(|extension| extension == "c") {
            sources.push(path);
        }
    }
    sources.sort();
    sources
}

fn embed_world(module: &mut Vec<u8>, wit: &Path) -> Result<()> {
    let (resolve, world) = world::read(wit)?;
    wit_component::embed_component_metadata(module, &resolve, world, StringEncoding::UTF8)
}
