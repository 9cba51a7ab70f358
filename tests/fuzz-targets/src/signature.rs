//! What a registry sends as a plugin's manifest and signatures, and what the daemon then reads as root.

use hiprofiler_signature::oci::Manifest;
use hiprofiler_signature::{Format, PublicKey, Signature, Signatures};
use prost::Message;

use crate::Target;

/// Nothing verifies but the one manifest that the key has signed, and what is read survives being stored.
pub const TARGET: Target = Target { check, seeds };

/// cosign 3.0.4 made these. The private key is gone, so no input can have its signature of anything else.
macro_rules! seed {
    ($name:literal) => {
        include_bytes!(concat!("../seeds/cosign/", $name)).to_vec()
    };
}

#[derive(Clone, Message)]
struct Input {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    manifest: Vec<u8>,
    /// The manifest that lists `layer`.
    #[prost(bytes = "vec", tag = "3")]
    listing: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    layer: Vec<u8>,
    /// A whole `.signatures` file.
    #[prost(bytes = "vec", tag = "5")]
    stored: Vec<u8>,
}

impl Input {
    fn pulled(&self) -> Signatures {
        let layers = Manifest::parse(&self.listing).map(|listing| listing.layers).unwrap_or_default();
        let read = |format| Signature::from_layer(format, layers.first()?, &self.layer).ok();
        let signatures = [Format::SimpleSigning, Format::Bundle].into_iter().filter_map(read).collect();
        Signatures { source: String::new(), manifest: self.manifest.clone(), signatures }
    }
}

/// Whether the seeds' key vouches for the file that the manifest names.
fn verifies(signatures: &Signatures) -> bool {
    let manifest = Manifest::parse(&signatures.manifest).ok();
    let file = manifest.as_ref().and_then(|manifest| manifest.plugin().ok()).map_or("", |layer| layer.digest.hex());
    let key = PublicKey::from_pem(&seed!("key.pub")).unwrap();
    assert!(signatures.verify(&format!("{file}0"), [&key]).is_err());
    signatures.verify(file, [&key]).is_ok()
}

fn check(bytes: &[u8]) {
    let Ok(input) = Input::decode(bytes) else { return };
    if let Ok(key) = PublicKey::from_pem(&input.key) {
        assert_eq!(PublicKey::from_pem(key.to_pem().as_bytes()), Ok(key));
    }
    for signatures in Signatures::from_json(&input.stored).into_iter().chain([input.pulled()]) {
        assert!(!verifies(&signatures) || signatures.manifest == seed!("plugin.manifest"));
        assert_eq!(Signatures::from_json(&signatures.to_json()), Ok(signatures));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let both = [(seed!("simple.manifest"), seed!("simple.layer")), (seed!("bundle.manifest"), seed!("bundle.layer"))];
    let input = |(listing, layer)| {
        let input =
            Input { key: seed!("key.pub"), manifest: seed!("plugin.manifest"), listing, layer, stored: Vec::new() };
        assert!(verifies(&input.pulled()));
        Input { stored: input.pulled().to_json(), ..input }.encode_to_vec()
    };
    both.map(input).into()
}
