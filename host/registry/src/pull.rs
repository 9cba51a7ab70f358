//! Fetching a plugin and its signatures. Nothing here says whom to trust.

use anyhow::{Context, Result, ensure};
use hiprofiler_signature::oci::{Descriptor, Digest, Manifest};
use hiprofiler_signature::{Error, Format, MAX_PART_BYTES, MAX_SIGNATURES, Signature, Signatures};
use hiprofiler_text::size;

use crate::Registry;

/// The config of an artifact that has none. cosign gives it as a signature's type in the index of referrers.
pub const EMPTY: &str = "application/vnd.oci.empty.v1+json";

/// A plugin whose manifest has been fetched. All else goes by digest, so a tag that moves meanwhile does no harm.
pub struct Found {
    manifest: Vec<u8>,
    layer: Descriptor,
}

impl Found {
    /// SHA-256 of its file, in hex.
    pub fn file_digest(&self) -> &str {
        self.layer.digest.hex()
    }
}

impl Registry {
    /// Looks up the reference.
    pub async fn find(&self) -> Result<Found> {
        let manifest = self.manifest(&self.reference.0).await?;
        let manifest = manifest.context("the registry does not have it: check the name and the tag")?;
        Ok(Found { layer: Manifest::parse(&manifest)?.plugin()?.clone(), manifest })
    }

    /// Its file and its signatures. A file over `limit` bytes is refused before any of it is fetched.
    pub async fn download(&self, Found { manifest, layer }: Found, limit: u64) -> Result<(Vec<u8>, Signatures)> {
        ensure!(
            layer.size <= limit,
            "its layer is {}, over the limit of {} (`upload_mib` in the daemon's settings)",
            size(layer.size),
            size(limit)
        );
        let digest = Digest::of(&manifest);
        let (source, signatures) = (self.reference.pinned(&digest).to_string(), self.signatures(&digest).await?);
        let signatures = Signatures { source, manifest, signatures };
        // What could not be read back is of no use.
        Signatures::from_json(&signatures.to_json())?;
        Ok((self.blob(&layer).await?, signatures))
    }

    /// Those of both formats. One that cannot be read is passed over, since it must not spoil the others.
    pub(crate) async fn signatures(&self, subject: &Digest) -> Result<Vec<Signature>> {
        let mut referrers = self.referrers(subject).await?;
        referrers
            .retain(|it| [EMPTY, Format::Bundle.media_type()].contains(&it.artifact_type.as_deref().unwrap_or(EMPTY)));
        ensure!(referrers.len() <= MAX_SIGNATURES, Error::TooMany);
        let bundles = referrers.into_iter().filter_map(|referrer| Digest::try_from(referrer.digest).ok());
        let bundles = bundles.map(|digest| (Format::Bundle, self.reference.at(&digest)));

        let mut layers = Vec::new();
        for (format, at) in bundles.chain([(Format::SimpleSigning, self.reference.signature_tag(subject))]) {
            let Some(Ok(manifest)) = self.manifest(&at).await?.as_deref().map(Manifest::parse) else { continue };
            let fits = |it: &Descriptor| it.media_type == format.media_type() && it.size <= MAX_PART_BYTES as u64;
            layers.extend(manifest.layers.into_iter().filter(fits).map(|layer| (format, layer)));
            ensure!(layers.len() <= MAX_SIGNATURES, Error::TooMany);
        }
        let mut signatures = Vec::new();
        for (format, layer) in layers {
            let content = self.blob(&layer).await.context("cannot fetch a signature")?;
            signatures.extend(Signature::from_layer(format, &layer, &content));
        }
        Ok(signatures)
    }
}
