//! `hiprofiler plugin list` and `remove`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_manifest::{Capabilities, Preset};
use hiprofiler_protos::v1::RemovePluginRequest;
use hiprofiler_text::{for_terminal, truncated};

use hiprofiler_client::connection::Target;
use hiprofiler_client::messages::{self, refusal};

#[derive(clap::Args)]
pub struct ListOptions {
    /// Show each plugin's whole digest, its grant and its presets
    #[arg(short, long)]
    long: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct RemoveOptions {
    /// The plugin's name
    name: String,
    #[command(flatten)]
    target: Target,
}

pub async fn list(options: ListOptions) -> Result<ExitCode> {
    let plugins = options.target.connect().await?.plugins(Vec::new()).await?;
    let width = plugins.iter().map(|plugin| plugin.name.len()).max().unwrap_or(0);
    let mut lines = vec![format!("{:width$}  {:9} {:12}  {:9}  DESCRIPTION", "NAME", "VERSION", "DIGEST", "ORIGIN")];
    for plugin in &plugins {
        let origin = match plugin.built_in {
            true => "built in",
            false if plugin.disabled.is_empty() => "installed",
            false => "disabled",
        };
        let (name, version, digest) = (&plugin.name, &plugin.version, truncated(&plugin.digest, 12));
        lines.push(format!("{name:width$}  {version:9} {digest:12}  {origin:9}  {}", plugin.description));
        if !plugin.source.is_empty() || !plugin.signer.is_empty() {
            let signer = if plugin.signer.is_empty() { "no trusted key" } else { &plugin.signer };
            lines.push(format!("    signed by {signer}, from {}", plugin.source));
        }
        if !plugin.disabled.is_empty() {
            lines.push(format!("    disabled: {}", plugin.disabled));
        }
        if options.long {
            lines.push(format!("    sha256 {}", plugin.digest));
            lines.extend(
                Capabilities::from_toml(&plugin.granted)?.in_words().iter().map(|words| format!("    may {words}")),
            );
            for (name, preset) in Preset::all_from_toml(&plugin.presets).unwrap_or_default() {
                lines.push(format!("    preset {name}: {}. {}", preset.title, preset.help));
            }
        }
    }
    lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{}", for_terminal(line)))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn remove(options: RemoveOptions) -> Result<ExitCode> {
    let request = RemovePluginRequest { name: options.name.clone() };
    options.target.connect().await?.api.remove_plugin(request).await.map_err(refusal)?;
    messages::note(&format!("Removed {}", options.name));
    Ok(ExitCode::SUCCESS)
}
