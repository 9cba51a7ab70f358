//! The `Capture` call. Its session lives exactly as long as the call, so a command that dies leaves nothing behind.

use std::sync::Arc;
use std::time::Duration;

use hiprofiler_protos::v1::capture_event::{Event, Started};
use hiprofiler_protos::v1::capture_request::{Action, Start};
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::{CaptureEvent, CaptureRequest, FilePiece};
use tonic::{Status, Streaming};

use super::{Daemon, Sender};
use crate::caller::Caller;
use crate::capture::{Capture, Plan};
use crate::handover::Giver;
use crate::session::{Delivery, Session};

const MAX_LABEL_BYTES: usize = 1024;

pub async fn serve(
    daemon: Arc<Daemon>,
    caller: Caller,
    mut requests: Streaming<CaptureRequest>,
    client: Sender<CaptureEvent>,
) {
    let session = match requests.message().await.and_then(|first| create(&daemon, caller, first)) {
        Ok(session) => session,
        Err(status) => return drop(client.send(Err(status)).await),
    };
    let result = async {
        let capture = session.start(&daemon.catalog, &[]).await?;
        let relayed = tokio::select! {
            relayed = relay(&session, &capture, caller, &client) => relayed,
            () = client.closed() => Ok(()),
            () = follow_requests(&mut requests, &capture) => Ok(()),
        };
        if !capture.is_finished() {
            capture.abandon("the command had gone");
        }
        relayed?;
        // The client closes its side once its file is complete, which is what `EndSession` waits for.
        while let Ok(Some(_)) = requests.message().await {}
        Ok(())
    };
    let result: Result<(), Status> = tokio::select! {
    result = result => result,
    () = session.forgotten() => Err(Status::aborted("the session was ended while this command was not reading")),
    };

    let _ = daemon.sessions.destroy(&session).await;
    drop(session);
    if let Err(status) = result {
        let _ = client.send(Err(status)).await;
    }
}

fn create(daemon: &Daemon, caller: Caller, first: Option<CaptureRequest>) -> Result<Arc<Session>, Status> {
    let Some(Action::Start(Start { request, keep_last, label, duration_ms, target, compact, required })) =
        first.and_then(|first| first.action)
    else {
        return Err(Status::invalid_argument("the first message of a capture must be `start`"));
    };
    let request = request.unwrap_or_default();
    let mut plan = Plan::new(&request, &daemon.catalog, caller, daemon.limits)?;
    (plan.is_compact, plan.required) = (compact, required);
    plan.set_target(target)?;
    if duration_ms != 0 {
        plan.duration = Some(Duration::from_millis(duration_ms));
    }
    if let Some(keep_last) = keep_last {
        plan.set_keep_last(keep_last, request.session_config.is_some_and(|session| !session.buffers.is_empty()))?;
    }
    daemon.sessions.create(plan, Delivery::Call, hiprofiler_text::truncated(&label, MAX_LABEL_BYTES).to_owned())
}

/// Returns only when the call has broken. A client may close its side and go on reading.
async fn follow_requests(requests: &mut Streaming<CaptureRequest>, capture: &Capture) {
    loop {
        match requests.message().await {
            Ok(Some(_)) => capture.stop(),
            Ok(None) => std::future::pending().await,
            Err(_) => return,
        }
    }
}

async fn relay(
    session: &Session,
    capture: &Capture,
    caller: Caller,
    client: &Sender<CaptureEvent>,
) -> Result<(), Status> {
    let send = async |event| {
        client.send(Ok(CaptureEvent { event: Some(event) })).await.map_err(|_| Status::cancelled("the client has gone"))
    };
    let mut feed = session.feed()?;
    let mut wishes = capture.snapshot_requests().ok_or_else(|| Status::internal("the capture has a second reader"))?;
    let mut giver = caller.is_administrator().then(Giver::new).and_then(Result::ok);
    let shared_memory = giver.as_ref().map(Giver::offer);
    send(Event::Started(Started { session_id: session.id, receipt: Some(capture.receipt(false)), shared_memory }))
        .await?;
    loop {
        tokio::select! {
            // A snapshot that a plugin asked for at the very end needs the records before the feed takes them.
            biased;
            Some(reason) = wishes.recv() => match capture.snapshot(reason).await {
                Ok(snapshot) => {
                    for piece in snapshot {
                        send(Event::Snapshot(FilePiece { piece: Some(piece) })).await?;
                    }
                }
                Err(refusal) => capture.warn(format!("a snapshot that a plugin asked for was not taken: {}", refusal.message())),
            },
            piece = feed.next() => match piece {
                Some(Piece::Records(records)) if let Some(giver) = &mut giver && let Some(mut span) = giver.give(&records) => {
                    while feed.offer_next_records(|more| giver.extend(&mut span, more)) {}
                    send(Event::SharedRecords(span)).await?;
                }
                Some(piece) => send(Event::Trace(FilePiece { piece: Some(piece) })).await?,
                None => return send(Event::Finished(capture.receipt(true))).await,
            },
        }
    }
}
