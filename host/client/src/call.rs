//! The `Capture` call, whoever reads it.

use anyhow::{Context, Result};
#[cfg(target_os = "linux")]
use hiprofiler_daemon::handover::Taker;
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::capture_request::{Action, Start, Stop};
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::{CaptureEvent, CaptureRequest, FilePiece};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::connection::Client;
use crate::messages::refusal;
#[cfg(not(target_os = "linux"))]
use crate::pc::Taker;

/// The capture ends when this is dropped.
pub struct Call {
    requests: Option<mpsc::UnboundedSender<CaptureRequest>>,
    events: Streaming<CaptureEvent>,
    taker: Option<Taker>,
}

impl Call {
    /// The client must outlive it.
    pub async fn open(client: &mut Client, start: Start) -> Result<Self> {
        let (requests, unsent) = mpsc::unbounded_channel();
        requests.send(CaptureRequest { action: Some(Action::Start(start)) })?;
        let events = client.api.capture(UnboundedReceiverStream::new(unsent)).await.map_err(refusal)?.into_inner();
        Ok(Self { requests: Some(requests), events, taker: None })
    }

    /// `None` at the end of the call. Records in shared memory come as any others. Nothing is lost if it is cancelled.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        while let Some(CaptureEvent { event }) = self.events.message().await.map_err(refusal)? {
            match event {
                Some(Event::Started(ref started)) => {
                    self.taker = started.shared_memory.as_ref().and_then(Taker::accept)
                }
                Some(Event::SharedRecords(span)) => {
                    let records = self.taker.as_ref().and_then(|taker| taker.take(span));
                    let piece = Piece::Records(records.context("the daemon named records that it has not shared")?);
                    return Ok(Some(Event::Trace(FilePiece { piece: Some(piece) })));
                }
                Some(_) => {}
                // From a later release.
                None => continue,
            }
            return Ok(event);
        }
        Ok(None)
    }

    /// Asks for the end. The rest of the records and the last receipt still come.
    pub fn stop(&self) {
        if let Some(requests) = &self.requests {
            // Fails only when the call has ended, which the next event will say.
            let _ = requests.send(CaptureRequest { action: Some(Action::Stop(Stop {})) });
        }
    }

    /// Tells the daemon that all has been taken, and waits until the session is gone.
    pub async fn close(&mut self) {
        self.requests = None;
        let _ = self.events.message().await;
    }
}
