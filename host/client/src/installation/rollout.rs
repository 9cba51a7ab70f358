//! Installing with nobody to ask, as the agent does.

use anyhow::{Context, Result};
use hiprofiler_protos::v1::Plugin;
use hiprofiler_registry::{Access, Reference, Registry};
use hiprofiler_signature::Signatures;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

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

/// What is to be fetched. It can be sent to a process that has no privileges.
#[derive(Serialize, Deserialize)]
pub struct Order {
    reference: String,
    access: Access,
    /// Of the files that are installed from its repository.
    digests: Vec<String>,
    most_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Fetched {
    /// The reference names the file with this digest.
    Known(String),
    New {
        file: ByteBuf,
        signatures: ByteBuf,
    },
}

impl Order {
    pub async fn fetch(self) -> Result<Fetched> {
        let registry =
            Registry::to_pull(&self.reference.parse().map_err(anyhow::Error::msg::<String>)?, &self.access).await?;
        let found = registry.find().await?;
        if let Some(known) = self.digests.into_iter().find(|digest| *digest == found.file_digest()) {
            return Ok(Fetched::Known(known));
        }
        let (file, signatures) = registry.download(found, self.most_bytes).await?;
        Ok(Fetched::New { file: file.into(), signatures: signatures.to_json().into() })
    }
}

/// Makes sure that the plugin at `reference` is installed, as far as the daemon's trust policy allows with no
/// question. It fails only when no plugin from that repository can run. `fetch` has [`Order::fetch`] run somewhere.
pub async fn ensure_installed(
    client: &mut Client,
    reference: &Reference,
    access: &Access,
    fetch: impl AsyncFnOnce(Order) -> Result<Fetched>,
) -> Result<Ensured> {
    let mut usable = client.plugins(Vec::new()).await?;
    usable.retain(|plugin| !plugin.built_in && plugin.disabled.is_empty());
    let installed = install(client, reference, access, &usable, fetch).await;
    installed.with_context(|| format!("cannot install {reference}")).or_else(|why| match stand_in(&usable, reference) {
        Some(plugin) => Ok(Ensured::of(plugin, Outcome::Kept(why))),
        None => Err(why),
    })
}

async fn install(
    client: &mut Client,
    reference: &Reference,
    access: &Access,
    usable: &[Plugin],
    fetch: impl AsyncFnOnce(Order) -> Result<Fetched>,
) -> Result<Ensured> {
    // A registry must not be able to pass off some other installed plugin as this one.
    let relatives = Vec::from_iter(from_repository(usable, reference).map(|(plugin, _)| plugin));
    let access = Access { login: Some(access.find_login(reference).await?), ..access.clone() };
    let (digests, most_bytes) =
        (relatives.iter().map(|it| it.digest.clone()).collect(), super::size_limit(client).await?);
    let parcel = match fetch(Order { reference: reference.to_string(), access, digests, most_bytes }).await? {
        Fetched::Known(digest) => {
            let same =
                relatives.iter().find(|it| it.digest == digest).context("its digest is of no installed plugin")?;
            return Ok(Ensured::of(same, Outcome::Current));
        }
        Fetched::New { file, signatures } => {
            let signatures = Signatures::from_json(&signatures)?;
            Parcel { file: file.into_vec(), source: signatures.source.clone(), signatures: Some(signatures) }
        }
    };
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
