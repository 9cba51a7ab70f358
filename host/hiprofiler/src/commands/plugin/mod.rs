//! `hiprofiler plugin`.

mod author;
mod install;
mod limits;
mod manage;
mod share;
#[cfg(target_os = "linux")]
mod test;
mod trust;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;

#[cfg(not(target_os = "linux"))]
use crate::pc::test;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a folder with a small, working plugin
    New(author::NewOptions),
    /// Build a plugin's folder into one .wasm file
    Build(author::BuildOptions),
    // The build scripts of projects run this, whichever release made them.
    #[command(hide = true)]
    WriteMessages,
    /// Show a plugin's manifest, digest, schemas and what it asks for, without running it
    Inspect(author::InspectOptions),
    /// Run a plugin with no daemon, print its records and log, and record or replay its probes
    Test(test::Options),
    /// Publish a plugin in an OCI registry, signed as cosign does it
    Push(share::PushOptions),
    /// Fetch a plugin from a registry, with its signatures, and install nothing
    Pull(share::PullOptions),
    /// Say which trusted key signed a plugin, in a registry or in a pulled file
    Verify(share::VerifyOptions),
    /// Say whose plugins install with no question, and how much those may do
    #[command(subcommand)]
    Trust(trust::Command),
    /// Upload a plugin to the daemon, and grant it what it asks for, or less
    Install(install::Options),
    /// List the daemon's plugins
    List(manage::ListOptions),
    /// Remove an installed plugin. Running captures keep it
    Remove(manage::RemoveOptions),
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::New(options) => author::new(&options),
        Command::Build(options) => author::build(&options),
        Command::WriteMessages => {
            hiprofiler_plugin_build::write_messages();
            Ok(ExitCode::SUCCESS)
        }
        Command::Inspect(options) => author::inspect(&options),
        Command::Test(options) => test::run(&options),
        Command::Push(options) => hiprofiler_client::block_on(share::push(options)),
        Command::Pull(options) => hiprofiler_client::block_on(share::pull(options)),
        Command::Verify(options) => hiprofiler_client::block_on(share::verify(options)),
        Command::Trust(command) => hiprofiler_client::block_on(trust::run(command)),
        Command::Install(options) => hiprofiler_client::block_on(install::run(options)),
        Command::List(options) => hiprofiler_client::block_on(manage::list(options)),
        Command::Remove(options) => hiprofiler_client::block_on(manage::remove(options)),
    }
}

/// `None` when there is no terminal to ask on.
fn ask(question: &str) -> Result<Option<bool>> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}
