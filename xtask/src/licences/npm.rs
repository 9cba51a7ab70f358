//! The packages of one `package-lock.json`, which names each one's licence.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Dependency;

const FOLDER: &str = "node_modules";

pub fn read(lock: &Path) -> Result<Vec<Dependency>> {
    let read = || anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(lock)?)?);
    let content = read().with_context(|| format!("cannot read {}", lock.display()))?;
    let packages = content["packages"].as_object();
    let packages = packages.with_context(|| format!("{} is too old: write it with npm 7 or later", lock.display()))?;
    let dependency = |(path, package): (&String, &Value)| {
        let name = path.rsplit_once(&format!("{FOLDER}/"))?.1;
        Some(Dependency {
            name: format!("{name} {} (npm)", package["version"].as_str().unwrap_or_default()),
            licence: package["license"].as_str().unwrap_or_default().into(),
            authors: Vec::new(),
            folder: lock.with_file_name(path),
            is_shipped: package["dev"] != true,
        })
    };
    Ok(packages.iter().filter_map(dependency).collect())
}

/// The texts of the licences are only in the packages themselves.
pub fn install_if_missing(package: &Path) -> Result<()> {
    let modules = package.ancestors().filter(|folder| folder.ends_with(FOLDER)).last();
    match modules.and_then(Path::parent).filter(|_| !package.exists()) {
        Some(project) => crate::tools::succeed(Command::new("npm").args(["ci", "--silent"]).current_dir(project)),
        None => Ok(()),
    }
}
