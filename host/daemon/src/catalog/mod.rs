//! The plugins that a daemon can run: those built in, and those installed in its home.

mod machine_code;
mod policy;
mod store;
mod trust;

use std::borrow::Cow;
use std::collections::BTreeSet;

use hiprofiler_built_in::{BUILT_IN, built_in_file, is_reserved_name};
use hiprofiler_manifest::{Capabilities, Manifest, Package, Preset};
use hiprofiler_protos::v1;
use hiprofiler_protos::v1::install_plugin_request::Header;
use hiprofiler_sandbox::Failure;
use tonic::Status;

use crate::{Home, Limits};
use machine_code::MachineCode;
use policy::{Candidate, Policy, Signed};
use store::{Entry, Store};
use trust::Trust;

/// One version of a plugin. A capture holds it whole, so an upgrade or removal does not reach that capture.
#[derive(Debug)]
pub struct Plugin {
    pub package: Package,
    pub granted: Capabilities,
    pub built_in: bool,
    /// Where it was installed from, in the installer's words.
    pub source: String,
    pub signed: Option<Signed>,
    /// Why it may not run.
    disabled: Option<String>,
    file: Cow<'static, [u8]>,
}

impl Plugin {
    /// A plugin that is granted all that it asks for.
    pub fn from_file(file: impl Into<Cow<'static, [u8]>>) -> Result<Self, Status> {
        let file = file.into();
        let package = Package::read(&file).map_err(not_a_plugin)?;
        let granted = package.manifest.capabilities.clone();
        Ok(Self { granted, package, built_in: false, source: String::new(), signed: None, disabled: None, file })
    }

    pub fn name(&self) -> &str {
        &self.package.manifest.name
    }

    pub fn describe(&self, with_schema: bool) -> v1::Plugin {
        let manifest = &self.package.manifest;
        let (signer, signer_key) = self.signed.clone().map(|it| (it.name, it.fingerprint)).unwrap_or_default();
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
            signer,
            signer_key,
            is_unwinder: manifest.unwinder.is_some(),
            source: self.source.clone(),
            disabled: self.disabled.clone().unwrap_or_default(),
        }
    }
}

/// Reads the home at every look-up, so that all the daemons that share it agree.
#[derive(Debug)]
pub struct Catalog {
    store: Store,
    machine_code: MachineCode,
    policy: Policy,
}

impl Catalog {
    pub fn new(home: &Home, limits: Limits) -> Self {
        hiprofiler_stacks::keep_kernel_names_at(home.path().join("cache/kernel-names"));
        let machine_code = MachineCode::new(home.clone(), limits);
        Self { store: Store::new(home.clone()), machine_code, policy: Policy::new(home) }
    }

    pub fn trust(&self) -> &Trust {
        &self.policy.trust
    }

