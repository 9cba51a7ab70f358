//! Serves one plugin in one capture: checks each of its requests, and passes it to a probe.
//!
//! A request that the manifest does not ask for is a [`Violation`], and stops the plugin. One that the manifest asks
//! for, and that the operator, the caller's rights or the kernel refuse, is a `ProbeError` for the plugin to handle.
//! Each file implements the `Serve` that is generated for one WIT package.

mod files;
mod ftrace;
mod heap;
mod kernel_log;
mod markers;
mod perf;
mod plugin;
mod recorder;
mod records;
mod sources;
mod target;
mod unwinder;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hiprofiler_access::Access;
use hiprofiler_contract::Serve;
use hiprofiler_files::FileProbe;
use hiprofiler_manifest::Capabilities;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_seam::{Host, Log, Loss, Reply, Request, Violation, Write};

use crate::capture::{Capture, Ledger, Seat};
use crate::catalog::{Catalog, Plugin};
use crate::clock;
use records::Records;
pub use sources::Sources;
pub use target::present_pids;

pub struct Broker {
    capture: Arc<Capture>,
    catalog: Arc<Catalog>,
    plugin: Arc<Plugin>,
    ledger: Arc<Ledger>,
    access: Access,
    config: Bytes,
    sample_interval_ms: u32,
    records: Records,
    files: Option<FileProbe>,
    marker_opens: u32,
    has_told_of_withheld: bool,
    pub sources: Sources,
    /// The reading of this thread's CPU clock at which the present call has had its share.
    cpu_deadline: Duration,
    /// Why the plugin wants a snapshot, which is taken once its call has returned.
    pub wanted_snapshot: Option<String>,
}

impl Broker {
    pub fn new(capture: &Arc<Capture>, catalog: &Arc<Catalog>, lane: usize, seat: &Seat) -> Self {
        Self {
            capture: capture.clone(),
            catalog: catalog.clone(),
            plugin: seat.plugin.clone(),
            ledger: seat.ledger.clone(),
            access: Access { granted: seat.plugin.granted.clone(), guest: capture.caller().as_guest() },
            config: seat.config.clone(),
            sample_interval_ms: seat.sample_interval_ms,
            records: Records::new(capture.clone(), lane, seat),
            files: None,
            marker_opens: 0,
            has_told_of_withheld: false,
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
}

impl Serve for Broker {
    fn close(&mut self, handle: u32) -> Result<(), Violation> {
        self.sources.close(handle)
    }
}

impl Host for Broker {
    fn request(&mut self, request: Request) -> Result<Reply, Violation> {
        // The worker's own timer does not see a loop of requests that are cheap there and dear here.
        if clock::thread_cpu_time() > self.cpu_deadline {
            let limit = self.capture.limits().call_cpu_ms;
            return Err(Violation(format!(
                "its probe calls used more than the limit of {limit} ms of CPU time in one call"
            )));
        }
        request.serve(self)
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
fn undeclared(what: impl std::fmt::Display) -> Violation {
    Violation(format!("it {what}, which its manifest does not ask for"))
}

fn needs(is_declared: bool, what: impl std::fmt::Display) -> Result<(), Violation> {
    if is_declared { Ok(()) } else { Err(undeclared(what)) }
}
