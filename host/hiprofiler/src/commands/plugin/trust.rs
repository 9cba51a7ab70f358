//! `hiprofiler plugin trust`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use hiprofiler_manifest::Capabilities;
use hiprofiler_protos::v1::{AddSignerRequest, ListSignersRequest, RemoveSignerRequest, Signer};
use hiprofiler_text::for_terminal;

use super::limits::{Capability, Limits};
use hiprofiler_client::connection::{Client, Target};
use hiprofiler_client::installation::read_some;
use hiprofiler_client::installation::signature::{MAX_PART_BYTES, PublicKey};
use hiprofiler_client::messages::{self, refusal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Trust a key up to a ceiling, which holds only what the options name. Run it again to change the ceiling
    Add(Box<AddOptions>),
    /// List the trusted keys and their ceilings
    List(Target),
    /// Stop trusting a key, and disable its plugins. Running captures keep them
    Remove(RemoveOptions),
}

#[derive(clap::Args)]
pub struct AddOptions {
    /// What to call the signer: a-z, 0-9, `-` and `_`
    name: String,
    /// Its public key, such as cosign.pub
    key: PathBuf,
    #[command(flatten)]
    target: Target,
    /// All of each of these
    #[arg(long, value_name = "CAPABILITY", value_delimiter = ',', help_heading = "The ceiling")]
    allow: Vec<Capability>,
    #[command(flatten, next_help_heading = "The ceiling")]
    limits: Limits,
}

#[derive(clap::Args)]
pub struct RemoveOptions {
    /// The signer's name
    name: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Add(options) => add(*options).await?,
        Command::List(target) => {
            let signers = signers(&mut target.connect().await?).await?;
            if signers.is_empty() {
                messages::note("No key is trusted. To add one: hiprofiler plugin trust add NAME KEY.pub");
            }
            signers.iter().try_for_each(show)?;
        }
        Command::Remove(RemoveOptions { name, target }) => {
            let mut client = target.connect().await?;
            client.api.remove_signer(RemoveSignerRequest { name: name.clone() }).await.map_err(refusal)?;
            messages::note(&format!("Removed {name}"));
            warn_of_disabled(&mut client, &name).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(AddOptions { name, key, target, allow, limits }: AddOptions) -> Result<()> {
    let mut allowed = Capabilities::default();
    allow.iter().for_each(|capability| capability.set(&mut allowed, true));
    let signer = Signer { name, key: read_key(&key)?.to_pem(), ceiling: limits.apply(&allowed)?.to_toml() };
    let mut client = target.connect().await?;
    client.api.add_signer(AddSignerRequest { signer: Some(signer.clone()) }).await.map_err(refusal)?;
    show(&signer)?;
    warn_of_disabled(&mut client, &signer.name).await
}

pub async fn signers(client: &mut Client) -> Result<Vec<Signer>> {
    Ok(client.api.list_signers(ListSignersRequest {}).await.map_err(refusal)?.into_inner().signers)
}

pub fn read_key(path: &Path) -> Result<PublicKey> {
    PublicKey::from_pem(&read_some(path, MAX_PART_BYTES as u64)?).with_context(|| path.display().to_string())
}

fn show(signer: &Signer) -> Result<()> {
    let (mut out, key) = (std::io::stdout(), PublicKey::from_pem(signer.key.as_bytes())?);
    writeln!(out, "{}: the key with sha256 {}", for_terminal(&signer.name), key.fingerprint())?;
    let ceiling = Capabilities::from_toml(&signer.ceiling)?.in_words();
    Ok(ceiling.iter().try_for_each(|words| writeln!(out, "    its plugins may {}", for_terminal(words)))?)
}

async fn warn_of_disabled(client: &mut Client, signer: &str) -> Result<()> {
    for plugin in client.plugins(Vec::new()).await? {
        if plugin.signer == signer && !plugin.disabled.is_empty() {
            messages::warning(&format!("{} is disabled: {}", plugin.name, plugin.disabled));
        }
    }
    Ok(())
}
