//! Publishing a plugin, signed in both of cosign's formats so that every release of cosign verifies it.

use anyhow::{Context, Result, ensure};
use hiprofiler_signature::oci::{Descriptor, Digest, WASM_LAYER};
use hiprofiler_signature::{Format, SIGN_PREDICATE, Signature};
use oci_client::manifest::{IMAGE_CONFIG_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE};
use serde_json::{Value, json};
use wasmparser::{Parser, Payload};

use crate::pull::EMPTY;
use crate::{PrivateKey, Reference, Registry};

const WASM_CONFIG: &str = "application/vnd.wasm.config.v0+json";
/// With no real date in it, one file always has one manifest, and a second signer adds to the first.
const CREATED: &str = "1970-01-01T00:00:00Z";

impl Registry {
    /// Returns the reference with its digest. The tag moves last, so nobody finds it unsigned.
    pub async fn push(&self, file: &[u8], key: Option<&PrivateKey>) -> Result<Reference> {
        let about = hiprofiler_manifest::Manifest::of_plugin(file)?;
        let mut layer = Descriptor::of(WASM_LAYER, file);
        layer.annotations.insert("org.opencontainers.image.title".into(), format!("{}.wasm", about.name));
        let config = json!({
            "created": CREATED,
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [layer.digest],
            "component": interfaces(file)?,
        });
        let config = config.to_string().into_bytes();
        let mut manifest = image(WASM_CONFIG, &config, json!([layer]));
        manifest["annotations"] = json!({
            "org.opencontainers.image.version": about.version,
            "org.opencontainers.image.description": about.description,
        });
        let manifest = manifest.to_string().into_bytes();
        let subject = Descriptor::of(OCI_IMAGE_MEDIA_TYPE, &manifest);
        let digest = &subject.digest;
        ensure!(
            self.reference.0.digest().is_none_or(|wanted| wanted == digest.to_string()),
            "this plugin's manifest is {digest}: push it to a tag"
        );

        self.put_blob(file).await?;
        self.put_blob(&config).await?;
        self.put_manifest(&self.reference.at(digest), OCI_IMAGE_MEDIA_TYPE, &manifest).await?;
        if let Some(key) = key {
            self.sign(&subject, key).await?;
        }
        if let Some(tag) = self.reference.tag() {
            self.put_manifest(&self.reference.tagged(tag.into()), OCI_IMAGE_MEDIA_TYPE, &manifest).await?;
        }
        Ok(self.reference.pinned(digest))
    }

    async fn sign(&self, subject: &Descriptor, key: &PrivateKey) -> Result<()> {
        let (digest, public) = (&subject.digest, key.public());
        let mut ours = self.signatures(digest).await?;
        ours.retain(|signature| signature.subject_by(&public).as_ref() == Some(digest));
        for format in [Format::Bundle, Format::SimpleSigning] {
            if ours.iter().any(|signature| signature.format == format) {
                continue;
            }
            let signature = Signature::new(format, &self.reference.repository(), digest, |message| key.sign(message))?;
            let (layer, content) = signature.to_layer(&public);
            self.put_blob(&content).await?;
            match format {
                Format::Bundle => self.add_referrer(subject, layer).await?,
                Format::SimpleSigning => self.add_to_signature_tag(digest, layer).await?,
            }
        }
        Ok(())
    }

    async fn add_referrer(&self, subject: &Descriptor, layer: Descriptor) -> Result<()> {
        let kind = Format::Bundle.media_type();
        let annotations = json!({ "dev.sigstore.bundle.content": "dsse-envelope", "dev.sigstore.bundle.predicateType": SIGN_PREDICATE });
        let mut manifest = image(EMPTY, b"{}", json!([layer]));
        manifest["artifactType"] = kind.into();
        manifest["subject"] = json!(subject);
        manifest["annotations"] = annotations.clone();
        let manifest = manifest.to_string().into_bytes();
        let digest = Digest::of(&manifest);
        self.put_blob(b"{}").await?;
        self.put_manifest(&self.reference.at(&digest), OCI_IMAGE_MEDIA_TYPE, &manifest).await?;
        if self.referrers(&subject.digest).await?.iter().any(|listed| listed.digest == digest.to_string()) {
            return Ok(());
        }

        // The registry keeps no list of referrers, so its clients keep one under a tag.
        let tag = self.reference.referrers_tag(&subject.digest);
        let mut entry = json!(Descriptor::of(OCI_IMAGE_MEDIA_TYPE, &manifest));
        entry["artifactType"] = kind.into();
        entry["annotations"] = annotations;
        let entries = self.list_with(&tag, "manifests", entry).await?;
        let index = json!({ "schemaVersion": 2, "mediaType": OCI_IMAGE_INDEX_MEDIA_TYPE, "manifests": entries });
        self.put_manifest(&tag, OCI_IMAGE_INDEX_MEDIA_TYPE, index.to_string().as_bytes()).await
    }

    async fn add_to_signature_tag(&self, subject: &Digest, layer: Descriptor) -> Result<()> {
        let tag = self.reference.signature_tag(subject);
        let layers = self.list_with(&tag, "layers", json!(layer)).await?;
        let digests = Vec::from_iter(layers.iter().map(|layer| &layer["digest"]));
        let config =
            json!({ "architecture": "", "os": "", "config": {}, "rootfs": { "type": "layers", "diff_ids": digests } });
        let config = config.to_string().into_bytes();
        self.put_blob(&config).await?;
        let manifest = image(IMAGE_CONFIG_MEDIA_TYPE, &config, layers.into());
        self.put_manifest(&tag, OCI_IMAGE_MEDIA_TYPE, manifest.to_string().as_bytes()).await
    }

    /// A list from the manifest under `tag`, with all that others have put in it, and one more.
    async fn list_with(&self, tag: &oci_client::Reference, key: &str, more: Value) -> Result<Vec<Value>> {
        let Some(manifest) = self.manifest(tag).await? else { return Ok(vec![more]) };
        let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
        let list = manifest[key].as_array().with_context(|| format!("{tag} holds something other than signatures"))?;
        Ok(list.iter().cloned().chain([more]).collect())
    }
}

fn image(config_type: &str, config: &[u8], layers: Value) -> Value {
    let config = Descriptor::of(config_type, config);
    json!({ "schemaVersion": 2, "mediaType": OCI_IMAGE_MEDIA_TYPE, "config": config, "layers": layers })
}

/// What the outermost component imports and exports.
fn interfaces(file: &[u8]) -> Result<Value> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(file) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                section.into_iter().try_for_each(|import| import.map(|import| imports.push(import.name.name)))?;
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                section.into_iter().try_for_each(|export| export.map(|export| exports.push(export.name.name)))?;
            }
            _ => {}
        }
    }
    Ok(json!({ "exports": exports, "imports": imports }))
}
