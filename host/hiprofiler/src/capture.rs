//! Runs one capture, and writes its files. `hiprofiler_cmd` and `hiprofiler record` both do it this way.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use hiprofiler_daemon::handover::Taker;
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::capture_request::{Action, Start, Stop};
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{CaptureEvent, CaptureRequest, FilePiece, Receipt};
use hiprofiler_text::{for_terminal, size};
use hiprofiler_writer::{Naming, TraceWriter};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::client::Client;
use crate::messages::{self, refusal};
use crate::output;
use crate::signals::{any_of, ending_signals};

/// sudo and `timeout` can deliver one Ctrl-C twice.
pub const REPEATED_SIGNAL: Duration = Duration::from_secs(1);
const PROGRESS_TICK: Duration = Duration::from_millis(200);

/// A capture whose plugins are armed, and whose file is in place.
pub struct Recording {
    pub session_id: u32,
    requests: mpsc::UnboundedSender<CaptureRequest>,
    events: Streaming<CaptureEvent>,
    taker: Option<Taker>,
    trace: TraceWriter,
    snapshots: TraceWriter,
    /// Set while a snapshot is being written.
    snapshot_reason: Option<String>,
    signals: [Signal; 3],
    duration: Option<Duration>,
    bytes: u64,
    lacks_an_output: bool,
    /// The warnings that the user has seen.
    said: HashSet<String>,
    progress: ProgressBar,
}

/// Where the other files that a config names are written.
#[derive(Clone, Copy)]
pub enum SideFiles {
    WhereNamed,
    /// Only the last part of the path counts.
    BesideTrace,
}

impl Recording {
    /// Once this has returned, a signal ends the capture with a complete file.
    pub async fn start(client: &mut Client, mut start: Start, path: &Path, side_files: SideFiles) -> Result<Self> {
        let session = start.request.as_ref().and_then(|request| request.session_config.clone()).unwrap_or_default();
        let naming = if session.split_file { Naming::Split(session.split_file_max_num) } else { Naming::Single };
        let destination = output::destination(path)?;
        let mut trace = TraceWriter::create(destination.clone(), naming)?;
        let trace_path = path.to_owned();
        trace.allow_side_files(move |named| {
            let path = match (side_files, named.file_name()) {
                (SideFiles::WhereNamed, _) => named.to_owned(),
                (SideFiles::BesideTrace, Some(name)) => trace_path.with_file_name(name),
                (SideFiles::BesideTrace, None) => return Err(format!("{} names no file", named.display())),
            };
            output::destination(&path).map_err(|error| error.to_string())
        });
        for config in start.request.iter().flat_map(|request| &request.plugin_configs) {
            trace.set_config(&config.name, &config.config_data);
        }
        let snapshots = TraceWriter::create(destination, Naming::Numbered)?;
        let signals = ending_signals()?;
        let duration = (start.duration_ms != 0).then(|| Duration::from_millis(start.duration_ms));
        start.label = std::path::absolute(path)?.display().to_string();

        let (requests, unsent) = mpsc::unbounded_channel();
        requests.send(CaptureRequest { action: Some(Action::Start(start)) })?;
        let events = client.api.capture(UnboundedReceiverStream::new(unsent)).await.map_err(refusal)?.into_inner();
        let (said, progress, snapshot_reason) = (HashSet::new(), ProgressBar::hidden(), None);
        let mut recording = Self {
            session_id: 0,
            requests,
            events,
            taker: None,
            trace,
            snapshots,
            snapshot_reason,
            signals,
            duration,
            bytes: 0,
            lacks_an_output: false,
            said,
            progress,
        };
        while recording.trace.paths().is_empty() {
            let event = tokio::select! {
            event = recording.events.message() => event.map_err(refusal)?,
            () = any_of(&mut recording.signals) => bail!("interrupted before the capture had started"),
            };
            recording.handle(event.and_then(|event| event.event).context("the daemon ended the capture at once")?)?;
        }
        Ok(recording)
    }

    /// Records until the duration is over, a signal comes, or `until` is ready. Then prints the summary.
    pub async fn finish(mut self, until: impl Future<Output = ()>) -> Result<Receipt> {
        self.progress = progress_bar(self.duration);
        let result = self.run(until).await;
        self.progress.finish_and_clear();
        let receipt = result.map_err(|error| match self.trace.paths().last() {
            Some(path) => anyhow!("{error:#}\n{} holds what was recorded until then", path.display()),
            None => error,
        })?;
        self.say_warnings(&receipt);
        let _ = hiprofiler_records::write_receipt_summary(&receipt, &mut std::io::stderr());
        for path in [self.trace.paths(), self.trace.side_paths()].concat() {
            messages::note(&format!(
                "Wrote {} ({})",
                path.display(),
                size(path.metadata().map_or(0, |file| file.len()))
            ));
        }
        // Closing our side tells the daemon that the file is complete, and its answer that the session is gone.
        drop(self.requests);
        let _ = self.events.message().await;
        if !receipt.plugins.is_empty() && receipt.plugins.iter().all(|plugin| plugin.state() == State::Failed) {
            bail!("every plugin failed, for the reasons above");
        } else if self.lacks_an_output {
            bail!("the trace was written, but another output was not: see the warning above");
        }
        Ok(receipt)
    }

