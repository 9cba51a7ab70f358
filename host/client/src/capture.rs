//! Runs one capture, and writes its files. `hiprofiler_cmd` and `hiprofiler record` both do it this way.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::capture_request::Start;
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{FilePiece, Receipt};
use hiprofiler_text::{for_terminal, size};
use hiprofiler_writer::{Format, Naming, TraceWriter};
use indicatif::{ProgressBar, ProgressStyle};

use crate::call::Call;
use crate::connection::Client;
use crate::connection::pulse::Pulse;
use crate::signals::{Signals, any_of, ending_signals};
use crate::{messages, output};

/// sudo and `timeout` can deliver one Ctrl-C twice.
pub const REPEATED_SIGNAL: Duration = Duration::from_secs(1);
const PROGRESS_TICK: Duration = Duration::from_millis(200);

/// A capture whose plugins are armed, and whose first records are on disk.
pub struct Recording {
    pub session_id: u32,
    call: Call,
    pulse: Arc<Pulse>,
    trace: TraceWriter,
    snapshots: TraceWriter,
    /// Set while a snapshot is being written.
    snapshot_reason: Option<String>,
    signals: Signals,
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
        let naming = match start.keep_last {
            Some(_) => Naming::SingleAtEnd,
            None if session.split_file => Naming::Split(session.split_file_max_num),
            None => Naming::Single,
        };
        let destination = output::destination(path)?;
        // A flight recorder keeps more time so, and the writer converts what it saves.
        start.compact = destination.format == Format::Hiprof || start.keep_last.is_some();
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
        let mut signals = ending_signals()?;
        let duration = (start.duration_ms != 0).then(|| Duration::from_millis(start.duration_ms));
        start.label = std::path::absolute(path)?.display().to_string();

        let pulse = client.pulse();
        let call = unless_interrupted(&mut signals, &pulse, Call::open(client, start)).await??;
        let (said, progress, snapshot_reason) = (HashSet::new(), ProgressBar::hidden(), None);
        let mut recording = Self {
            session_id: 0,
            call,
            pulse,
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
        while recording.bytes == 0 {
            let event = messages::saying_if_slow("Waiting for the plugins to start", recording.call.next());
            let event = unless_interrupted(&mut recording.signals, &recording.pulse, event).await??;
            recording.handle(event.context("the daemon ended the capture at once")?)?;
        }
        Ok(recording)
    }

    /// Records until the duration is over, a signal comes, or `until` is ready. Then prints the summary.
    pub async fn finish(mut self, until: impl Future<Output = ()>) -> Result<Receipt> {
        self.progress = progress_bar(self.duration);
        let result = self.run(until).await;
        self.progress.finish_and_clear();
        self.pulse.set_patient(false);
        let receipt = result.map_err(|error| self.salvage(error))?;
        // The writer adds what it had no room for.
        let receipt = self.trace.receipt().cloned().unwrap_or(receipt);
        self.say_warnings(&receipt);
        let _ = hiprofiler_reader::write_receipt_summary(&receipt, &mut std::io::stderr());
        let concluded = conclude(&mut self.trace);
        let _ = unless_interrupted(&mut self.signals, &self.pulse, self.call.close()).await;
        concluded?;
        if !receipt.plugins.is_empty() && receipt.plugins.iter().all(|plugin| plugin.state() == State::Failed) {
            bail!("every plugin failed, for the reasons above");
        } else if self.lacks_an_output {
            bail!("the trace was written, but another output was not: see the warning above");
        }
        Ok(receipt)
    }

    /// Keeps what had come before `error`, and adds to it where that is.
    fn salvage(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.trace.salvage().unwrap_or_else(|failure| messages::error(&failure.into()));
        match self.trace.paths().last().filter(|path| path.exists()) {
            Some(path) => anyhow!("{error:#}\n{} holds what was recorded until then", path.display()),
            None => error,
        }
    }

