//! One signature, in either of cosign's formats.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::oci::{Descriptor, Digest};
use crate::{Error, MAX_PART_BYTES, PublicKey, base64_text};

/// What tells a signature from the attestations that the same key makes, such as a list of vulnerabilities.
pub const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const STATEMENT: &str = "https://in-toto.io/Statement/v1";
const STATEMENT_PAYLOAD: &str = "application/vnd.in-toto+json";
const SIMPLE_TYPE: &str = "cosign container image signature";
const SIMPLE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

/// How a signature is laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// cosign 2's: a layer under the tag `sha256-HEX.sig`, with the signature in an annotation.
    SimpleSigning,
    /// cosign 3's: a referrer whose layer has an in-toto statement in a DSSE envelope.
    Bundle,
}

impl Format {
    /// That of the layer that holds it.
    pub const fn media_type(self) -> &'static str {
        match self {
            Self::SimpleSigning => "application/vnd.dev.cosign.simplesigning.v1+json",
            Self::Bundle => "application/vnd.dev.sigstore.bundle.v0.3+json",
        }
    }

    /// The bytes that the key signs.
    fn message(self, payload: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::SimpleSigning => payload.into(),
            Self::Bundle => {
                let head = format!("DSSEv1 {} {STATEMENT_PAYLOAD} {} ", STATEMENT_PAYLOAD.len(), payload.len());
                [head.as_bytes(), payload].concat().into()
            }
        }
    }
}

/// A claim that a manifest is good, and a key's signature of that claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Its layout.
    pub format: Format,
    #[serde(with = "base64_text")]
    payload: Vec<u8>,
    #[serde(with = "base64_text")]
    signature: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    dsse_envelope: Envelope,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(with = "base64_text")]
    payload: Vec<u8>,
    signatures: [EnvelopeSignature; 1],
}

#[derive(Deserialize)]
struct EnvelopeSignature {
    #[serde(with = "base64_text")]
    sig: Vec<u8>,
}

impl Signature {
    /// Signs the manifest `subject` of `repository`. `sign` gives an ECDSA signature in ASN.1.
    pub fn new<E>(
        format: Format,
        repository: &str,
        subject: &Digest,
        sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let payload = match format {
            Format::SimpleSigning => json!({
                "critical": {
                    "identity": { "docker-reference": repository },
                    "image": { "docker-manifest-digest": subject },
                    "type": SIMPLE_TYPE,
                },
                "optional": null,
            }),
            Format::Bundle => json!({
                "_type": STATEMENT,
                "subject": [{ "digest": { "sha256": subject.hex() }, "annotations": {} }],
                "predicateType": SIGN_PREDICATE,
                "predicate": {},
            }),
        };
        let payload = payload.to_string().into_bytes();
        Ok(Self { format, signature: sign(&format.message(&payload))?, payload })
    }

    /// Reads one from a layer of this format.
    pub fn from_layer(format: Format, layer: &Descriptor, content: &[u8]) -> Result<Self, Error> {
        let what = "a signature";
        crate::within(what, content, MAX_PART_BYTES)?;
        match format {
            Format::SimpleSigning => {
                let text = layer.annotations.get(SIMPLE_ANNOTATION);
                let signature = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
                let signature = signature.ok_or(Error::Malformed(what, "its annotation is not base64".into()))?;
                Ok(Self { format, payload: content.to_vec(), signature })
            }
            Format::Bundle => {
                let Envelope { payload, signatures: [only] } = crate::parse::<Bundle>(what, content)?.dsse_envelope;
                Ok(Self { format, payload, signature: only.sig })
            }
        }
    }

    /// The layer that holds it, and that layer's content.
    pub fn to_layer(&self, key: &PublicKey) -> (Descriptor, Vec<u8>) {
        let signature = BASE64_STANDARD.encode(&self.signature);
        let (content, annotation) = match self.format {
            Format::SimpleSigning => (self.payload.clone(), Some((SIMPLE_ANNOTATION.to_owned(), signature))),
            Format::Bundle => {
                let bundle = json!({
                    "mediaType": self.format.media_type(),
                    "verificationMaterial": { "publicKey": { "hint": BASE64_STANDARD.encode(key.hash()) } },
                    "dsseEnvelope": {
                        "payload": BASE64_STANDARD.encode(&self.payload),
                        "payloadType": STATEMENT_PAYLOAD,
                        "signatures": [{ "sig": signature }],
                    },
                });
                (bundle.to_string().into_bytes(), None)
            }
        };
        let mut layer = Descriptor::of(self.format.media_type(), &content);
        layer.annotations.extend(annotation);
        (layer, content)
    }

    /// The manifest that `key` vouches for with it, if any. The claim is parsed only once it is known to be the key's.
    pub fn subject_by(&self, key: &PublicKey) -> Option<Digest> {
        if !key.has_signed(&self.format.message(&self.payload), &self.signature) {
            return None;
        }
        let claim: Value = serde_json::from_slice(&self.payload).ok()?;
        let digest = match self.format {
            Format::SimpleSigning if claim["critical"]["type"] == SIMPLE_TYPE => {
                claim["critical"]["image"]["docker-manifest-digest"].as_str()?.to_owned()
            }
            Format::Bundle if claim["_type"] == STATEMENT && claim["predicateType"] == SIGN_PREDICATE => {
                format!("sha256:{}", claim["subject"][0]["digest"]["sha256"].as_str()?)
            }
            _ => return None,
        };
        digest.try_into().ok()
    }
}
