//! The plugins that a daemon can run: those built in, and those installed in its home.

mod machine_code;
mod store;

use std::borrow::Cow;
use std::collections::BTreeSet;

use hiprofiler_manifest::{Capabilities, Manifest, Package, Preset};
use hiprofiler_protos::{UPSTREAM_FILE_WRITERS, UPSTREAM_OTHER_NAMES, v1};
use hiprofiler_sandbox::Failure;
use tonic::Status;

use crate::{Home, Limits};
use machine_code::MachineCode;
use store::{Installed, Store};

const BUILT_IN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// The files of the built-in plugins, by name.
pub fn built_in_files() -> impl Iterator<Item = &'static [u8]> {
    BUILT_IN.iter().map(|&(_, file)| file)
}

/// The file of the built-in plugin with this name.
pub fn built_in_file(name: &str) -> Option<&'static [u8]> {
    BUILT_IN.iter().find(|(built_in, _)| *built_in == name).map(|&(_, file)| file)
}

/// Whether the name belongs to a built-in plugin, or to one of upstream's.
pub fn is_reserved_name(name: &str) -> bool {
    built_in_file(name).is_some() || UPSTREAM_FILE_WRITERS.contains(&name) || UPSTREAM_OTHER_NAMES.contains(&name)
}

/// One version of a plugin. A capture holds it whole, so an upgrade or removal does not reach that capture.
#[derive(Debug)]
pub struct Plugin {
    pub package: Package,
    pub granted: Capabilities,
    pub built_in: bool,
    file: Cow<'static, [u8]>,
}

impl Plugin {
    /// A plugin that is granted all that it asks for.
    pub fn from_file(file: impl Into<Cow<'static, [u8]>>) -> Result<Self, Status> {
        let file = file.into();
        let package = Package::read(&file).map_err(not_a_plugin)?;
        Ok(Self { granted: package.manifest.capabilities.clone(), package, built_in: false, file })
    }

    pub fn name(&self) -> &str {
        &self.package.manifest.name
    }

    pub fn describe(&self, with_schema: bool) -> v1::Plugin {
        let manifest = &self.package.manifest;
        v1::Plugin {
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            digest: self.package.digest.clone(),
            description: manifest.description.clone(),
            built_in: self.built_in,
            granted: self.granted.to_toml(),
            requested: manifest.capabilities.to_toml(),
            presets: Preset::all_to_toml(&manifest.presets),
            schema: with_schema.then(|| self.package.schema()),
        }
    }
}

/// Reads the home at every look-up, so that all the daemons that share it agree.
#[derive(Debug)]
pub struct Catalog {
    store: Store,
    machine_code: MachineCode,
}

impl Catalog {
    pub fn new(home: &Home, limits: Limits) -> Self {
        Self { store: Store::new(home.clone()), machine_code: MachineCode::new(home.clone(), limits) }
    }

    pub fn names(&self) -> BTreeSet<String> {
        BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).chain(self.store.names()).collect()
    }

    pub fn find(&self, name: &str) -> Result<Option<Plugin>, Status> {
        // The name is about to become part of a path.
        if Manifest::check_name(name).is_err() {
            return Ok(None);
        }
        let damaged =
            |fault| Status::data_loss(format!("the installed plugin {name} is damaged: {fault}. Install it again"));
        let plugin = match (self.store.read(name).map_err(damaged)?, built_in_file(name)) {
            (Some(Installed { file, digest, granted }), _) => {
                let plugin = Plugin::from_file(file).map_err(|status| damaged(status.message().to_owned()))?;
                if plugin.package.digest != digest || plugin.name() != name {
                    return Err(damaged("its file is not the one that was granted".into()));
                }
                Plugin { granted: plugin.granted.intersection(&granted), ..plugin }
            }
            (None, Some(file)) => Plugin { built_in: true, ..Plugin::from_file(file)? },
            (None, None) => return Ok(None),
        };
        Ok(Some(plugin))
    }

    /// Blocks while the plugin is compiled, the first time.
    pub fn machine_code(&self, plugin: &Plugin) -> Result<Vec<u8>, Failure> {
        self.machine_code.get(&plugin.package.digest, &plugin.file)
    }

    /// Blocks while the plugin is compiled. Nothing is stored unless every check passes.
    pub fn install(
        &self,
        file: Vec<u8>,
        consent: Option<Capabilities>,
        replace_built_in: bool,
    ) -> Result<Plugin, Status> {
        let mut plugin = Plugin::from_file(file)?;
        plugin.package.pool().map_err(not_a_plugin)?;
        let name = plugin.name().to_owned();
        if !replace_built_in && is_reserved_name(&name) {
            return Err(Status::already_exists(format!(
                "{name} is the name of a built-in or upstream plugin: rename yours, or pass --replace-built-in"
            )));
        }
        let previous = self.find(&name).ok().flatten().filter(|previous| !previous.built_in);
        plugin.granted = match consent {
            Some(consent) => plugin.granted.intersection(&consent),
            None => granted_without_consent(&plugin, previous.as_ref())?,
        };
        self.machine_code(&plugin).map_err(not_a_plugin)?;
        let stored = self.store.write(&name, &plugin.file, &plugin.package.digest, &plugin.granted);
        stored.map_err(|error| Status::internal(format!("cannot store {name}: {error}")))?;
        if let Some(previous) = previous.filter(|previous| previous.package.digest != plugin.package.digest) {
            self.machine_code.forget(&previous.package.digest);
        }
        Ok(plugin)
    }

    pub fn remove(&self, name: &str) -> Result<(), Status> {
        if !self.store.names().iter().any(|installed| installed == name) {
            return Err(match built_in_file(name) {
                Some(_) => Status::failed_precondition(format!("{name} is built in, and cannot be removed")),
                None => {
                    Status::not_found(format!("no plugin named {name:?} is installed: see `hiprofiler plugin list`"))
                }
            });
        }
        if let Ok(Some(plugin)) = self.find(name) {
            self.machine_code.forget(&plugin.package.digest);
        }
        self.store.remove(name).map_err(|error| Status::internal(format!("cannot remove {name}: {error}")))
    }
}

/// An upgrade that asks for nothing new keeps its grant, however the operator narrowed it.
fn granted_without_consent(plugin: &Plugin, previous: Option<&Plugin>) -> Result<Capabilities, Status> {
    let asked = &plugin.package.manifest.capabilities;
    let news = previous.map_or_else(|| asked.in_words(), |old| asked.beyond(&old.package.manifest.capabilities));
    match previous {
        Some(previous) if news.is_empty() => Ok(asked.intersection(&previous.granted)),
        _ => Err(Status::failed_precondition(format!("{} needs your consent to {}", plugin.name(), news.join("; ")))),
    }
}

fn not_a_plugin(fault: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("this is not a usable plugin: {fault}"))
}
