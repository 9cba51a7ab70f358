//! The little of OCI's image manifest that plugins and signatures use.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Error, MAX_PART_BYTES};

/// The media type of a plugin's file.
pub const WASM_LAYER: &str = "application/wasm";
const ALGORITHM: &str = "sha256:";

/// `sha256:HEX`. Having been checked, it is safe in a URL and in a message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// That of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(format!("{ALGORITHM}{}", hex::encode(Sha256::digest(bytes))))
    }

    /// Without the name of the algorithm.
    pub fn hex(&self) -> &str {
        &self.0[ALGORITHM.len()..]
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let is_digest = text.strip_prefix(ALGORITHM).is_some_and(is_hex);
        is_digest.then_some(Self(text)).ok_or("a digest is not sha256: and 64 hex digits")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Names a blob or a manifest. Its `urls` are not read, so a manifest cannot send us to another host.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "OCI's own fields")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    /// That of these bytes.
    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        let (digest, size) = (Digest::of(bytes), bytes.len() as u64);
        Self { media_type: media_type.into(), digest, size, annotations: BTreeMap::new() }
    }
}

/// An image manifest.
#[derive(Debug, Deserialize)]
#[expect(missing_docs, reason = "OCI's own fields")]
pub struct Manifest {
    #[serde(default)]
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    /// Reads one. An index is taken for a manifest with no layers.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        crate::within("its OCI manifest", json, MAX_PART_BYTES)?;
        crate::parse("its OCI manifest", json)
    }

    /// The plugin's file. With two, a signature would not say which is meant.
    pub fn plugin(&self) -> Result<&Descriptor, Error> {
        let mut files = self.layers.iter().filter(|layer| layer.media_type == WASM_LAYER);
        files.next().filter(|_| files.next().is_none()).ok_or(Error::NotAPlugin)
    }
}
