//! A signer's private key.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use hiprofiler_encoding::{NO_BREAK_SPACE, decode_text};
use hiprofiler_signature::{MAX_PART_BYTES, PublicKey, base64_text};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use serde::Deserialize;

const PASSWORD_VARIABLE: &str = "COSIGN_PASSWORD";
/// scrypt's N times r times p. cosign's strongest setting is a quarter of this, which takes 512 MiB.
const MAX_COST: u64 = 1 << 22;

/// An ECDSA P-256 key.
pub struct PrivateKey(EcdsaKeyPair);

/// What is inside cosign's PEM: PKCS #8 in a NaCl secretbox, whose key comes from scrypt.
#[derive(Deserialize)]
struct Encrypted {
    kdf: Derivation,
    cipher: Cipher,
    #[serde(with = "base64_text")]
    ciphertext: Vec<u8>,
}

#[derive(Deserialize)]
struct Derivation {
    params: Cost,
    #[serde(with = "base64_text")]
    salt: Vec<u8>,
}

#[derive(Deserialize)]
struct Cost {
    #[serde(rename = "N")]
    n: u32,
    r: u8,
    p: u8,
}

#[derive(Deserialize)]
struct Cipher {
    #[serde(with = "base64_text")]
    nonce: Vec<u8>,
}

impl PrivateKey {
    /// Reads a file, or `env://VARIABLE`: cosign's encrypted key, or plain PKCS #8. The password is `COSIGN_PASSWORD`,
    /// or is asked for.
    pub fn open(place: &str) -> Result<Self> {
        // It would be repeated in the error, and so in a CI's log.
        ensure!(!place.contains("PRIVATE KEY"), "--key takes a file or env://VARIABLE, and not the key itself");
        read(place).and_then(|text| Self::from_pem(&text)).with_context(|| format!("cannot use the key {place}"))
    }

    fn from_pem(text: &str) -> Result<Self> {
        let block = pem::parse(text.replace(NO_BREAK_SPACE, " "));
        let block = block.ok().context("it is not PEM: make a key with `cosign generate-key-pair`")?;
        let pkcs8 = match block.tag() {
            "ENCRYPTED SIGSTORE PRIVATE KEY" | "ENCRYPTED COSIGN PRIVATE KEY" => {
                serde_json::from_slice::<Encrypted>(block.contents()).context("it is damaged")?.open(&password()?)?
            }
            "PRIVATE KEY" => block.into_contents(),
            "PUBLIC KEY" => bail!("it is a public key: signing takes the private one, such as cosign.key"),
            other => bail!("it is labelled {other:?}: convert it with `cosign import-key-pair`"),
        };
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &pkcs8, &SystemRandom::new());
        pair.map(Self).ok().context("it is not an ECDSA P-256 key: make one with `cosign generate-key-pair`")
    }

    /// The key that verifies its signatures.
    pub fn public(&self) -> PublicKey {
        PublicKey::from_point(self.0.public_key().as_ref())
    }

    /// An ECDSA signature, in ASN.1.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let signature =
            self.0.sign(&SystemRandom::new(), message).ok().context("there is no randomness to sign with")?;
        Ok(signature.as_ref().to_vec())
    }
}

impl Encrypted {
    fn open(&self, password: &str) -> Result<Vec<u8>> {
        let Cost { n, r, p } = self.kdf.params;
        let is_usual = n.is_power_of_two() && u64::from(n) * u64::from(r) * u64::from(p) <= MAX_COST;
        let unusual = || anyhow!("it is not encrypted as cosign does it");
        ensure!(is_usual, unusual());
        let nonce = <[u8; 24]>::try_from(&self.cipher.nonce[..]).map_err(|_| unusual())?;
        let mut key = [0; 32];
        let cost = scrypt::Params::new(n.ilog2() as u8, r.into(), p.into(), key.len()).map_err(|_| unusual())?;
        scrypt::scrypt(password.as_bytes(), &self.kdf.salt, &cost, &mut key).map_err(|_| unusual())?;
        let opened = XSalsa20Poly1305::new(&key.into()).decrypt(&nonce.into(), &self.ciphertext[..]);
        opened.ok().with_context(|| format!("the password is wrong: set {PASSWORD_VARIABLE} to the right one"))
    }
}

fn read(place: &str) -> Result<String> {
    match place.split_once("://") {
        Some(("env", name)) => {
            std::env::var(name).ok().filter(|key| !key.is_empty()).with_context(|| format!("{name} is not set"))
        }
        Some(_) => bail!("only cosign reaches a key service: push with no --key, and then run `cosign sign`"),
        None => {
            let mut bytes = Vec::new();
            std::fs::File::open(place)?.take(MAX_PART_BYTES as u64).read_to_end(&mut bytes)?;
            Ok(decode_text(&bytes))
        }
    }
}

fn password() -> Result<String> {
    match std::env::var(PASSWORD_VARIABLE) {
        Err(_) if std::io::stdin().is_terminal() => Ok(rpassword::prompt_password("The key's password: ")?),
        given => Ok(given.unwrap_or_default()),
    }
}
