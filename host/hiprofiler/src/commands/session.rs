//! `hiprofiler session`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use hiprofiler_protos::v1::Session;
use hiprofiler_text::{for_terminal, size};

use hiprofiler_client::connection::{Client, Target};
use hiprofiler_client::messages::refusal;
use hiprofiler_client::snapshot::snapshot;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the captures that you may control
    List {
        /// Print one JSON object a session
        #[arg(long)]
        json: bool,
    },
    /// Save what a flight recorder holds now. It goes on recording
    Snapshot {
        /// From `session list`
        id: u32,
        /// The trace to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// End a capture, and return when its file is complete
    Stop {
        /// From `session list`
        id: u32,
    },
}

pub fn run(options: Options) -> Result<ExitCode> {
    options.target.is_local("session")?;
    hiprofiler_client::block_on(async {
        let (daemons, completeness) = options.target.sessions().await?;
        match options.command {
            Command::List { json } => {
                list(daemons.iter().flat_map(|(_, sessions)| sessions).collect(), json)?;
                completeness?;
            }
            Command::Snapshot { id, output } => snapshot(daemon_with(id, daemons, completeness)?, id, &output).await?,
            Command::Stop { id } => daemon_with(id, daemons, completeness)?.end_session(id).await.map_err(refusal)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn daemon_with(id: u32, daemons: Vec<(Client, Vec<Session>)>, completeness: Result<()>) -> Result<Client> {
    let mut matching = daemons.into_iter().filter(|(_, sessions)| sessions.iter().any(|session| session.id == id));
    match (matching.next(), matching.next()) {
        (Some((client, _)), None) => Ok(client),
        (None, _) => completeness.and(Err(anyhow!("you have no session {id}: see `hiprofiler session list`"))),
        _ => bail!("two daemons each have a session {id}: end one of the two with Ctrl-C or SIGTERM to its command"),
    }
}

fn list(sessions: Vec<&Session>, json: bool) -> Result<()> {
    let mut out = std::io::stdout().lock();
    if !json {
        writeln!(
            out,
            "{:>7}  {:8} {:>9} {:>10}  {:10} PLUGINS AND OUTPUT",
            "ID", "STATE", "TIME", "RECORDED", "CREATOR"
        )?;
    }
    for session in sessions {
        let Session { id, state, creator, label, plugins, elapsed_ms, bytes, keep_last, .. } = session;
        let line = if json {
            let keep_last =
                keep_last.map(|keep| serde_json::json!({"milliseconds": keep.milliseconds, "bytes": keep.bytes}));
            let object = serde_json::json!({
                "id": id, "state": state, "creator": creator, "output": label, "plugins": plugins,
                "elapsed_ms": elapsed_ms, "bytes": bytes, "keep_last": keep_last,
            });
            // serde_json leaves some of the characters that a terminal acts on, and only inside strings.
            let escaped =
                |c: char| if hiprofiler_text::is_active(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
            object.to_string().chars().map(escaped).collect()
        } else {
            let (seconds, bytes, plugins) = (*elapsed_ms as f64 / 1000.0, size(*bytes), plugins.join(", "));
            let output = if label.is_empty() { "FetchData" } else { label };
            let kind = if keep_last.is_some() { " (flight recorder)" } else { "" };
            format!("{id:>7}  {state:8} {seconds:>7.1} s {bytes:>10}  {creator:10} {plugins} -> {output}{kind}")
        };
        writeln!(out, "{}", for_terminal(&line))?;
    }
    Ok(())
}
