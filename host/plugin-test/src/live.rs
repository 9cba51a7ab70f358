//! A run on this machine's probes.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result};
use bytes::Bytes;
use hiprofiler_daemon::Home;
use hiprofiler_daemon::trial::Trial;
use hiprofiler_manifest::Package;
use hiprofiler_seam::{Frame, FromWorker, Tap};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::cassette::{Header, Writer};
use crate::transcript::{Record, Scribe, Transcript};

/// How to run a plugin for real. It is granted all that its manifest asks for.
#[derive(Debug)]
pub struct Live {
    /// An encoded message of its config type.
    pub config: Vec<u8>,
    /// For an unwinder, the only process that it is tried on.
    pub pid: Option<u32>,
    /// In place of the manifest's.
    pub sample_interval_ms: Option<u32>,
    /// Ctrl-C ends it sooner.
    pub duration: Duration,
}

impl Live {
    /// Runs the plugin in `file`, and writes a cassette of the run.
    ///
    /// The inner result is the verdict on the plugin. Whatever it is, the cassette and the transcript are whole.
    pub fn run(self, file: &[u8], home: &Home, to: Transcript<'_>, cassette: &mut dyn Write) -> Result<Result<()>> {
        let package = Package::read(file)?;
        let mut scribe = Scribe::new(&package, to)?;
        let mut cassette = Writer::new(cassette, Header { plugin: package.manifest.name, digest: package.digest })?;

        // Another thread takes the frames, so that the time to print them is not counted as the plugin's.
        let (sender, frames) = mpsc::channel();
        let tap: Tap = Box::new(move |frame, bulk| drop(sender.send((frame, Bytes::copy_from_slice(bulk)))));
        let Self { config, pid, sample_interval_ms, duration } = self;
        let trial = Trial { file: file.to_vec(), config, pid, sample_interval_ms, duration, tap: Some(tap) };
        let cannot_write = Notify::new();
        let (written, receipt) = thread::scope(|scope| {
            let running = scope.spawn(|| {
                tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                    // The probes are closed in good order, so that tracefs is left as it was.
                    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(signal);
                    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
                    let stop = async {
                        tokio::select! {
                            _ = interrupt.recv() => {}
                            _ = terminate.recv() => {}
                            () = cannot_write.notified() => {}
                        }
                    };
                    trial.run(home, stop).await
                })
            });
            let written = frames.into_iter().try_for_each(|(frame, bulk)| {
                match &frame {
                    &Frame::FromWorker(FromWorker::Write(write)) => {
                        scribe.record(&Record { write, data: bulk.clone() })?;
                    }
                    Frame::FromWorker(FromWorker::Log(line)) => scribe.log(line.level, &line.text)?,
                    _ => {}
                }
                cassette.frame(frame, &bulk)
            });
            if written.is_err() {
                cannot_write.notify_one();
            }
            (written, running.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        });
        written?;
        cassette.finish()?;
        Ok(scribe.finish(receipt?.plugins.pop().context("the run left no receipt")?))
    }
}
