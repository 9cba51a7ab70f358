//! A capture whose records are shown as they come, and kept nowhere.

use anyhow::{Context, Result, bail};
use hiprofiler_daemon::handover::Taker;
use hiprofiler_htrace::{Envelope, Frames};
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::capture_request::{Action, Start};
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::{CaptureEvent, CaptureRequest, FilePiece};
use hiprofiler_text::for_terminal;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::connection::{Client, Target};
use crate::messages::refusal;
use crate::request::sources::{Sources, Subject};

/// It ends when this is dropped.
pub struct Live {
    _requests: mpsc::UnboundedSender<CaptureRequest>,
    events: Streaming<CaptureEvent>,
    taker: Option<Taker>,
}

impl Live {
    /// Of what `record` would take these flags to mean. The client must outlive it.
    pub async fn start(daemon: &Target, flags: &[&str], subject: &Subject, label: &str) -> Result<(Client, Self)> {
        let sources = Sources::of_flags(flags)?;
        let start = async |client: &mut Client| {
            let request = sources.to_request(subject, client).await?;
            let required = request.plugin_configs.iter().map(|config| config.name.clone()).collect();
            let (request, target) = (Some(request), Some(subject.target(&[])));
            let start = Start { request, target, required, compact: true, label: label.into(), ..Start::default() };
            let (requests, unsent) = mpsc::unbounded_channel();
            requests.send(CaptureRequest { action: Some(Action::Start(start)) })?;
            let events = client.api.capture(UnboundedReceiverStream::new(unsent)).await.map_err(refusal)?.into_inner();
            Ok(Self { _requests: requests, events, taker: None })
        };
        daemon.start(start).await
    }

    /// Waits for the daemon's next message, and shows each of its records. Nothing is lost if it is cancelled.
    pub async fn next(&mut self, mut show: impl FnMut(Envelope<'_>) -> Result<()>) -> Result<()> {
        let event = self.events.message().await.map_err(refusal)?.context("the daemon ended the capture")?;
        let records = match event.event {
            Some(Event::Started(started)) => {
                self.taker = started.shared_memory.as_ref().and_then(Taker::accept);
                return Ok(());
            }
            Some(Event::Trace(FilePiece { piece: Some(Piece::Records(records)) })) => records,
            Some(Event::SharedRecords(span)) => self
                .taker
                .as_ref()
                .and_then(|it| it.take(span))
                .context("the daemon named records that it has not shared")?,
            Some(Event::Finished(receipt)) => {
                let failure = receipt.plugins.iter().map(|plugin| &*plugin.failure).find(|text| !text.is_empty());
                bail!("the capture has ended: {}", for_terminal(failure.unwrap_or("it was stopped")));
            }
            _ => return Ok(()),
        };
        Frames::new(&records).parsed().try_for_each(|(envelope, _)| show(envelope))
    }
}
