//! A server, and how to be let in.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use reqwest::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::values::{File, Url, Within};
use crate::network::{Access, Tls};

const GRPC_PORT: u16 = 4317;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoint {
    pub url: Option<Url>,
    pub protocol: Option<Protocol>,
    pub(super) gzip: Option<bool>,
    pub(super) timeout_ms: Option<Within<1, 600_000>>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) header_files: BTreeMap<String, File>,
    pub(super) token_file: Option<File>,
    pub(super) username: Option<String>,
    pub(super) password_file: Option<File>,
    pub(super) ca_file: Option<File>,
    pub(super) certificate_file: Option<File>,
    pub(super) key_file: Option<File>,
    /// Whether nothing is to be added to the URL's path.
    #[serde(skip)]
    pub is_exact: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub enum Protocol {
    #[serde(rename = "grpc")]
    Grpc,
    #[serde(rename = "http/protobuf", alias = "http")]
    Http,
}

impl std::str::FromStr for Protocol {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        toml::Value::from(text).try_into().ok().context("the protocols are grpc and http/protobuf")
    }
}

impl Endpoint {
    pub fn url(&self) -> Result<&Url> {
        self.url.as_ref().context("it has no url")
    }

    pub fn is_grpc(&self) -> bool {
        let is_its_port = || self.url.as_ref().is_some_and(|url| url.0.port() == Some(GRPC_PORT));
        self.protocol.map_or_else(is_its_port, |protocol| protocol == Protocol::Grpc)
    }

    pub fn takes_gzip(&self) -> bool {
        self.gzip != Some(false)
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.username.is_some() == self.password_file.is_some(), "username and password_file go together");
        ensure!(
            self.certificate_file.is_some() == self.key_file.is_some(),
            "certificate_file and key_file go together"
        );
        ensure!(self.username.is_none() || self.token_file.is_none(), "give token_file or username, and not both");
        self.access(self.url()?.0.to_string(), false).map(drop)
    }

    /// With what its files hold now.
    pub fn access(&self, url: String, is_grpc: bool) -> Result<Access> {
        let text = |file: &Option<File>| file.as_ref().map(File::text).transpose();
        let mut headers = BTreeMap::from_iter(self.headers.iter().map(|(name, it)| (name.to_lowercase(), it.clone())));
        for (name, file) in &self.header_files {
            headers.insert(name.to_lowercase(), file.text()?);
        }
        let basic = self.username.as_ref().zip(text(&self.password_file)?).map(|(name, password)| {
            format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{name}:{password}")))
        });
        let bearer = text(&self.token_file)?.map(|token| format!("Bearer {token}"));
        headers.extend(basic.or(bearer).map(|value| ("authorization".into(), value)));
        for (name, value) in &headers {
            ensure!(HeaderName::try_from(name).is_ok(), "{name:?} is no name for a header");
            ensure!(HeaderValue::try_from(value).is_ok(), "the header {name} must be one line of text");
        }
        let identity =
            text(&self.certificate_file)?.zip(text(&self.key_file)?).map(|(it, key)| format!("{it}\n{key}\n"));
        let tls = Tls { is_used: url.starts_with("https:"), authorities: text(&self.ca_file)?, identity, is_grpc };
        Ok(Access { url, headers, tls, timeout_ms: self.timeout_ms.map_or(10_000, |it| it.0) })
    }
}
