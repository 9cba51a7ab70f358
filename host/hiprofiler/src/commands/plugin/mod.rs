//! `hiprofiler plugin`.

mod install;
mod manage;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upload a plugin to the daemon, and grant it what it asks for, or less
    Install(install::Options),
    /// List the daemon's plugins
    List(manage::ListOptions),
    /// Remove an installed plugin. Running captures keep it
    Remove(manage::RemoveOptions),
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Install(options) => crate::block_on(install::run(options)),
        Command::List(options) => crate::block_on(manage::list(options)),
        Command::Remove(options) => crate::block_on(manage::remove(options)),
    }
}