    pub fn names(&self) -> BTreeSet<String> {
        let built_in =
            BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).filter(|name| !self.store.is_withdrawn(name));
        built_in.chain(self.store.names()).collect()
    }

    /// A plugin to run.
    pub fn find(&self, name: &str) -> Result<Option<Plugin>, Status> {
        match self.look_up(name)? {
            Some(Plugin { disabled: Some(why), .. }) => {
                Err(Status::failed_precondition(format!("{name} is disabled: {why}")))
            }
            found => Ok(found),
        }
    }

    /// A plugin, even if it is disabled.
    pub fn look_up(&self, name: &str) -> Result<Option<Plugin>, Status> {
        // The name is about to become part of a path.
        if Manifest::check_name(name).is_err() {
            return Ok(None);
        }
        let damaged =
            |fault| Status::data_loss(format!("the installed plugin {name} is damaged: {fault}. Install it again"));
        let plugin = match (self.store.read(name).map_err(damaged)?, built_in_file(name)) {
            (Some((Entry { digest, granted, source, signed }, file)), _) => {
                let plugin = Plugin::from_file(file).map_err(|status| damaged(status.message().to_owned()))?;
                if plugin.package.digest != digest || plugin.name() != name {
                    return Err(damaged("its file is not the one that was granted".into()));
                }
                let granted = plugin.granted.intersection(&granted);
                let disabled = self.policy.objection_to(signed.as_ref(), &granted);
                Plugin { granted, source, signed, disabled, ..plugin }
            }
            (None, Some(file)) if !self.store.is_withdrawn(name) => {
                Plugin { built_in: true, ..Plugin::from_file(file)? }
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(plugin))
    }

    /// Blocks while the plugin is compiled, the first time.
    pub fn machine_code(&self, plugin: &Plugin) -> Result<Vec<u8>, Failure> {
        self.machine_code.get(&plugin.package.digest, &plugin.file)
    }

    /// Compiles it now, unless that has been done.
    pub fn prepare(&self, plugin: &Plugin) {
        if !self.machine_code.has(&plugin.package.digest) {
            _ = self.machine_code(plugin);
        }
    }

    /// What [`install`](Self::install) would say of a plugin that is as described.
    pub fn review(&self, request: &v1::ReviewPluginRequest) -> Result<v1::ReviewPluginResponse, Status> {
        let v1::ReviewPluginRequest { name, version, digest, requested, source, signatures } = request;
        let asked = &Capabilities::from_toml(requested).map_err(not_a_plugin)?;
        let candidate = Candidate { name, version, digest, asked, source, signatures };
        let verdict = self.policy.judge(&candidate, self.installed(name).as_ref())?;
        let signer = verdict.signer.map(|signer| signer.name).unwrap_or_default();
        Ok(v1::ReviewPluginResponse { signer, questions: verdict.questions })
    }

    /// Blocks while the plugin is compiled. Nothing is stored unless every check passes.
    pub fn install(&self, header: Header, file: Vec<u8>) -> Result<Plugin, Status> {
        let Header { grant, replace_built_in, source, signatures, size: _ } = header;
        let consent = grant.as_deref().map(Capabilities::from_toml).transpose();
        let consent =
            consent.map_err(|error| Status::invalid_argument(format!("the grant cannot be used: {error}")))?;
        let mut plugin = Plugin { source, ..Plugin::from_file(file)? };
        let Package { manifest: Manifest { name, version, capabilities: asked, .. }, digest, .. } = &plugin.package;
        let previous = self.installed(name);
        let candidate = Candidate { name, version, digest, asked, source: &plugin.source, signatures: &signatures };
        let verdict = self.policy.judge(&candidate, previous.as_ref())?;
        plugin.package.pool().map_err(not_a_plugin)?;
        if !replace_built_in && is_reserved_name(name) && !self.store.is_withdrawn(name) {
            return Err(Status::already_exists(format!(
                "{name} is the name of a built-in or upstream plugin: rename yours, or pass --replace-built-in"
            )));
        }
        plugin.granted = match consent {
            Some(consent) => asked.intersection(&consent),
            None if verdict.questions.is_empty() => verdict.offered,
            None => {
                let questions = verdict.questions.join("; ");
                return Err(Status::failed_precondition(format!("{name} needs your consent to {questions}")));
            }
        };
        plugin.signed = verdict.signer.map(|signer| Signed::new(signer, &plugin.granted));
        self.machine_code(&plugin).map_err(not_a_plugin)?;
        self.store.write(&plugin).map_err(|error| Status::internal(format!("cannot store {name}: {error}")))?;
        if let Some(previous) = previous.filter(|previous| previous.package.digest != plugin.package.digest) {
            self.machine_code.forget(&previous.package.digest);
        }
        Ok(plugin)
    }

    pub fn remove(&self, name: &str) -> Result<(), Status> {
        let failed = |error| Status::internal(format!("cannot remove {name}: {error}"));
        if !self.store.names().iter().any(|installed| installed == name) {
            return Err(match built_in_file(name) {
                // No config names an unwinder, so this is the only way to keep one from reading memory.
                Some(file) if is_unwinder(file) => return self.store.withdraw(name).map_err(failed),
                Some(_) => Status::failed_precondition(format!("{name} is built in, and cannot be removed")),
                None => {
                    Status::not_found(format!("no plugin named {name:?} is installed: see `hiprofiler plugin list`"))
                }
            });
        }
        if let Ok(Some(plugin)) = self.look_up(name) {
            self.machine_code.forget(&plugin.package.digest);
        }
        self.store.remove(name).map_err(failed)
    }

    /// Those that may run, the installed ones first. To find a plugin is to hash it, which the other built-in ones are spared.
    pub fn unwinders(&self) -> Vec<Plugin> {
        let names = self.names().into_iter().filter(|name| built_in_file(name).is_none_or(is_unwinder));
        let found = names.filter_map(|name| self.find(&name).ok().flatten());
        let mut plugins = Vec::from_iter(found.filter(|it| it.package.manifest.unwinder.is_some()));
        plugins.sort_by_key(|plugin| plugin.built_in);
        plugins
    }

    fn installed(&self, name: &str) -> Option<Plugin> {
        self.look_up(name).ok().flatten().filter(|plugin| !plugin.built_in)
    }
}

fn is_unwinder(file: &[u8]) -> bool {
    Manifest::of_plugin(file).is_ok_and(|manifest| manifest.unwinder.is_some())
}

fn not_a_plugin(fault: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("this is not a usable plugin: {fault}"))
}
