//! A signer's public key.

use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, MAX_PART_BYTES};

const LABEL: &str = "PUBLIC KEY";
/// DER has one encoding for each value, so every P-256 SubjectPublicKeyInfo is this and then its point.
const P256_HEADER: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const POINT_BYTES: usize = 65;

/// An ECDSA P-256 key, which is what `cosign generate-key-pair` makes. It is serialized as PEM.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey {
    der: Vec<u8>,
}

impl PublicKey {
    /// Reads a `cosign.pub`.
    pub fn from_pem(bytes: &[u8]) -> Result<Self, Error> {
        let fault = |why: &str| Error::Malformed("the key", why.into());
        crate::within("the key", bytes, MAX_PART_BYTES)?;
        let text = hiprofiler_encoding::decode_text(bytes).replace(hiprofiler_encoding::NO_BREAK_SPACE, " ");
        match pem::parse_many(text).unwrap_or_default().as_slice() {
            [block] if block.tag() == LABEL => match block.contents().strip_prefix(P256_HEADER) {
                Some(point) if point.len() == POINT_BYTES => Ok(Self::from_point(point)),
                _ => Err(fault("it is not an ECDSA P-256 key: make one with `cosign generate-key-pair`")),
            },
            [block] if block.tag().contains("PRIVATE") => {
                Err(fault("it is a private key: give the public one, such as cosign.pub"))
            }
            [_, _, ..] => Err(fault("the file has several keys: give each a file of its own")),
            _ => Err(fault("a public key is PEM that begins -----BEGIN PUBLIC KEY-----, as cosign.pub does")),
        }
    }

    /// From its uncompressed point.
    pub fn from_point(point: &[u8]) -> Self {
        Self { der: [P256_HEADER, point].concat() }
    }

    /// As in a `cosign.pub`.
    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new(LABEL, &*self.der), config)
    }

    /// SHA-256 of its DER, in hex.
    pub fn fingerprint(&self) -> String {
        hex::encode(self.hash())
    }

    pub(crate) fn hash(&self) -> [u8; 32] {
        Sha256::digest(&self.der).into()
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.der[P256_HEADER.len()..]);
        key.verify(message, signature).is_ok()
    }
}

impl TryFrom<String> for PublicKey {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        Self::from_pem(text.as_bytes())
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_pem()
    }
}
