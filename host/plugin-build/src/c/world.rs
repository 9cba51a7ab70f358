//! What the C SDK imports and exports. The build script uses this too, to generate the SDK's bindings.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{Resolve, UnresolvedPackageGroup, WorldId};

/// Every interface in the folder `wit` but those of unwinders. A component keeps only the imports that it uses.
pub fn read(wit: &Path) -> Result<(Resolve, WorldId)> {
    let mut folders = fs::read_dir(wit)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    folders.retain(|folder| folder.is_dir() && !folder.ends_with("plugin") && !folder.ends_with("unwinder"));
    folders.sort();
    let probes = folders.iter().map(UnresolvedPackageGroup::parse_dir).collect::<Result<_>>()?;
    let mut resolve = Resolve::default();
    resolve.push_groups(UnresolvedPackageGroup::parse_dir(wit.join("plugin"))?, probes)?;

    let names = resolve.interfaces.iter().filter_map(|(interface, _)| resolve.id_of(interface));
    let line = |name: String| format!("{} {name};", if name.contains("/callbacks@") { "export" } else { "import" });
    let world = format!("package hiprofiler:sdk-c; world hp {{ {} }}", names.map(line).collect::<String>());
    let package = resolve.push_source("sdk.wit", &world)?;
    let world = resolve.select_world(&[package], None)?;
    Ok((resolve, world))
}
