//! `hiprofiler plugin install`: shows what a plugin asks for, gets the operator's consent, and uploads it.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hiprofiler_text::for_terminal;

use super::limits::Limits;
use hiprofiler_client::connection::Target;
use hiprofiler_client::installation::registry::{Access, Reference, SCHEME};
use hiprofiler_client::installation::{self, Installation, Parcel};
use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct Options {
    /// The .wasm file that `plugin build` or `plugin pull` wrote, or oci://HOST/NAME:TAG
    file: std::path::PathBuf,
    /// Consent without being asked
    #[arg(short, long)]
    yes: bool,
    /// Forget how the installed version's grant was narrowed
    #[arg(long)]
    reset_grant: bool,
    /// Allow a name that belongs to a built-in plugin, or to one of upstream's
    #[arg(long)]
    replace_built_in: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten, next_help_heading = "Granting less than it asks for")]
    narrowing: Limits,
    #[command(flatten)]
    access: Access,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let shown = options.file.to_string_lossy();
    let reference =
        shown.starts_with(SCHEME).then(|| shown.parse()).transpose().map_err(anyhow::Error::msg::<String>)?;
    ensure!(
        reference.is_some() || super::share::is_file(&options.file) || shown.parse::<Reference>().is_err(),
        "there is no file {shown}: to install from a registry, write {SCHEME}{shown}"
    );
    let mut client = options.target.connect().await?;
    let limit = installation::size_limit(&mut client).await?;
    let parcel = match &reference {
        Some(reference) => Parcel::pull(reference, &options.access, limit).await?,
        None => Parcel::read(&options.file, limit)?,
    };
    let has_signatures = parcel.signatures.as_ref().is_some_and(|all| !all.signatures.is_empty());
    let installation = Installation::of_parcel(&mut client, parcel, &shown, options.reset_grant).await?;
    let Installation { package, offered, signer, questions, installed, .. } = &installation;
    let name = package.manifest.name.clone();
    let usage = if package.manifest.unwinder.is_some() { "-g -p PID".into() } else { format!("--plugin {name}") };
    let resets = options.reset_grant && installed.is_some();
    let needs_consent = !questions.is_empty() || resets || options.narrowing != Limits::default();
    let review = installation.review(&options.narrowing.apply(offered)?);

    let mut out = std::io::stdout();
    writeln!(out, "{name} {}: {}", package.manifest.version, for_terminal(&package.manifest.description))?;
    writeln!(out, "sha256 {}", package.digest)?;
    match signer {
        Some(signer) => writeln!(out, "Signed by {}", for_terminal(signer))?,
        None if has_signatures => messages::warning("it is signed, but not by a trusted key"),
        None => {}
    }
    let mut section = |title: &str, phrases: Vec<String>| {
        let lines: String = phrases.iter().map(|phrase| format!("  {}\n", for_terminal(phrase))).collect();
        if lines.is_empty() { Ok(()) } else { write!(out, "{title}\n{lines}") }
    };
    section("It will be allowed to:", review.allowed)?;
    section("It asks for more, and will not be allowed to:", review.withheld)?;
    section("The installed version is not allowed to:", review.gained)?;
    review.warnings.iter().for_each(|warning| messages::warning(warning));
    // For a new, unsigned plugin they would repeat what it will be allowed to do.
    if !questions.is_empty() && (signer.is_some() || installed.is_some()) {
        messages::note(&format!("{name} needs your consent to:\n{}", questions.join("\n")));
    }
    if needs_consent && !options.yes {
        ask_for_consent("Install it?", "nothing was installed")?;
    }

    installation.upload(&mut client, needs_consent.then_some(&review.granted), options.replace_built_in).await?;
    let target = options.target.remote.map(|remote| format!(" --target \"{}\"", remote.url)).unwrap_or_default();
    writeln!(std::io::stdout(), "Installed {name}. Try it: hiprofiler record {usage} --duration 3{target}")?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn ask_for_consent(question: &str, refusal: &'static str) -> Result<()> {
    let agreed = super::ask(question)?;
    ensure!(agreed.context("this needs your consent, and there is no terminal to ask on: pass --yes")?, refusal);
    Ok(())
}
