//! Requests to one repository. Each is bounded in time and memory, and its failure is put into words.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hiprofiler_signature::oci::{Descriptor, Digest};
use hiprofiler_text::{size, truncated};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Fault, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, ImageIndexEntry, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciImageIndex,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, RegistryOperation};
use tokio_stream::StreamExt;

use crate::Reference;
use crate::credentials::{self, Login};

const DEFAULT_TIMEOUT: u64 = 30;
/// The client reads manifests, tokens and errors whole, however long they are. So the process's memory is watched.
const MAX_GROWTH_BYTES: u64 = 128 << 20;
const GROWTH_INTERVAL: Duration = Duration::from_millis(10);
const MAX_QUOTED_BYTES: usize = 400;

/// How registries are reached.
#[derive(Clone, PartialEq, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "The registry")]
pub struct Access {
    /// Reach the registry without TLS
    #[arg(long)]
    pub plain_http: bool,
    /// The folder in which `docker login` keeps config.json [default: ~/.docker]
    #[arg(long, value_name = "DIR", env = "DOCKER_CONFIG", hide_env_values = true)]
    pub docker_config: Option<PathBuf>,
    /// Give up on a request to the registry that takes longer
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT, value_parser = clap::value_parser!(u64).range(1..))]
    pub timeout: u64,
    /// If it has been looked up already, for a process that may not read Docker's config.
    #[arg(skip)]
    pub login: Option<Login>,
}

impl Default for Access {
    fn default() -> Self {
        let docker_config = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        Self { plain_http: false, docker_config, timeout: DEFAULT_TIMEOUT, login: None }
    }
}

impl Access {
    /// The one for a reference's registry.
    pub async fn find_login(&self, reference: &Reference) -> Result<Login> {
        if let Some(login) = &self.login {
            return Ok(login.clone());
        }
        let (folder, host) = (self.docker_config.clone(), reference.0.registry().to_owned());
        let found = tokio::task::spawn_blocking(move || credentials::find(folder.as_deref(), &host));
        let found = tokio::time::timeout(Duration::from_secs(self.timeout), found).await;
        Ok(found.ok().context("Docker's credential helper does not answer")??)
    }
}

/// The repository of one reference.
pub struct Registry {
    pub(crate) reference: Reference,
    client: Client,
    auth: RegistryAuth,
    why_refused: String,
    timeout: u64,
}

impl Registry {
    /// Logs in, with the right to pull.
    pub async fn to_pull(reference: &Reference, access: &Access) -> Result<Self> {
        Self::open(reference, access, RegistryOperation::Pull).await
    }

    /// Logs in, with the right to push.
    pub async fn to_push(reference: &Reference, access: &Access) -> Result<Self> {
        Self::open(reference, access, RegistryOperation::Push).await
    }

