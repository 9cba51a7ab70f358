//! cosign's signatures, made with keys. One signs the digest of an OCI manifest, and that manifest names the digest of
//! the plugin's file. [`Signatures`] keeps the manifest and what signs it, so the chain can be followed with no
//! registry.

mod key;
pub mod oci;
mod signature;

use serde::{Deserialize, Serialize};

pub use key::PublicKey;
pub use signature::{Format, SIGN_PREDICATE, Signature};

/// The most signatures that one plugin may have.
pub const MAX_SIGNATURES: usize = 64;
/// The size of an OCI manifest, of one signature, and of a key's file.
pub const MAX_PART_BYTES: usize = 64 << 10;
/// The size of [`Signatures`] as JSON.
pub const MAX_BYTES: usize = 1 << 20;

/// Why a plugin's signatures or a key cannot be accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0} cannot be read: {1}")]
    Malformed(&'static str, String),
    #[error("{0} is over the limit of {1} bytes")]
    TooLarge(&'static str, usize),
    #[error("it has more than {MAX_SIGNATURES} signatures")]
    TooMany,
    #[error("it is not a plugin, which has exactly one layer of the type {}", oci::WASM_LAYER)]
    NotAPlugin,
    #[error("its file is not the one that was signed: it has sha256 {found}, and its manifest names {expected}")]
    Changed { expected: String, found: String },
    #[error("its signature is for another plugin, whose manifest is {0}")]
    ForAnother(String),
    #[error("it is not signed")]
    Unsigned,
    #[error("it is signed, but not by a trusted key")]
    UnknownSigner,
}

/// All that is needed to verify one plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signatures {
    /// Where it was pulled from. Nothing signs this.
    pub source: String,
    /// The OCI manifest, byte for byte.
    #[serde(with = "base64_text")]
    pub manifest: Vec<u8>,
    /// Anyone who can push can add one, so none is believed until it is verified.
    pub signatures: Vec<Signature>,
}

impl Signatures {
    /// Reads what [`to_json`](Self::to_json) writes.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Error> {
        let what = "the list of its signatures";
        within(what, bytes, MAX_BYTES)?;
        let read: Self = parse(what, hiprofiler_encoding::decode_text(bytes).as_bytes())?;
        if read.signatures.len() > MAX_SIGNATURES { Err(Error::TooMany) } else { Ok(read) }
    }

    /// The form in which they are stored beside a plugin, and sent to a daemon.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("strings are always valid JSON")
    }

    /// The positions of those `keys` that signed the file with this SHA-256. There is at least one.
    pub fn verify<'a>(
        &self,
        file_digest: &str,
        keys: impl IntoIterator<Item = &'a PublicKey>,
    ) -> Result<Vec<usize>, Error> {
        let manifest = oci::Manifest::parse(&self.manifest)?;
        let expected = manifest.plugin()?.digest.hex();
        if expected != file_digest {
            return Err(Error::Changed { expected: expected.into(), found: file_digest.into() });
        }
        let ours = oci::Digest::of(&self.manifest);
        let mut signers = Vec::new();
        let mut fault = if self.signatures.is_empty() { Error::Unsigned } else { Error::UnknownSigner };
        for (position, key) in keys.into_iter().enumerate() {
            for subject in self.signatures.iter().filter_map(|signature| signature.subject_by(key)) {
                if subject == ours {
                    signers.push(position);
                    break;
                }
                fault = Error::ForAnother(subject.to_string());
            }
        }
        if signers.is_empty() { Err(fault) } else { Ok(signers) }
    }
}

fn within(what: &'static str, bytes: &[u8], limit: usize) -> Result<(), Error> {
    if bytes.len() > limit { Err(Error::TooLarge(what, limit)) } else { Ok(()) }
}

fn parse<T: serde::de::DeserializeOwned>(what: &'static str, json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::Malformed(what, error.to_string()))
}

/// Bytes in JSON, for `#[serde(with)]`.
pub mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    /// Reads standard base64.
    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
