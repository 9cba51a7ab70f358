//! A plugin on its way to a daemon. On disk, `NAME.wasm.signatures` lies beside the file, which stays as it was built.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_registry::{Access, Found, Reference, Registry};
use hiprofiler_signature::Signatures;

use crate::output::PendingFile;

pub struct Parcel {
    pub file: Vec<u8>,
    pub signatures: Option<Signatures>,
    /// A reference with its digest, or a file's name. Receipts repeat it, so it has no folder.
    pub source: String,
}

impl Parcel {
    pub fn unsigned(file: Vec<u8>, path: &Path) -> Self {
        Self { file, signatures: None, source: path.file_name().unwrap_or_default().to_string_lossy().into() }
    }

    /// A file, and its signatures if they lie beside it.
    pub fn read(path: &Path, limit: u64) -> Result<Self> {
        let mut parcel = Self::unsigned(read_at_most(path, limit)?, path);
        let beside = Self::signatures_path(path);
        if beside.exists() {
            let json = read_some(&beside, hiprofiler_signature::MAX_BYTES as u64)?;
            let signatures = Signatures::from_json(&json)
                .with_context(|| format!("cannot use {}, so pull the plugin again", beside.display()))?;
            parcel.source += &format!(", pulled from {}", signatures.source);
            parcel.signatures = Some(signatures);
        }
        Ok(parcel)
    }

    pub async fn pull(reference: &Reference, access: &Access, limit: u64) -> Result<Self> {
        let pulled = async {
            let registry = Registry::to_pull(reference, access).await?;
            Self::download(&registry, registry.find().await?, limit).await
        };
        pulled.await.with_context(|| format!("cannot pull {reference}"))
    }

    async fn download(registry: &Registry, found: Found, limit: u64) -> Result<Self> {
        let (file, signatures) = registry.download(found, limit).await?;
        Ok(Self { file, source: signatures.source.clone(), signatures: Some(signatures) })
    }

    /// Writes both files. Neither is replaced until both are whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        let (mut file, mut beside) = (PendingFile::create(path)?, PendingFile::create(&Self::signatures_path(path))?);
        file.write_all(&self.file).and_then(|()| file.flush())?;
        beside.write_all(&self.signatures_json())?;
        beside.finish().and_then(|()| file.finish())
    }

    pub fn signatures_path(plugin: &Path) -> PathBuf {
        plugin.with_added_extension("signatures")
    }

    pub(super) fn signatures_json(&self) -> Vec<u8> {
        self.signatures.as_ref().map(Signatures::to_json).unwrap_or_default()
    }
}

/// A plugin's file, unless it is over the daemon's limit.
pub fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = read_some(path, limit)?;
    ensure!(file.len() as u64 <= limit, super::too_large(&path.display().to_string(), limit));
    Ok(file)
}

/// Stops one byte past the limit.
pub fn read_some(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}