    async fn open(reference: &Reference, access: &Access, operation: RegistryOperation) -> Result<Self> {
        choose_tls();
        let config = ClientConfig {
            protocol: if access.plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
            use_monolithic_push: true,
            user_agent: concat!("hiprofiler/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        let client = Client::try_from(config)
            .context("this machine trusts no certificate: install ca-certificates, or set SSL_CERT_FILE")?;
        let Login { password, why_refused } = access.find_login(reference).await?;
        let auth = password.map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
        let registry = Self { reference: reference.clone(), client, auth, why_refused, timeout: access.timeout };
        let token = registry.ask(registry.client.auth(&reference.0, &registry.auth, operation)).await?;
        // The client would panic on it.
        ensure!(!token.unwrap_or_default().contains(char::is_control), "the registry gave a token that is not text");
        Ok(registry)
    }

    /// `None` if the registry has no such manifest. One that is asked for by digest has that digest.
    pub(crate) async fn manifest(&self, at: &oci_client::Reference) -> Result<Option<Vec<u8>>> {
        let accepted = [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
        self.ask(async {
            match self.client.pull_manifest_raw(at, &self.auth, &accepted).await {
                Err(fault) if is_absence(&fault) => Ok(None),
                pulled => pulled.map(|(manifest, _)| Some(manifest.into())),
            }
        })
        .await
    }

    /// From the referrers API, or else from the tag that stands in for it.
    pub(crate) async fn referrers(&self, subject: &Digest) -> Result<Vec<ImageIndexEntry>> {
        let listed = self.ask(async {
            match self.client.pull_referrers(&self.reference.at(subject), None).await {
                // The client turns to the tag only after a 404, and registries have other ways to lack an API.
                Err(Fault::RegistryError { .. } | Fault::ServerError { code: 400..500, .. }) => Ok(None),
                listed => listed.map(|index| Some(index.manifests)),
            }
        });
        if let Some(listed) = listed.await? {
            return Ok(listed);
        }
        let index = self.manifest(&self.reference.referrers_tag(subject)).await?;
        let index = index.and_then(|json| serde_json::from_slice::<OciImageIndex>(&json).ok());
        Ok(index.map(|index| index.manifests).unwrap_or_default())
    }

    /// Reads no more than the descriptor's size, which the caller has checked.
    pub(crate) async fn blob(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        let (mut content, digest) = (Vec::new(), blob.digest.to_string());
        let download = async {
            let mut pieces = self.client.pull_blob_stream(&self.reference.0, &*digest).await?.stream;
            while content.len() as u64 <= blob.size
                && let Some(Ok(piece)) = pieces.next().await
            {
                content.extend_from_slice(&piece);
            }
            Ok(())
        };
        self.ask_for(blob.size, download).await?;
        let (got, expected) = (content.len() as u64, blob.size);
        ensure!(got >= expected, "the download was cut short, after {got} of {expected} bytes: try again");
        ensure!(got == expected, "the registry sent more than the {expected} bytes that the manifest announces");
        ensure!(
            Digest::of(&content) == blob.digest,
            "the download does not have the digest {digest}, so it was changed in the registry or on its way"
        );
        Ok(content)
    }

    pub(crate) async fn put_blob(&self, content: &[u8]) -> Result<()> {
        let digest = Digest::of(content).to_string();
        let upload = self.client.push_blob(&self.reference.0, content.to_vec(), &digest);
        self.ask_for(content.len() as u64, upload).await.map(drop)
    }

    pub(crate) async fn put_manifest(&self, at: &oci_client::Reference, media_type: &str, json: &[u8]) -> Result<()> {
        self.ask(self.client.push_manifest_raw(at, json.to_vec(), media_type.parse()?)).await.map(drop)
    }

    async fn ask<T>(&self, request: impl Future<Output = Result<T, Fault>>) -> Result<T> {
        self.ask_for(0, request).await
    }

    async fn ask_for<T>(&self, expected_bytes: u64, request: impl Future<Output = Result<T, Fault>>) -> Result<T> {
        let most = resident_bytes().saturating_add(expected_bytes.saturating_mul(2)).saturating_add(MAX_GROWTH_BYTES);
        let flood = async {
            while resident_bytes() <= most {
                tokio::time::sleep(GROWTH_INTERVAL).await;
            }
        };
        tokio::select! {
            answer = request => answer.map_err(|fault| self.in_words(fault)),
            () = flood => bail!("the registry's answer is over the limit of {}", size(MAX_GROWTH_BYTES)),
            () = tokio::time::sleep(Duration::from_secs(self.timeout)) => {
                bail!("the registry did not finish a request in {} s: try again, or raise --timeout", self.timeout)
            }
        }
    }

    fn in_words(&self, fault: Fault) -> anyhow::Error {
        let host = self.reference.0.registry();
        let is_refusal = has_code(&fault, &[OciErrorCode::Denied, OciErrorCode::Unauthorized]);
        let is_refusal = is_refusal
            || matches!(
                fault,
                Fault::UnauthorizedError { .. }
                    | Fault::AuthenticationFailure(_)
                    | Fault::ServerError { code: 401 | 403, .. }
            );
        if is_refusal {
            return anyhow!("{}: run `docker login {host}`, or pass --docker-config", self.why_refused);
        }
        let Fault::RequestError(_) = fault else {
            let said = fault.to_string();
            return anyhow!("{}", truncated(&said, MAX_QUOTED_BYTES).replace('\n', " "));
        };
        let cause = anyhow::Error::from(fault).root_cause().to_string();
        let remedy = match &cause {
            cause if cause.contains("corrupt message") => ". If it has no TLS, pass --plain-http",
            cause if cause.contains("UnknownIssuer") => ". Set SSL_CERT_FILE to the certificate of its authority",
            _ => "",
        };
        anyhow!("the connection to {host} failed: {cause}{remedy}")
    }
}

fn is_absence(fault: &Fault) -> bool {
    let codes = [OciErrorCode::ManifestUnknown, OciErrorCode::NameUnknown, OciErrorCode::NotFound];
    has_code(fault, &codes) || matches!(fault, Fault::ServerError { code: 404, .. })
}

fn has_code(fault: &Fault, codes: &[OciErrorCode]) -> bool {
    matches!(fault, Fault::RegistryError { envelope, .. } if envelope.errors.iter().any(|it| codes.contains(&it.code)))
}

fn resident_bytes() -> u64 {
    memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem as u64)
}

/// Call it before any HTTP client is made.
pub fn choose_tls() {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds for a device with only a C compiler"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
