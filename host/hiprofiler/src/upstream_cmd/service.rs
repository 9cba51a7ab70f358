//! `-q`, `-l`, `-k` and `stop`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use hiprofiler_home::Home;
use hiprofiler_protos::v1::{GetDaemonRequest, ShutdownRequest};
use hiprofiler_text::for_terminal;
use tonic::Code;

use super::say;
use hiprofiler_client::connection::{Client, Target};
use hiprofiler_client::messages::{self, refusal};

/// The shared daemon. A remote machine with none answers through a private one, which has no port.
async fn shared(target: &Target) -> Result<Option<Client>> {
    match target.remote {
        Some(_) => target.connect().await.map(Some),
        None => Client::running(&Home::from_environment()).await,
    }
}

pub async fn print_port(target: &Target) -> Result<ExitCode> {
    if let Some(mut client) = shared(target).await? {
        let daemon = client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner();
        if daemon.tcp_port != 0 {
            say(&format!("OK\nip:{}\nport:{}", for_terminal(&daemon.tcp_ip), daemon.tcp_port));
            return Ok(ExitCode::SUCCESS);
        }
    }
    say("Service not started");
    Ok(ExitCode::FAILURE)
}

pub async fn print_plugins(target: &Target) -> Result<ExitCode> {
    let plugins = target.connect().await?.plugins(Vec::new()).await?;
    say("support plugin list:");
    for plugin in plugins {
        let name = for_terminal(&plugin.name);
        say(&format!("capabilities {{\n  path: \"{name}.wasm\"\n  name: \"{name}\"\n}}"));
    }
    Ok(ExitCode::SUCCESS)
}

/// A daemon that is busy, or is someone else's, stays on. That is a warning: the caller's own work is done.
pub async fn kill(target: &Target) -> Result<()> {
    let Some(mut client) = shared(target).await? else { return Ok(()) };
    match client.api.shutdown(ShutdownRequest {}).await {
        Err(status) if matches!(status.code(), Code::FailedPrecondition | Code::PermissionDenied) => {
            messages::warning(status.message());
        }
        Err(status) => return Err(refusal(status)),
        Ok(_) => {
            // So that a `-s` straight afterwards starts a new one.
            let socket = Home::from_environment().socket();
            for _ in (0..1000).take_while(|_| target.remote.is_none() && socket.exists()) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }
    Ok(())
}

/// Ends the caller's own captures, and returns when their files are complete.
pub async fn stop(target: &Target) -> Result<ExitCode> {
    let mut stopped = 0;
    let (daemons, completeness) = target.sessions().await?;
    for (mut client, sessions) in daemons {
        for session in sessions.iter().filter(|session| session.mine) {
            match client.end_session(session.id).await {
                Err(status) if status.code() != Code::NotFound => return Err(refusal(status)),
                _ => messages::note(&format!("Stopped session {}: {}", session.id, for_terminal(&session.label))),
            }
            stopped += 1;
        }
    }
    completeness?;
    if stopped == 0 {
        messages::warning("you have no capture running");
    }
    kill(target).await?;
    say("StopSession done!\nDestroySession done!\nDONE");
    Ok(ExitCode::SUCCESS)
}
