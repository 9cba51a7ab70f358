//! Runs an unwinder for one sampler. It lives on the thread of the plugin that samples, in a worker of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, task};
use hiprofiler_contract::memory::{self, Range};
use hiprofiler_contract::unwinding::{Attached, Process, Sample, Unwound};
use hiprofiler_contract::{Answer, ByteBuf, ErrorKind, ProbeError};
use hiprofiler_perf_probe::{Halt, Unwinder, read_memory};
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_sandbox::{Failure, Tap, Worker};
use hiprofiler_seam::{Call, Host, Load, Log, Loss, Reply, Request, Violation, Write};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Broker, needs, undeclared};
use crate::capture::{Allowance, Capture, Ledger, Seat};
use crate::catalog::{Catalog, Plugin};
use crate::clock;

/// Samples wait meanwhile, and there is room for about a second of them.
const CALL_CPU: Duration = Duration::from_millis(500);
const CPU_BURST_SECONDS: f64 = 1.0;
const MOST_RANGES: usize = 1024;
const MOST_READ_BYTES: u64 = 1 << 20;

pub struct Hosted {
    capture: Arc<Capture>,
    catalog: Arc<Catalog>,
    server: Server,
    /// Started for the first process that needs it.
    worker: Option<Worker>,
    tap: Option<Tap>,
    has_failed: bool,
    cpu_share: Allowance,
    cpu_counted: Duration,
    throttled_until: Instant,
}

/// Answers the worker during one call.
struct Server {
    plugin: Arc<Plugin>,
    ledger: Arc<Ledger>,
    access: Access,
    /// The one process that this call is about.
    pid: u32,
    cpu_deadline: Duration,
    returned: Vec<u8>,
}

impl Hosted {
    pub fn new(
        capture: &Arc<Capture>,
        catalog: &Arc<Catalog>,
        Seat { plugin, ledger, .. }: Seat,
        tap: Option<Tap>,
    ) -> Self {
        let access = Access { granted: plugin.granted.clone(), guest: capture.caller().as_guest() };
        Self {
            capture: capture.clone(),
            catalog: catalog.clone(),
            cpu_share: Allowance::new(f64::from(plugin.granted.cpu_percent) / 100.0, CPU_BURST_SECONDS),
            server: Server { plugin, ledger, access, pid: 0, cpu_deadline: Duration::ZERO, returned: Vec::new() },
            worker: None,
            tap,
            has_failed: false,
            cpu_counted: Duration::ZERO,
            throttled_until: Instant::now(),
        }
    }

    fn start(&mut self) -> Result<Worker, Failure> {
        let (limits, plugin) = (self.capture.limits(), self.server.plugin.clone());
        self.server.ledger.set_outcome(Ok(State::Running));
        let load = limits.load(&plugin.granted);
        let load = Load { call_cpu_ms: load.call_cpu_ms.min(CALL_CPU.as_millis() as u32), ..load };
        let mut worker = limits.spawn_worker(plugin.name(), &load)?;
        self.tap.take().into_iter().for_each(|tap| worker.set_tap(tap));
        worker.call(Call::Load(load), &self.catalog.machine_code(&plugin)?, &mut self.server).map(|()| worker)
    }

    fn call<T: DeserializeOwned>(&mut self, call: Call, pid: u32, arguments: &impl Serialize) -> Result<T, Halt> {
        if self.has_failed {
            return Err(Halt::Stopped);
        } else if call != Call::Detach && Instant::now() < self.throttled_until {
            return Err(Halt::Slow);
        }
        self.try_call(call, pid, &hiprofiler_channel::encode(arguments)).map_err(|failure| {
            self.fail(failure);
            Halt::Stopped
        })
    }

    fn try_call<T: DeserializeOwned>(&mut self, call: Call, pid: u32, arguments: &[u8]) -> Result<T, Failure> {
        let mut worker = self.worker.take().map_or_else(|| self.start(), Ok)?;
        (self.server.pid, self.server.cpu_deadline) = (pid, clock::thread_cpu_time() + CALL_CPU);
        let outcome = worker.call(call, arguments, &mut self.server);
        let used = worker.cpu_time().saturating_sub(self.cpu_counted);
        let pause = self.cpu_share.spend(used.as_secs_f64()).unwrap_or_default();
        (self.cpu_counted, self.throttled_until) = (self.cpu_counted + used, Instant::now() + pause);
        self.server.ledger.update(|receipt| {
            receipt.cpu_ns += used.as_nanos() as u64;
            receipt.throttled_ns += pause.as_nanos() as u64;
            receipt.peak_memory_bytes = receipt.peak_memory_bytes.max(worker.peak_memory_bytes());
        });
        self.worker = Some(outcome.map(|()| worker)?);
        let returned = std::mem::take(&mut self.server.returned);
        self.server.ledger.count_record(returned.len());
        hiprofiler_channel::decode(&returned).map_err(|error| format!("its worker broke the protocol: {error}").into())
    }

    fn fail(&mut self, failure: Failure) {
        (self.has_failed, self.worker) = (true, None);
        self.server.ledger.set_outcome(Err(failure));
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        if self.worker.is_some() && self.server.ledger.receipt().state() == State::Running {
            self.server.ledger.set_outcome(Ok(State::Finished));
        }
    }
}

