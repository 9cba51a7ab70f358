//! A capture whose records are shown as they come, and kept nowhere.

use anyhow::{Context, Result, bail};
use hiprofiler_htrace::{Envelope, Frames};
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::capture_request::Start;
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::{FilePiece, Receipt};
use hiprofiler_text::for_terminal;

use crate::call::Call;
use crate::connection::{Client, Target};
use crate::request::sources::{Sources, Subject};

/// It ends when this is dropped.
pub struct Live(Call);

impl Live {
    /// Of what `record` would take these flags to mean. The client must outlive it.
    pub async fn start(daemon: &Target, flags: &[&str], subject: &Subject, label: &str) -> Result<(Client, Self)> {
        let sources = Sources::of_flags(flags)?;
        let start = async |client: &mut Client| {
            let start = request(&sources, subject, label, client).await?;
            Call::open(client, start).await.map(Self)
        };
        daemon.start(start).await
    }

    /// Waits for the daemon's next message, and shows each of its records. Nothing is lost if it is cancelled.
    pub async fn next(&mut self, mut show: impl FnMut(Envelope<'_>) -> Result<()>) -> Result<()> {
        match self.0.next().await?.context("the daemon ended the capture")? {
            Event::Trace(FilePiece { piece: Some(Piece::Records(records)) }) => {
                Frames::new(&records).parsed().try_for_each(|(envelope, _)| show(envelope))
            }
            Event::Finished(receipt) => bail!("the capture has ended: {}", for_terminal(why_ended(&receipt))),
            _ => Ok(()),
        }
    }
}

/// For a capture that needs every one of its plugins.
pub async fn request(sources: &Sources, subject: &Subject, label: &str, client: &mut Client) -> Result<Start> {
    let request = sources.to_request(subject, client).await?;
    let required = request.plugin_configs.iter().map(|config| config.name.clone()).collect();
    let (request, target) = (Some(request), Some(subject.target(&[])));
    Ok(Start { request, target, required, compact: true, label: label.into(), ..Start::default() })
}

pub fn why_ended(receipt: &Receipt) -> &str {
    receipt.plugins.iter().map(|plugin| &*plugin.failure).find(|text| !text.is_empty()).unwrap_or("it was stopped")
}