    async fn run(&mut self, until: impl Future<Output = ()>) -> Result<Receipt> {
        let (mut until, began) = (std::pin::pin!(until), Instant::now());
        let (mut is_stopping, mut signalled) = (false, None::<Instant>);
        let mut ticks = tokio::time::interval(PROGRESS_TICK);
        // First the end of the duration, which the daemon's own timer comes before, and then that of our patience.
        let mut due = std::pin::pin!(tokio::time::sleep(self.duration.unwrap_or(Duration::MAX)));
        let mut is_overdue = false;
        self.pulse.set_patient(true);
        loop {
            tokio::select! {
                event = self.call.next() => {
                    match self.handle(event?.context("the daemon ended the capture without a receipt")?)? {
                        Some(receipt) => return Ok(receipt),
                        None if is_stopping || !self.trace.is_short_of_room() => continue,
                        None => {}
                    }
                }
                _ = ticks.tick(), if !self.progress.is_hidden() => {
                    self.progress.set_position(began.elapsed().as_millis() as u64);
                    self.progress.set_message(if is_stopping { "finishing".into() } else { size(self.bytes) });
                    continue;
                }
                () = any_of(&mut self.signals) => {
                    if signalled.get_or_insert_with(Instant::now).elapsed() > REPEATED_SIGNAL {
                        self.pulse.abandon();
                        bail!("interrupted again before the capture had finished");
                    }
                }
                () = &mut until, if !is_stopping => {}
                () = &mut due, if !is_overdue => {
                    is_overdue = is_stopping;
                    if is_overdue && !self.pulse.is_silent() {
                        let how = if signalled.is_some() { "Another Ctrl-C" } else { "Ctrl-C twice" };
                        let note = format!("Waiting for the rest of the trace. {how} gives up on it");
                        self.progress.suspend(|| messages::note(&note));
                    }
                }
            }
            if !is_stopping {
                is_stopping = true;
                due.as_mut().reset(tokio::time::Instant::now() + messages::SLOW);
                self.pulse.set_patient(false);
                self.call.stop();
            }
        }
    }

    /// Returns the final receipt, when this event is the last.
    fn handle(&mut self, event: Event) -> Result<Option<Receipt>> {
        match event {
            Event::Started(started) => {
                self.session_id = started.session_id;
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
            Event::Snapshot(FilePiece { piece: Some(piece) }) => self.write_snapshot(&piece),
            Event::Finished(receipt) => return Ok(Some(receipt)),
            // From a later release.
            _ => {}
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
            (Ok(()), Piece::End(_), Some(path)) => match self.snapshots.take_shortfall() {
                Some(shortfall) => {
                    self.lacks_an_output = true;
                    format!("warning: the snapshot {shortfall}")
                }
                None => format!("Wrote the snapshot {} ({reason})", path.display()),
            },
            _ => return,
        };
        self.snapshot_reason = None;
        self.progress.suspend(|| messages::note(&note));
        let warnings = self.snapshots.receipt().map(|receipt| receipt.warnings.clone()).unwrap_or_default();
        self.say_warnings(&Receipt { warnings, ..Receipt::default() });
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

async fn unless_interrupted<T>(signals: &mut Signals, pulse: &Pulse, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        done = work => Ok(done),
        () = any_of(signals) => {
            pulse.abandon();
            bail!("interrupted before the capture had started")
        }
    }
}

/// Names the files of a stream that has ended. Fails if the trace is not as it was asked for.
pub fn conclude(writer: &mut TraceWriter) -> Result<()> {
    let parts = writer.paths();
    for path in parts.iter().chain(&writer.side_paths()) {
        match path.metadata() {
            Ok(file) => messages::note(&format!("Wrote {} ({})", path.display(), size(file.len()))),
            Err(error) if Some(path) == parts.last() => bail!("the trace has left {}: {error}", path.display()),
            // Finished parts are the user's to move.
            Err(_) => {}
        }
    }
    writer.take_shortfall().map_or(Ok(()), |shortfall| Err(shortfall.into()))
}

/// Drawn only on a terminal.
fn progress_bar(duration: Option<Duration>) -> ProgressBar {
    let (bar, template) = match duration {
        Some(duration) => (ProgressBar::new(duration.as_millis() as u64), "{elapsed:>4} [{bar:30}] {msg}"),
        None => (ProgressBar::no_length(), "{elapsed:>4} recording, Ctrl-C to stop: {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> "))
}
