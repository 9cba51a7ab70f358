//! `hiprofiler generate`: man pages and shell completions, from the same text as `--help`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct Options {
    /// A `share` folder, such as ~/.local/share or /usr/local/share
    folder: PathBuf,
}

pub fn run(Options { folder }: &Options) -> Result<ExitCode> {
    for mut program in
        [super::Command::command(), crate::upstream_cmd::Options::command(), crate::daemon::Options::command()]
    {
        let name = program.get_name().to_owned();
        let mut for_manual = program.clone().disable_help_subcommand(true);
        for_manual.build();
        write_pages(&for_manual, &folder.join("man/man1"))?;
        for (shell, path) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, &name, &mut script);
            write(&folder.join(path), &script)?;
        }
    }
    messages::note(&format!("Wrote the man pages, and completions for bash, fish and zsh, in {}", folder.display()));
    Ok(ExitCode::SUCCESS)
}

/// One page for the command, and one for each command under it, as git has.
fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    let page = Man::new(command.clone()).source(concat!("hiprofiler ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    write(&folder.join(page.get_filename()), &text)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_pages(inner, folder))
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written.with_context(|| format!("cannot write {}", path.display()))
}
