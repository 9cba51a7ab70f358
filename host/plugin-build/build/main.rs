//! Embeds the SDKs, so that a new plugin builds with no checkout and nothing published.

mod c_bindings;
mod rust_bindings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use toml::{Table, Value};

/// The crates that a plugin may name. Those of ours that they depend on come with them.
const RUST_SDK: [&str; 3] = ["hiprofiler-marker-format", "hiprofiler-sdk", "hiprofiler-sdk-build"];

/// Each file's path in a copy of the SDK, and its path here.
type Files = BTreeMap<PathBuf, PathBuf>;

fn main() -> Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut both = Files::new();
    for name in ["wit", "LICENSE"] {
        collect(&repository.join(name), name.as_ref(), &mut both)?;
    }

    let mut c = both.clone();
    collect(&repository.join("plugins-wasm/sdk-c"), "".as_ref(), &mut c)?;
    c_bindings::add(&repository, &mut c, &out)?;

    let (mut rust, workspace) = (both, out.join("workspace.toml"));
    fs::write(&workspace, collect_crates(&repository, &mut rust)?.to_string())?;
    rust.insert("Cargo.toml".into(), workspace);
    rust_bindings::expand_all(&repository, &mut rust, &out)?;

    Ok(fs::write(out.join("sdks.rs"), constant("C_SDK", &c) + &constant("RUST_SDK", &rust))?)
}

/// Returns the workspace's manifest, cut down to the crates that were collected.
fn collect_crates(repository: &Path, files: &mut Files) -> Result<Table> {
    let Some(Value::Table(mut workspace)) = read_manifest(repository)?.remove("workspace") else {
        anyhow::bail!("the repository's Cargo.toml has no [workspace]");
    };
    let mut waiting = RUST_SDK.map(str::to_owned).to_vec();
    let (mut members, mut named) = (BTreeSet::new(), BTreeSet::new());
    while let Some(name) = waiting.pop() {
        let path = workspace["dependencies"].get(&name).and_then(|dependency| dependency.get("path")?.as_str());
        let Some(path) = path.filter(|path| members.insert(path.to_string())) else { continue };
        collect(&repository.join(path), path.as_ref(), files)?;

        let manifest = read_manifest(&repository.join(path))?;
        let names = |table| manifest.get(table).and_then(Value::as_table).into_iter().flat_map(Table::keys).cloned();
        waiting.extend(["dependencies", "build-dependencies"].into_iter().flat_map(names));
        named.extend(waiting.iter().cloned().chain(names("dev-dependencies")));
    }
    let dependencies = workspace["dependencies"].as_table_mut().context("no [workspace.dependencies]")?;
    dependencies.retain(|name, _| named.contains(name));
    let features = dependencies["wit-bindgen"]["features"].as_array_mut().context("wit-bindgen has no features")?;
    features.retain(|feature| feature.as_str() != Some("macros"));
    workspace.insert("members".into(), Vec::from_iter(members).into());
    workspace.remove("exclude");
    Ok(Table::from_iter([("workspace".to_owned(), workspace.into())]))
}

fn read_manifest(folder: &Path) -> Result<Table> {
    let path = folder.join("Cargo.toml");
    println!("cargo::rerun-if-changed={}", path.display());
    Ok(fs::read_to_string(path)?.parse()?)
}

fn collect(from: &Path, to: &Path, files: &mut Files) -> Result<()> {
    println!("cargo::rerun-if-changed={}", from.display());
    if !from.is_dir() {
        files.insert(to.into(), from.into());
        return Ok(());
    }
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name != "target" && name != "tests" && !name.as_encoded_bytes().starts_with(b".") {
            collect(&from.join(&name), &to.join(&name), files)?;
        }
    }
    Ok(())
}

fn constant(name: &str, files: &Files) -> String {
    let entries: String = files.iter().map(|(to, from)| format!("({to:?}, include_bytes!({from:?})),\n")).collect();
    format!("const {name}: &[(&str, &[u8])] = &[\n{entries}];\n")
}
