//! Installing a plugin, as `plugin install` and the control page both do: what it is offered, what a grant means in
//! words, and the upload.

mod parcel;
mod rollout;

use anyhow::{Context, Result};
use hiprofiler_manifest::{Capabilities, Package};
use hiprofiler_protos::v1::install_plugin_request::{Header, Part};
use hiprofiler_protos::v1::{GetDaemonRequest, InstallPluginRequest, ReviewPluginRequest, ReviewPluginResponse};
use ts_rs::TS;

use crate::connection::Client;
use crate::messages::refusal;
pub use hiprofiler_registry as registry;
pub use hiprofiler_signature as signature;
pub use parcel::{Parcel, read_at_most, read_some};
pub use rollout::{Ensured, Fetched, Order, Outcome, ensure_installed};

const PIECE_BYTES: usize = 256 << 10;

/// A plugin that has been read, and compared with the installed version.
pub struct Installation {
    pub package: Package,
    /// What it asks for, less what the installed version was denied.
    pub offered: Capabilities,
    /// The name of the trusted key that signed it.
    pub signer: Option<String>,
    /// What the daemon wants the operator to agree to. Each phrase follows "consent to".
    pub questions: Vec<String>,
    /// The installed version, and its grant.
    pub installed: Option<(String, Capabilities)>,
    parcel: Parcel,
}

/// What the operator is asked to consent to. Each phrase follows "It may".
#[derive(serde::Serialize, TS)]
pub struct Review {
    #[ts(type = "Record<string, boolean | number | string[]>")]
    pub granted: Capabilities,
    pub allowed: Vec<String>,
    /// Asked for, and not granted.
    pub withheld: Vec<String>,
    /// Granted, and not to the installed version.
    pub gained: Vec<String>,
    pub warnings: Vec<String>,
}

/// The largest plugin that the daemon takes, in bytes.
pub async fn size_limit(client: &mut Client) -> Result<u64> {
    Ok(client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner().max_upload_bytes)
}

pub fn too_large(shown: &str, limit: u64) -> String {
    format!("{shown} is over the limit of {} (`upload_mib` in the daemon's settings)", hiprofiler_text::size(limit))
}

impl Installation {
    /// `shown` names the file in an error. `reset_grant` forgets how the installed version's grant was narrowed.
    pub async fn prepare(client: &mut Client, file: Vec<u8>, shown: &str, reset_grant: bool) -> Result<Self> {
        Self::of_parcel(client, Parcel::unsigned(file, shown.as_ref()), shown, reset_grant).await
    }

    /// As [`prepare`](Self::prepare). It fails if the daemon would refuse the parcel whatever the operator says.
    pub async fn of_parcel(client: &mut Client, parcel: Parcel, shown: &str, reset_grant: bool) -> Result<Self> {
        let package = Package::read(&parcel.file).with_context(|| format!("{shown} is not a usable plugin"))?;
        let asked = &package.manifest.capabilities;
        let (mut offered, mut news, mut installed) = (asked.clone(), asked.in_words(), None);
        let plugins = client.plugins(Vec::new()).await?;
        if let Some(old) = plugins.into_iter().find(|old| old.name == package.manifest.name && !old.built_in) {
            let (requested, granted) =
                (Capabilities::from_toml(&old.requested)?, Capabilities::from_toml(&old.granted)?);
            if !reset_grant {
                offered = asked.narrowed_as_before(&requested, &granted);
                news = asked.beyond(&requested);
            }
            installed = Some((old.version, granted));
        }
        let request = ReviewPluginRequest {
            name: package.manifest.name.clone(),
            version: package.manifest.version.clone(),
            digest: package.digest.clone(),
            requested: asked.to_toml(),
            source: parcel.source.clone(),
            signatures: parcel.signatures_json().into(),
        };
        let ReviewPluginResponse { signer, questions } = match client.api.review_plugin(request).await {
            Err(status) if status.code() == tonic::Code::Unimplemented => {
                anyhow::ensure!(parcel.signatures.is_none(), "this daemon cannot verify signatures: upgrade it");
                ReviewPluginResponse { signer: String::new(), questions: news }
            }
            answer => answer.map_err(refusal)?.into_inner(),
        };
        let signer = Some(signer).filter(|name| !name.is_empty());
        Ok(Self { package, offered, signer, questions, installed, parcel })
    }

    /// What it comes to when the operator is willing to give this much.
    pub fn review(&self, willing: &Capabilities) -> Review {
        let asked = &self.package.manifest.capabilities;
        let granted = asked.intersection(willing);
        let unserved = granted.files.iter().filter(|pattern| !hiprofiler_served::is_served(pattern));
        Review {
            allowed: granted.in_words(),
            withheld: asked.beyond(&granted),
            gained: self.installed.as_ref().map(|(_, before)| granted.beyond(before)).unwrap_or_default(),
            warnings: unserved.map(|pattern| format!("no plugin can read {pattern}, whatever it is granted")).collect(),
            granted,
        }
    }

    /// Without a grant, the daemon takes it only if it has no question.
    pub async fn upload(self, client: &mut Client, grant: Option<&Capabilities>, replace_built_in: bool) -> Result<()> {
        let signatures = self.parcel.signatures_json().into();
        let Parcel { file, source, .. } = self.parcel;
        let grant = grant.map(Capabilities::to_toml);
        let header = Header { size: file.len() as u64, grant, replace_built_in, source, signatures };
        let pieces = file.chunks(PIECE_BYTES).map(|piece| Part::Content(piece.to_vec().into()));
        let parts = [Part::Header(header)].into_iter().chain(pieces);
        let parts: Vec<_> = parts.map(|part| InstallPluginRequest { part: Some(part) }).collect();
        client.api.install_plugin(tokio_stream::iter(parts)).await.map(drop).map_err(refusal)
    }
}
