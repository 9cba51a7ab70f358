//! `hiprofiler plugin push`, `pull` and `verify`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use hiprofiler_manifest::Package;
use hiprofiler_text::for_terminal;

use super::{author, trust};
use hiprofiler_client::connection::Target;
use hiprofiler_client::installation::Parcel;
use hiprofiler_client::installation::registry::{Access, PrivateKey, Reference, Registry, SCHEME};
use hiprofiler_client::installation::signature::{Error, PublicKey};
use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct PushOptions {
    /// The .wasm file that `plugin build` wrote
    file: PathBuf,
    /// Where to: oci://HOST/NAME:TAG
    #[arg(value_name = "REF")]
    reference: Reference,
    /// Sign it with this key from `cosign generate-key-pair`: a file, or env://VARIABLE. COSIGN_PASSWORD opens it
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct PullOptions {
    /// oci://HOST/NAME:TAG or oci://HOST/NAME@sha256:HEX
    #[arg(value_name = "REF")]
    reference: Reference,
    /// Where to write it. Its signatures go to FILE.signatures [default: the last part of NAME, and .wasm]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct VerifyOptions {
    /// oci://HOST/NAME:TAG, or the .wasm file that `plugin pull` wrote
    #[arg(value_name = "REF")]
    plugin: PathBuf,
    /// The public key that must have signed it [default: any that the daemon trusts]
    #[arg(long, conflicts_with = "remote")]
    key: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    access: Access,
}

pub async fn push(PushOptions { file, reference, key, access }: PushOptions) -> Result<ExitCode> {
    let (file, package) = author::open(&file)?;
    let key = key.as_deref().map(PrivateKey::open).transpose()?;
    let pushed = async { Registry::to_push(&reference, &access).await?.push(&file, key.as_ref()).await };
    let pinned = pushed.await.with_context(|| format!("cannot push to {reference}"))?;
    match key {
        Some(key) => messages::note(&format!(
            "Pushed {}, signed by the key with sha256 {}",
            title(&package),
            key.public().fingerprint()
        )),
        None => messages::warning("no daemon installs it until it is signed: pass --key, or run `cosign sign`"),
    }
    writeln!(std::io::stdout(), "{pinned}")?;
    Ok(ExitCode::SUCCESS)
}

pub async fn pull(PullOptions { reference, output, access }: PullOptions) -> Result<ExitCode> {
    let parcel = Parcel::pull(&reference, &access, author::size_limit()?).await?;
    let package = Package::read(&parcel.file).with_context(|| format!("{reference} is not a usable plugin"))?;
    // Not the plugin's own name, with which a stranger could choose the file to replace.
    let default = || format!("{}.wasm", reference.repository().rsplit('/').next().unwrap_or_default()).into();
    let (is_chosen, path): (_, PathBuf) = (output.is_some(), output.unwrap_or_else(default));
    ensure!(
        is_chosen || !path.exists() || Parcel::signatures_path(&path).exists(),
        "{0} is here already, and was not pulled: pass -o FILE, or -o {0} to replace it",
        path.display()
    );
    parcel.save(&path)?;
    let line = format!("Pulled {} to {}, from {}", title(&package), path.display(), parcel.source);
    writeln!(std::io::stdout(), "{}", for_terminal(&line))?;
    if parcel.signatures.is_none_or(|all| all.signatures.is_empty()) {
        messages::warning(&Error::Unsigned.to_string());
    } else {
        messages::note(&format!("Nothing is verified yet. To do that: hiprofiler plugin verify {}", path.display()));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn verify(options: VerifyOptions) -> Result<ExitCode> {
    let keys = match &options.key {
        Some(path) => vec![(path.display().to_string(), trust::read_key(path)?)],
        None => {
            let signers = trust::signers(&mut options.target.connect().await?).await?;
            ensure!(!signers.is_empty(), "the daemon trusts no key: pass --key, or run `hiprofiler plugin trust add`");
            let keys = signers.into_iter().map(|it| PublicKey::from_pem(it.key.as_bytes()).map(|key| (it.name, key)));
            keys.collect::<Result<_, _>>()?
        }
    };
    let (path, shown, limit) = (&options.plugin, options.plugin.display(), author::size_limit()?);
    let parcel = match is_file(path) {
        true => Parcel::read(path, limit)?,
        false => {
            Parcel::pull(&shown.to_string().parse().map_err(|why: String| anyhow!(why))?, &options.access, limit)
                .await?
        }
    };
    let signatures = parcel.signatures.with_context(|| {
        format!(
            "{shown} is not signed: there is no {}, which `plugin pull` writes",
            Parcel::signatures_path(path).display()
        )
    })?;
    let signers = signatures.verify(&hiprofiler_manifest::digest(&parcel.file), keys.iter().map(|(_, key)| key));
    let signers = signers.with_context(|| format!("{shown} does not verify"))?;
    let package = Package::read(&parcel.file).with_context(|| author::unusable(path))?;
    for (name, _) in signers.into_iter().map(|position| &keys[position]) {
        let line = format!("{}, sha256 {}, is signed by {name}", title(&package), package.digest);
        writeln!(std::io::stdout(), "{}", for_terminal(&line))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A mistyped path must not be looked up as a host.
pub fn is_file(path: &Path) -> bool {
    !path.starts_with(SCHEME) && (path.exists() || path.extension().is_some_and(|ending| ending == "wasm"))
}

fn title(package: &Package) -> String {
    format!("{} {}", package.manifest.name, package.manifest.version)
}
