//! The crates of one workspace, from `cargo metadata`.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::Dependency;

const LINUX: [&str; 2] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];
const WASM: [&str; 1] = ["wasm32-unknown-unknown"];

/// All that anything needs on Linux, and what the built-in plugins need in wasm. Nothing else is built for that.
pub fn read(manifest: &Path) -> Result<Vec<Dependency>> {
    let is_plugin = |package: &Value| {
        ["/plugins-wasm/builtin/", "/plugins-wasm/unwinders/"]
            .iter()
            .any(|it| text(&package["manifest_path"]).contains(it))
    };
    let mut all = read_for(manifest, &WASM, is_plugin)?;
    all.retain(|it| it.is_shipped);
    let on_linux = read_for(manifest, &LINUX, |package| package["name"] == "hiprofiler")?;
    let further = Vec::from_iter(on_linux.into_iter().filter(|it| all.iter().all(|known| known.name != it.name)));
    all.extend(further);
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}

fn read_for(manifest: &Path, platforms: &[&str], is_root: fn(&Value) -> bool) -> Result<Vec<Dependency>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--locked", "--format-version=1", "--manifest-path"]).arg(manifest);
    cargo.args(platforms.iter().map(|platform| format!("--filter-platform={platform}")));
    let metadata: Value = serde_json::from_str(&crate::tools::output_of(&mut cargo)?)?;
    let shipped =
        if manifest.parent() == Some(crate::repository()) { shipped(&metadata, is_root) } else { HashSet::new() };
    let others = list(&metadata["packages"]).iter().filter(|package| !package["source"].is_null());
    let dependency = |package: &Value| Dependency {
        name: format!("{} {}", text(&package["name"]), text(&package["version"])),
        licence: text(&package["license"]).into(),
        authors: list(&package["authors"]).iter().map(|author| text(author).into()).collect(),
        folder: Path::new(text(&package["manifest_path"])).with_file_name(""),
        is_shipped: shipped.contains(text(&package["id"])),
    };
    Ok(others.map(dependency).collect())
}

/// What the roots reach, without the tools of their builds and tests.
fn shipped(metadata: &Value, is_root: fn(&Value) -> bool) -> HashSet<&str> {
    let nodes: HashMap<&str, &Value> =
        list(&metadata["resolve"]["nodes"]).iter().map(|node| (text(&node["id"]), node)).collect();
    let mut waiting: Vec<&str> =
        list(&metadata["packages"]).iter().filter(|it| is_root(it)).map(|it| text(&it["id"])).collect();
    let mut reached = HashSet::new();
    while let Some(id) = waiting.pop() {
        if reached.insert(id) {
            let is_linked = |edge: &&Value| list(&edge["dep_kinds"]).iter().any(|kind| kind["kind"].is_null());
            waiting.extend(list(&nodes[id]["deps"]).iter().filter(is_linked).map(|edge| text(&edge["pkg"])));
        }
    }
    reached
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[test]
fn the_runtime_is_shipped_and_a_test_library_is_not() {
    let all = read(&crate::repository().join("Cargo.toml")).unwrap();
    let is_shipped = |name: &str| all.iter().find(|it| it.name.split(' ').next() == Some(name)).unwrap().is_shipped;
    assert_eq!(["wasmtime", "wit-bindgen", "proptest"].map(is_shipped), [true, true, false]);
}