    async fn run(&mut self, until: impl Future<Output = ()>) -> Result<Receipt> {
        let mut until = std::pin::pin!(until);
        let (mut is_stopping, mut signalled) = (false, None::<Instant>);
        let mut ticks = tokio::time::interval(PROGRESS_TICK);
        loop {
            tokio::select! {
                event = self.events.message() => {
                    let event = event.map_err(refusal)?.context("the daemon ended the capture without a receipt")?;
                    match event.event.map(|event| self.handle(event)).transpose()?.flatten() {
                        Some(receipt) => return Ok(receipt),
                        None => continue,
                    }
                }
                _ = ticks.tick(), if !self.progress.is_hidden() => {
                    self.progress.set_position(self.progress.elapsed().as_millis() as u64);
                    self.progress.set_message(if is_stopping { "finishing".into() } else { size(self.bytes) });
                    continue;
                }
                () = any_of(&mut self.signals) => {
                    if signalled.get_or_insert_with(Instant::now).elapsed() > REPEATED_SIGNAL {
                        bail!("interrupted again before the capture had finished");
                    }
                }
                () = &mut until, if !is_stopping => {}
            }
            is_stopping = true;
            // Fails only when the call has ended, which the next message will say.
            let _ = self.requests.send(CaptureRequest { action: Some(Action::Stop(Stop {})) });
        }
    }

    /// Returns the final receipt, when this event is the last.
    fn handle(&mut self, event: Event) -> Result<Option<Receipt>> {
        match event {
            Event::Started(started) => {
                self.session_id = started.session_id;
                self.taker = started.shared_memory.as_ref().and_then(Taker::accept);
                self.say_warnings(&started.receipt.unwrap_or_default());
            }
            Event::Trace(FilePiece { piece: Some(piece) }) => {
                self.trace.write(&piece)?;
                for failure in self.trace.take_failures() {
                    self.lacks_an_output = true;
                    self.progress.suspend(|| messages::warning(&for_terminal(&failure)));
                }
                self.bytes += if let Piece::Records(records) = piece { records.len() as u64 } else { 0 };
            }
            Event::SharedRecords(span) => {
                let records = self.taker.as_ref().and_then(|taker| taker.take(span));
                let piece = Piece::Records(records.context("the daemon named records that it has not shared")?);
                return self.handle(Event::Trace(FilePiece { piece: Some(piece) }));
            }
            Event::Snapshot(FilePiece { piece: Some(piece) }) => self.write_snapshot(&piece),
            Event::Finished(receipt) => return Ok(Some(receipt)),
            // From a later release.
            Event::Trace(_) | Event::Snapshot(_) => {}
        }
        Ok(None)
    }

    /// A snapshot that cannot be written must not end the recording that it was taken from.
    fn write_snapshot(&mut self, piece: &Piece) {
        if let Piece::Begin(begin) = piece {
            self.snapshot_reason = Some(for_terminal(&begin.reason).into_owned());
        }
        let Some(reason) = &self.snapshot_reason else { return };
        let note = match (self.snapshots.write(piece), piece, self.snapshots.paths().last()) {
            (Err(error), _, _) => {
                self.snapshots.give_up_file();
                self.lacks_an_output = true;
                format!("warning: a snapshot is incomplete or missing ({reason}): {error}")
            }
            (Ok(()), Piece::End(_), Some(path)) => format!("Wrote the snapshot {} ({reason})", path.display()),
            _ => return,
        };
        self.snapshot_reason = None;
        self.progress.suspend(|| messages::note(&note));
    }

    fn say_warnings(&mut self, receipt: &Receipt) {
        let of_plugins = receipt.plugins.iter().flat_map(|plugin| {
            let logged = plugin.log.iter().filter(|line| line.level() >= Level::Warning && line.text != plugin.failure);
            let lines = logged.map(|line| format!("{}: {}", plugin.plugin, line.text));
            // The summary names the failures at the end.
            let failed = plugin.state() == State::Failed && !receipt.is_final;
            lines.chain(failed.then(|| format!("{} cannot record: {}", plugin.plugin, plugin.failure)))
        });
        for warning in receipt.warnings.iter().cloned().chain(of_plugins) {
            if self.said.insert(warning.clone()) {
                messages::warning(&for_terminal(&warning));
            }
        }
    }
}

/// Drawn only on a terminal.
fn progress_bar(duration: Option<Duration>) -> ProgressBar {
    let (bar, template) = match duration {
        Some(duration) => (ProgressBar::new(duration.as_millis() as u64), "{elapsed:>4} [{bar:30}] {msg}"),
        None => (ProgressBar::no_length(), "{elapsed:>4} recording, Ctrl-C to stop: {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> "))
}