impl Unwinder for Hosted {
    fn name(&self) -> &str {
        self.server.plugin.name()
    }

    fn symbols(&self) -> &[String] {
        self.server.plugin.package.manifest.unwinder.as_ref().map_or(&[], |it| &it.symbols)
    }

    fn attach(&mut self, process: Process) -> Result<Attached, Halt> {
        self.server.check(process.pid).map_err(|_| Halt::Denied)?;
        self.call(Call::Attach, process.pid, &(process,)).map(|(attached,)| attached)
    }

    fn unwind(&mut self, pid: u32, samples: Vec<Sample>) -> Result<Unwound, Halt> {
        match self.server.check(pid) {
            Err(error) if error.kind != ErrorKind::NotFound => Err(Halt::Denied),
            _ => self.call(Call::Unwind, pid, &(pid, samples)).map(|(unwound,)| unwound),
        }
    }

    fn detach(&mut self, pid: u32) {
        // No process may be read: the pid may be another's by now.
        _ = self.call::<()>(Call::Detach, 0, &(pid,));
    }

    fn stop(&mut self, broken_rule: &str) {
        self.fail(broken_rule.to_owned().into());
    }

    fn warn(&self, warning: String) {
        self.capture.warn(warning);
    }

    fn count(&self, loss: hiprofiler_perf_probe::Loss) {
        self.server.ledger.count_loss(loss.cause, loss.unit, loss.count);
    }
}

impl Server {
    fn check(&self, pid: u32) -> Result<(), ProbeError> {
        let gone = || ProbeError::new(ErrorKind::NotFound, format!("process {pid} has exited"));
        if !self.access.granted.memory {
            return Err(ProbeError::denied("the unwinder was not granted memory"));
        } else if self.access.sees_all_processes() {
            return Ok(());
        }
        self.access.check_process(&procfs::process::Process::new(pid.cast_signed()).map_err(|_| gone())?)
    }
}

impl memory::Serve for Server {
    fn admit(&self) -> Result<(), Violation> {
        needs(self.plugin.package.manifest.capabilities.memory, "read a process's memory")
    }

    fn read(&mut self, pid: u32, ranges: Vec<Range>) -> Answer<Vec<ByteBuf>> {
        if pid != self.pid || pid == 0 {
            return Err(
                Violation(format!("it asked for the memory of process {pid}, which it was not called for")).into()
            );
        } else if ranges.len() > MOST_RANGES
            || ranges.iter().map(|it| u64::from(it.bytes)).sum::<u64>() > MOST_READ_BYTES
        {
            return Err(Violation(format!("it asked for more than {MOST_RANGES} ranges or 1 MiB at once")).into());
        }
        let read_through = |tid: u32| {
            let whole = |it: &Range| {
                Some(read_memory(tid, it.address, it.bytes as usize)).filter(|bytes| bytes.len() == it.bytes as usize)
            };
            Vec::from_iter(ranges.iter().map(|range| ByteBuf::from(whole(range).unwrap_or_default())))
        };
        let mut pieces = read_through(pid);
        if pieces.iter().any(|piece| piece.is_empty()) {
            // Other threads may outlive the main one.
            match task::living_thread(pid) {
                None => return Err(ProbeError::new(ErrorKind::NotFound, format!("process {pid} has exited")).into()),
                Some(tid) if tid != pid => pieces = read_through(tid),
                Some(_) => {}
            }
        }
        // Afterwards, since the process may have gained privileges meanwhile, or its pid have gone to another.
        self.check(pid)?;
        Ok(pieces)
    }
}

impl Host for Server {
    fn request(&mut self, request: Request) -> Result<Reply, Violation> {
        match request {
            _ if clock::thread_cpu_time() > self.cpu_deadline => Err(Violation(format!(
                "its reads used more than the limit of {} ms of CPU time in one call",
                CALL_CPU.as_millis()
            ))),
            Request::Memory(request) => request.serve(self),
            _ => Err(Violation("it used a probe or an output, and an unwinder may only read memory".into())),
        }
    }

    fn begin_record(&mut self, _write: Write, _size: usize) -> Result<Vec<u8>, Violation> {
        Ok(Vec::new())
    }

    fn end_record(&mut self, _write: Write, buffer: Vec<u8>) {
        self.returned = buffer;
    }

    fn log(&mut self, line: Log) {
        self.ledger.log(Level::try_from(line.level).unwrap_or(Level::Info), &line.text);
    }

    fn loss(&mut self, loss: Loss) {
        self.ledger.count_plugin_loss(&loss.cause, &loss.unit, loss.count);
    }
}

/// A plugin that writes records never reads memory.
impl memory::Serve for Broker {
    fn admit(&self) -> Result<(), Violation> {
        Err(undeclared("read a process's memory"))
    }

    fn read(&mut self, _pid: u32, _ranges: Vec<Range>) -> Answer<Vec<ByteBuf>> {
        Ok(memory::Serve::admit(self).map(|()| Vec::new())?)
    }
}
