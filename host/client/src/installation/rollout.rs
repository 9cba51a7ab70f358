//! Installing with nobody to ask, as the agent does.

use anyhow::{Context, Result};
use hiprofiler_protos::v1::Plugin;
use hiprofiler_registry::{Access, Reference, Registry};

use super::{Installation, Parcel};
use crate::connection::Client;

/// A plugin that is installed and may run.
#[derive(Debug)]
pub struct Ensured {
    pub name: String,
    pub version: String,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    Installed,
    /// The reference still names the installed file, which was not fetched again.
    Current,
    /// The registry failed, or the daemon refused what it has, so the version from before goes on.
    Kept(anyhow::Error),
}

/// Makes sure that the plugin at `reference` is installed, as far as the daemon's trust policy allows with no
/// question. It fails only when no plugin from that repository can run.
pub async fn ensure_installed(client: &mut Client, reference: &Reference, access: &Access) -> Result<Ensured> {
    let mut usable = client.plugins(Vec::new()).await?;
    usable.retain(|plugin| !plugin.built_in && plugin.disabled.is_empty());
    let installed = install(client, reference, access, &usable).await;
    installed.with_context(|| format!("cannot install {reference}")).or_else(|why| match stand_in(&usable, reference) {
        Some(plugin) => Ok(Ensured::of(plugin, Outcome::Kept(why))),
        None => Err(why),
    })
}

async fn install(client: &mut Client, reference: &Reference, access: &Access, usable: &[Plugin]) -> Result<Ensured> {
    let registry = Registry::to_pull(reference, access).await?;
    let found = registry.find().await?;
    // A registry must not be able to pass off some other installed plugin as this one.
    if let Some(same) = from_repository(usable, reference).find(|(plugin, _)| plugin.digest == found.file_digest()) {
        return Ok(Ensured::of(same.0, Outcome::Current));
    }
    let parcel = Parcel::download(&registry, found, super::size_limit(client).await?).await?;
    let installation = Installation::of_parcel(client, parcel, "its file", false).await?;
    let manifest = installation.package.manifest.clone();
    installation.upload(client, None, false).await?;
    Ok(Ensured { name: manifest.name, version: manifest.version, outcome: Outcome::Installed })
}

/// The plugin that came from this tag, or else the only one from its repository.
fn stand_in<'a>(usable: &'a [Plugin], reference: &Reference) -> Option<&'a Plugin> {
    let relatives = Vec::from_iter(from_repository(usable, reference));
    match &relatives[..] {
        [(only, _)] => Some(only),
        several => several.iter().find(|(_, source)| reference.covers(source)).map(|&(plugin, _)| plugin),
    }
}

/// Those that were installed from it, or from a file that was pulled from it, each with its own reference.
fn from_repository<'a>(plugins: &'a [Plugin], reference: &Reference) -> impl Iterator<Item = (&'a Plugin, Reference)> {
    let repository = reference.repository();
    let sources = plugins.iter().filter_map(|plugin| Some((plugin, plugin.source.rsplit(' ').next()?.parse().ok()?)));
    sources.filter(move |(_, source): &(_, Reference)| source.repository() == repository)
}

impl Ensured {
    fn of(plugin: &Plugin, outcome: Outcome) -> Self {
        Self { name: plugin.name.clone(), version: plugin.version.clone(), outcome }
    }
}
