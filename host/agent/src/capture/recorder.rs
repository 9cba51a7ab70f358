//! The flight recorder: saves a snapshot when a plugin or a threshold asks, and keeps only the latest.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hiprofiler_client::call::Call;
use hiprofiler_client::connection::Client;
use hiprofiler_client::live::why_ended;
use hiprofiler_client::messages::{self, refusal};
use hiprofiler_client::output;
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{FilePiece, ListSessionsRequest, SnapshotRequest};
use hiprofiler_writer::{Naming, TraceWriter};

use crate::agent::Shared;
use crate::config::Recorder;
use crate::metrics::own;

/// A flight recorder sends no receipts, so they are asked for.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const NAME: (&str, &str) = ("snapshot-", ".hiprof");

/// Succeeds when the capture is due for renewal.
pub async fn keep(
    settings: &Recorder,
    shared: &Shared,
    mut client: Client,
    mut call: Call,
    session_id: u32,
) -> Result<()> {
    let (mut alarms, mut checks) = (shared.metrics.borrow().alarms.subscribe(), tokio::time::interval(CHECK_INTERVAL));
    let (mut asked_by_plugin, mut last_alarm) = (Snapshot { settings, shared, open: None }, None::<Instant>);
    let pause = Duration::from_secs(settings.pause_seconds.map_or(60, |it| it.0).into());
    loop {
        tokio::select! {
            event = call.next() => match event?.context("the daemon ended it")? {
                Event::Snapshot(FilePiece { piece: Some(piece) }) => asked_by_plugin.write(&piece),
                Event::Finished(receipt) => bail!("{}", why_ended(&receipt)),
                _ => {}
            },
            Ok(()) = alarms.changed() => if last_alarm.is_none_or(|last| last.elapsed() >= pause) {
                let (reason, mut snapshot) = (alarms.borrow().clone(), Snapshot { settings, shared, open: None });
                last_alarm = Some(Instant::now());
                if let Err(error) = snapshot.fetch(&mut client, session_id, &reason).await {
                    snapshot.fail(&reason, &error);
                }
            },
            _ = checks.tick() => {
                let listed = client.api.list_sessions(ListSessionsRequest { with_receipts: true }).await.map_err(refusal)?;
                let session = listed.into_inner().sessions.into_iter().find(|session| session.id == session_id);
                for plugin in session.and_then(|it| it.receipt).into_iter().flat_map(|receipt| receipt.plugins) {
                    anyhow::ensure!(plugin.state() != State::Failed, "{} has stopped: {}", plugin.plugin, plugin.failure);
                    // The daemon allows a capture's plugins only so many, and here retention bounds them.
                    if let Some(loss) = plugin.losses.iter().find(|loss| loss.cause.contains("snapshots_by_plugins")) {
                        shared.metrics.borrow_mut().add(&own::SNAPSHOTS, &[("outcome", "failed")], loss.count as f64);
                        return Ok(());
                    }
                }
            }
        }
    }
}

struct Snapshot<'a> {
    settings: &'a Recorder,
    shared: &'a Shared,
    /// With its reason.
    open: Option<(TraceWriter, String)>,
}

impl Snapshot<'_> {
    async fn fetch(&mut self, client: &mut Client, session_id: u32, reason: &str) -> Result<()> {
        let mut pieces = client.api.snapshot(SnapshotRequest { session_id }).await.map_err(refusal)?.into_inner();
        while let Some(FilePiece { piece: Some(mut piece) }) = pieces.message().await.map_err(refusal)? {
            if let Piece::Begin(begin) = &mut piece {
                begin.reason = reason.into();
            }
            self.write(&piece);
        }
        Ok(())
    }

    /// One that cannot be written must not end the recorder.
    fn write(&mut self, piece: &Piece) {
        if let Err(error) = self.try_to_write(piece) {
            let reason = self.open.as_ref().map_or("its file could not be made".into(), |(_, reason)| reason.clone());
            self.fail(&reason, &error);
        }
    }

    fn try_to_write(&mut self, piece: &Piece) -> Result<()> {
        let Recorder { folder, max_files, max_mib, .. } = self.settings;
        if let Piece::Begin(begin) = piece {
            let name = format!("{}{}{}", NAME.0, jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"), NAME.1);
            let writer = TraceWriter::create(output::destination(&folder.0.join(name))?, Naming::SingleAtEnd)?;
            self.open = Some((writer, begin.reason.clone()));
        }
        let Some((writer, reason)) = &mut self.open else { return Ok(()) };
        writer.write(piece)?;
        if let Piece::End(_) = piece {
            writer.take_shortfall().map_or(Ok(()), Err)?;
            writer
                .paths()
                .iter()
                .for_each(|path| messages::note(&format!("Wrote the snapshot {} ({reason})", path.display())));
            self.shared.metrics.borrow_mut().add(&own::SNAPSHOTS, &[("outcome", "saved")], 1.0);
            self.open = None;
            prune(&folder.0, max_files.map_or(20, |it| it.0), u64::from(max_mib.map_or(512, |it| it.0)) << 20);
        }
        Ok(())
    }

    fn fail(&mut self, reason: &str, error: &anyhow::Error) {
        self.open.take().into_iter().for_each(|(mut writer, _)| writer.give_up_file());
        self.shared.metrics.borrow_mut().add(&own::SNAPSHOTS, &[("outcome", "failed")], 1.0);
        messages::warning(&format!("a snapshot is incomplete or missing ({reason}): {error:#}"));
    }
}

/// Keeps the newest whatever its size, and touches no file that is not named as the agent names them.
fn prune(folder: &Path, most_files: u32, most_bytes: u64) {
    let is_ours = |name: &str| {
        let time = name.strip_prefix(NAME.0).and_then(|rest| rest.strip_suffix(NAME.1));
        time.is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok())
    };
    let files =
        fs::read_dir(folder).into_iter().flatten().flatten().filter(|it| it.file_name().to_str().is_some_and(is_ours));
    let mut files: Vec<(_, PathBuf, u64)> = files
        .filter_map(|it| it.metadata().ok().map(|about| (about.modified().ok(), it.path(), about.len())))
        .collect();
    files.sort();
    let mut bytes = 0;
    for (count, (_, path, size)) in (1..).zip(files.iter().rev()) {
        bytes += size;
        if count > 1 && (count > most_files || bytes > most_bytes) {
            let _ = fs::remove_file(path);
        }
    }
}
