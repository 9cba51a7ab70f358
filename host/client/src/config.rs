//! Reads a config, and binds each plugin's block with the schema that the daemon has for it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hiprofiler_config::Document;
use hiprofiler_protos::upstream::CreateSessionRequest;
use hiprofiler_protos::v1::CheckConfigRequest;

use crate::connection::{Client, Target, config_type};
use crate::messages::{self, refusal};

pub const MAX_BYTES: u64 = 4 << 20;
/// Upstream looks for a config with a bare name here.
const UPSTREAM_FOLDER: &str = "/data/local/tmp";

pub struct Config {
    /// For messages.
    name: String,
    document: Document,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let upstreams = Path::new(UPSTREAM_FOLDER).join(path);
        let is_bare_name = path.parent() == Some(Path::new(""));
        let (name, source): (String, Box<dyn Read>) = if path == Path::new("-") {
            ("the config".into(), Box::new(std::io::stdin()))
        } else {
            let path = if is_bare_name && !path.exists() && upstreams.exists() { &upstreams } else { path };
            let file =
                std::fs::File::open(path).with_context(|| format!("cannot read the config {}", path.display()))?;
            (path.display().to_string(), Box::new(file))
        };
        let bytes = Self::read_bytes(&name, source)?;
        Self::parse(name, &bytes)
    }

    pub fn read_bytes(name: &str, source: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is over {} MiB, so it is hardly a config", MAX_BYTES >> 20);
        Ok(bytes)
    }

    pub fn parse(name: String, bytes: &[u8]) -> Result<Self> {
        let document = Document::parse(bytes).with_context(|| name.clone())?;
        ensure!(!document.is_empty(), "{name} is empty: it needs a plugin_configs block");
        Ok(Self { name, document })
    }

    pub async fn to_request(&self, client: &mut Client) -> Result<CreateSessionRequest> {
        let plugins = client.plugins(self.document.plugin_names()).await?;
        let (request, warnings) =
            self.document.to_request(&|name| config_type(&plugins, name)).with_context(|| self.name.clone())?;
        warnings.iter().for_each(|warning| messages::warning(&format!("{}: {warning}", self.name)));
        Ok(request)
    }

    /// Makes every check that a capture would, short of starting the plugins.
    pub async fn check(self, target: &Target) -> Result<()> {
        let mut client = target.connect().await?;
        let request = CheckConfigRequest { request: Some(self.to_request(&mut client).await?) };
        let checked = client.api.check_config(request).await.map_err(refusal)?.into_inner();
        checked.warnings.iter().for_each(|warning| messages::warning(warning));
        Ok(())
    }
}
