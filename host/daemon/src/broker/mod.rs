//! Serves one plugin in one capture: checks each of its requests, and passes it to a probe.
//!
//! A request that the manifest does not ask for is a [`Violation`], and stops the plugin. One that the manifest asks
//! for, and that the operator, the caller's rights or the kernel refuse, is a [`ProbeError`] for the plugin to handle.

mod files;
mod ftrace;
mod heap;
mod kernel_log;
mod markers;
mod perf;
mod records;
mod sources;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_files::FileProbe;
use hiprofiler_manifest::Capabilities;
use hiprofiler_protos::v1::{ClockSnapshot, log_line::Level};
use hiprofiler_sandbox::{Host, Violation};
use hiprofiler_seam::probe_error::Kind;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{Clocks, Context, Log, Loss, Write};

use crate::capture::{Capture, Ledger, Seat};
use crate::catalog::Plugin;
use crate::clock;
use records::Records;
pub use sources::Sources;

/// Why a request was not served.
pub enum Refusal {
    Error(ProbeError),
    Violation(String),
}

impl From<ProbeError> for Refusal {
    fn from(error: ProbeError) -> Self {
        Self::Error(error)
    }
}

/// `None` when there is nothing to say.
type Answer = Result<Option<Reply>, Refusal>;

pub struct Broker {
    capture: Arc<Capture>,
    plugin: Arc<Plugin>,
    ledger: Arc<Ledger>,
    access: Access,
    config: Bytes,
    sample_interval_ms: u32,
    records: Records,
    files: Option<FileProbe>,
    marker_opens: u32,
    pub sources: Sources,
    /// The reading of this thread's CPU clock at which the present call has had its share.
    cpu_deadline: Duration,
    /// Why the plugin wants a snapshot, which is taken once its call has returned.
    pub wanted_snapshot: Option<String>,
}

impl Broker {
    pub fn new(capture: &Arc<Capture>, lane: usize, seat: &Seat) -> Self {
        Self {
            capture: capture.clone(),
            plugin: seat.plugin.clone(),
            ledger: seat.ledger.clone(),
            access: Access { granted: seat.plugin.granted.clone(), guest: capture.caller().as_guest() },
            config: seat.config.clone(),
            sample_interval_ms: seat.sample_interval_ms,
            records: Records::new(capture.clone(), lane, seat),
            files: None,
            marker_opens: 0,
            sources: Sources::new(seat.ledger.clone(), capture.limits().handles.get() as usize),
            cpu_deadline: Duration::ZERO,
            wanted_snapshot: None,
        }
    }

    pub fn begin_call(&mut self) {
        self.cpu_deadline = clock::thread_cpu_time() + self.capture.limits().call_cpu();
    }

    /// What the manifest asks for.
    fn declared(&self) -> &Capabilities {
        &self.plugin.package.manifest.capabilities
    }

    fn answer(&mut self, request: Request, bulk: &mut Vec<u8>) -> Answer {
        // The worker's own timer does not see a loop of requests that are cheap there and dear here.
        if clock::thread_cpu_time() > self.cpu_deadline {
            let limit = self.capture.limits().call_cpu_ms;
            return Err(Refusal::Violation(format!(
                "its probe calls used more than the limit of {limit} ms of CPU time in one call"
            )));
        }
        match request {
            Request::Now(_) => Ok(Some(Reply::Clocks(seam_clocks(clock::snapshot())))),
            Request::GetContext(_) => Ok(Some(Reply::Context(self.context()))),
            Request::OpenOutput(name) => self.open_output(&name),
            Request::Close(handle) => self.sources.close(handle).map(|()| None),
            Request::RequestSnapshot(reason) => self.request_snapshot(&reason),
            Request::Perf(request) => self.perf(request),
            Request::Files(request) => self.files(request, bulk),
            Request::Ftrace(request) => self.ftrace(request, bulk),
            Request::Markers(request) => self.markers(request),
            Request::Heap(request) => self.heap(request, bulk),
            Request::KernelLog(request) => self.kernel_log(request),
        }
    }

    fn context(&self) -> Context {
        let system = rustix::system::uname();
        Context {
            kernel_release: system.release().to_string_lossy().into_owned(),
            architecture: system.machine().to_string_lossy().into_owned(),
            page_size: rustix::param::page_size() as u32,
            ticks_per_second: rustix::param::clock_ticks_per_second() as u32,
            clock_resolutions: Some(seam_clocks(clock::resolutions())),
            sample_interval_ms: self.sample_interval_ms,
        }
    }

    fn open_output(&self, name: &str) -> Answer {
        match self.plugin.package.manifest.all_outputs().position(|output| output == name) {
            Some(index) => Ok(Some(Reply::Handle(index as u32))),
            None => Err(undeclared(format_args!("opened the output {name:?}"))),
        }
    }

    fn request_snapshot(&mut self, reason: &str) -> Answer {
        if !self.declared().snapshots {
            return Err(undeclared("asked for a snapshot"));
        } else if !self.access.granted.snapshots {
            return Err(ProbeError::denied("the plugin was not granted snapshots").into());
        } else if !self.capture.is_flight_recorder() {
            let message = "the capture is not a flight recorder: record with --keep-last";
            return Err(ProbeError::new(ErrorKind::Unsupported, message).into());
        }
        let admitted = self.capture.admit_plugins_snapshot();
        match admitted {
            Ok(()) => {
                self.wanted_snapshot =
                    Some(format!("{}: {}", self.plugin.name(), hiprofiler_text::truncated(reason, 256)))
            }
            Err(cause) => self.ledger.count_loss(cause, "snapshots", 1),
        }
        Ok(Some(Reply::Accepted(admitted.is_ok())))
    }
}

impl Host for Broker {
    fn request(&mut self, request: Request, bulk: &mut Vec<u8>) -> Result<Option<Reply>, Violation> {
        self.answer(request, bulk).or_else(|refusal| {
            bulk.clear();
            match refusal {
                Refusal::Error(error) => Ok(Some(Reply::Error(seam_error(error)))),
                Refusal::Violation(rule) => Err(Violation(rule)),
            }
        })
    }

    fn begin_record(&mut self, write: Write, size: usize) -> Result<Vec<u8>, Violation> {
        self.records.begin(write, size)
    }

    fn end_record(&mut self, write: Write, frame: Vec<u8>) {
        self.records.end(write, frame);
    }

    fn log(&mut self, line: Log) {
        self.ledger.log(Level::try_from(line.level).unwrap_or(Level::Info), &line.text);
    }

    fn loss(&mut self, loss: Loss) {
        self.ledger.count_plugin_loss(&loss.cause, &loss.unit, loss.count);
    }
}

/// `what` completes "it ...".
fn undeclared(what: impl std::fmt::Display) -> Refusal {
    Refusal::Violation(format!("it {what}, which its manifest does not ask for"))
}

fn seam_clocks(clocks: ClockSnapshot) -> Clocks {
    let ClockSnapshot { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw } = clocks;
    Clocks { boot, real, real_coarse, monotonic, monotonic_coarse, monotonic_raw }
}

fn seam_error(error: ProbeError) -> hiprofiler_seam::ProbeError {
    let kind = match error.kind {
        ErrorKind::NotFound => Kind::NotFound,
        ErrorKind::Denied => Kind::Denied,
        ErrorKind::Unsupported => Kind::Unsupported,
        ErrorKind::Invalid => Kind::Invalid,
        ErrorKind::TooLarge => Kind::TooLarge,
        ErrorKind::Failed => Kind::Failed,
    };
    hiprofiler_seam::ProbeError { kind: kind.into(), message: error.message }
}
