//! The daemon's hold on one worker process. Nothing that comes from the worker is trusted.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hiprofiler_seam::call::{Call, CheckConfinement, Compile};
use hiprofiler_seam::{Channel, ChannelError, Done, FromWorker, Log, Loss, ToWorker, Write};
use hiprofiler_seam::{MAX_RECORD_BYTES, MAX_REQUEST_BYTES, MAX_TEXT_BYTES};
use hiprofiler_seam::{from_worker, reply, request, to_worker};
use hiprofiler_text::truncated;

use crate::WORKER_FLAG;

const MAX_MACHINE_CODE_BYTES: usize = 256 << 20;
const MAX_BACKTRACE_FRAMES: usize = 32;

/// Why a plugin can no longer run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// A phrase such as "it exhausted its stack", or the plugin's own words.
    pub message: String,
    /// Innermost first. Empty unless it trapped.
    pub backtrace: Vec<String>,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, backtrace: Vec::new() }
    }
}

/// A rule that a plugin broke, as a phrase: "it read /proc/stat, which its manifest does not ask for".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation(pub String);

/// Serves a plugin during a call.
pub trait Host {
    /// Answers a request. Any bulk of the reply is appended to `bulk`.
    fn request(&mut self, request: request::Request, bulk: &mut Vec<u8>) -> Result<Option<reply::Reply>, Violation>;
    /// Admits a record of `size` bytes, and returns the buffer to append them to.
    fn begin_record(&mut self, write: Write, size: usize) -> Result<Vec<u8>, Violation>;
    /// Takes that buffer back, with the record at its end.
    fn end_record(&mut self, write: Write, buffer: Vec<u8>);
    /// Takes a line of the plugin's log.
    fn log(&mut self, line: Log);
    /// Takes the plugin's count of something lost.
    fn loss(&mut self, loss: Loss);
}

/// Sees every frame that crosses the seam, in order.
pub trait Tap: Send {
    /// A frame for the worker.
    fn sent(&mut self, message: &ToWorker, bulk: &[u8]);
    /// A frame from the worker.
    fn received(&mut self, message: &FromWorker, bulk: &[u8]);
}

/// A worker process. It is killed when this is dropped, and when the thread that spawned it ends.
pub struct Worker {
    child: Child,
    channel: Channel,
    /// How long one call may keep the daemon waiting, in all.
    patience: Duration,
    tap: Option<Box<dyn Tap>>,
    reply_bulk: Vec<u8>,
    peak_memory_bytes: u64,
    /// Kept from just before the process was reaped, after which its pid means nothing.
    final_cpu_time: Option<Duration>,
}

impl Worker {
    /// Starts this program again as a worker, with at most `data_bytes` of writable memory. `label` shows in `ps`.
    pub fn spawn(label: &str, data_bytes: u64, patience: Duration) -> Result<Self, Failure> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hiprofiler-wasm").args([WORKER_FLAG, &data_bytes.to_string(), label]);
        Self::start(command, patience)
    }

    /// Starts a program that calls [`serve`](crate::serve) on its standard input. Nothing here confines it.
    pub fn start(mut command: Command, patience: Duration) -> Result<Self, Failure> {
        let mut spawn = || {
            let (channel, theirs) = Channel::pair()?;
            // In a group of its own, out of reach of Ctrl-C.
            command.env_clear().current_dir("/").process_group(0);
            let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            Ok(Self {
                child,
                channel,
                patience,
                tap: None,
                reply_bulk: Vec::new(),
                peak_memory_bytes: 0,
                final_cpu_time: None,
            })
        };
        spawn().map_err(|error: io::Error| format!("its worker cannot be started: {error}").into())
    }

    /// Makes machine code from a plugin's file, in a worker of its own that runs no guest code.
    pub fn compile(file: &[u8], data_bytes: u64, patience: Duration) -> Result<Vec<u8>, Failure> {
        let mut worker = Self::spawn("compile", data_bytes, patience)?;
        worker.make_machine_code(file).map_err(|failure| {
            if worker.final_cpu_time.is_none() {
                return failure;
            }
            let (memory, seconds) = (hiprofiler_text::size(data_bytes), patience.as_secs());
            format!("it could not be compiled within the limits of {memory} and {seconds} s: {failure}").into()
        })
    }

    /// Has this worker compile a plugin's file.
    pub fn make_machine_code(&mut self, file: &[u8]) -> Result<Vec<u8>, Failure> {
        self.exchange(Call::Compile(Compile {}), file, None)
    }

    /// Has a real worker try to open files and sockets, and fails if it can.
    pub fn check_confinement() -> Result<(), Failure> {
        let mut worker = Self::spawn("check", 256 << 20, Duration::from_secs(30))?;
        worker.exchange(Call::CheckConfinement(CheckConfinement {}), &[], None).map(drop)
    }

    /// Shows the later frames to `tap`.
    pub fn set_tap(&mut self, tap: Box<dyn Tap>) {
        self.tap = Some(tap);
    }

    /// Makes one call, and has `host` serve the plugin until it returns. After a failure, drop the worker.
    pub fn call(&mut self, call: Call, bulk: &[u8], host: &mut dyn Host) -> Result<(), Failure> {
        self.exchange(call, bulk, Some(host)).map(drop)
    }

    /// The largest size of the plugin's linear memory.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.peak_memory_bytes
    }

    /// The CPU time of the process, by the kernel's account.
    pub fn cpu_time(&self) -> Duration {
        self.final_cpu_time.unwrap_or_else(|| {
            let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
            // SAFETY: both pointers are to live locals. On failure the time stays zero.
            unsafe {
                if libc::clock_getcpuclockid(self.child.id() as libc::pid_t, &mut clock) == 0 {
                    libc::clock_gettime(clock, &mut time);
                }
            }
            Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
        })
    }

    /// Says how the worker ended. Call this when its socket is readable between calls.
    pub fn ended_early(&mut self) -> Failure {
        self.broken(ChannelError::Closed)
    }

    fn exchange(&mut self, call: Call, bulk: &[u8], host: Option<&mut dyn Host>) -> Result<Vec<u8>, Failure> {
        match self.converse(call, bulk, host) {
            Ok((Done { failure: None, .. }, bulk)) => Ok(bulk),
            Ok((Done { failure: Some(message), backtrace, .. }, _)) => {
                let short = |text: &String| truncated(text, MAX_TEXT_BYTES).to_owned();
                let backtrace = backtrace.iter().take(MAX_BACKTRACE_FRAMES).map(short).collect();
                Err(Failure { message: short(&message), backtrace })
            }
            Err(Broken::Rule(Violation(rule))) => Err(rule.into()),
            Err(Broken::Channel(error)) => Err(self.broken(error)),
        }
    }

    fn converse(
        &mut self,
        call: Call,
        bulk: &[u8],
        mut host: Option<&mut dyn Host>,
    ) -> Result<(Done, Vec<u8>), Broken> {
        let max_done_bulk = if matches!(call, Call::Compile(_)) { MAX_MACHINE_CODE_BYTES } else { 0 };
        let mut deadline = Instant::now() + self.patience;
        self.channel.set_deadline(deadline);
        match self.send(to_worker::Message::Call(hiprofiler_seam::Call { call: Some(call) }), bulk) {
            // A worker that could not confine itself has left its reason on the socket.
            Ok(()) | Err(ChannelError::Closed) => {}
            Err(error) => return Err(error.into()),
        }
        let mut violation = None;
        loop {
            let (frame, size) = self.channel.receive::<FromWorker>(MAX_REQUEST_BYTES)?;
            let mut buffer = match (&frame.message, &mut host) {
                (Some(from_worker::Message::Write(write)), Some(host)) if size <= MAX_RECORD_BYTES => {
                    host.begin_record(*write, size)?
                }
                (Some(from_worker::Message::Done(_)), _) if size <= max_done_bulk => Vec::new(),
                _ if size == 0 => Vec::new(),
                _ => return Err(Broken::protocol()),
            };
            self.channel.read_bulk(size, &mut buffer)?;
            if let Some(tap) = &mut self.tap {
                tap.received(&frame, &buffer[buffer.len() - size..]);
            }
            let began = Instant::now();
            let mut answer = None;
            match (frame.message, &mut host, &violation) {
                (Some(from_worker::Message::Done(done)), _, _) => {
                    self.peak_memory_bytes = self.peak_memory_bytes.max(done.peak_memory_bytes);
                    // The worker is asked to trap only for the sake of the backtrace.
                    return Ok((Done { failure: violation.or(done.failure), ..done }, buffer));
                }
                (_, _, Some(rule)) => return Err(Violation(String::clone(rule)).into()),
                (Some(from_worker::Message::Write(write)), Some(host), _) => host.end_record(write, buffer),
                (Some(from_worker::Message::Log(line)), Some(host), _) => host.log(line),
                (Some(from_worker::Message::Loss(loss)), Some(host), _) => host.loss(loss),
                (
                    Some(from_worker::Message::Request(hiprofiler_seam::Request { request: Some(request) })),
                    Some(host),
                    _,
                ) => {
                    answer = Some(host.request(request, &mut self.reply_bulk));
                }
                _ => return Err(Broken::protocol()),
            }
            // The daemon's own time, such as waiting for a slow reader, is not the plugin's fault.
            deadline += began.elapsed();
            self.channel.set_deadline(deadline);
            match answer {
                Some(Ok(reply)) => self.send_reply(reply)?,
                Some(Err(Violation(rule))) => {
                    violation = Some(rule.clone());
                    self.send(to_worker::Message::Violation(rule), &[])?;
                }
                None => {}
            }
        }
    }

    fn send_reply(&mut self, reply: Option<reply::Reply>) -> Result<(), ChannelError> {
        let mut bulk = std::mem::take(&mut self.reply_bulk);
        self.send(to_worker::Message::Reply(hiprofiler_seam::Reply { reply }), &bulk)?;
        bulk.clear();
        // Keeps the room for an ordinary batch, and gives back that of a large file.
        bulk.shrink_to(4 * hiprofiler_seam::BATCH_BYTES);
        self.reply_bulk = bulk;
        Ok(())
    }

    fn send(&mut self, message: to_worker::Message, bulk: &[u8]) -> Result<(), ChannelError> {
        let message = ToWorker { message: Some(message) };
        if let Some(tap) = &mut self.tap {
            tap.sent(&message, bulk);
        }
        self.channel.send(&message, bulk)
    }

    fn broken(&mut self, error: ChannelError) -> Failure {
        self.final_cpu_time = Some(self.cpu_time());
        // A process that is already dying keeps its own status.
        let _ = self.child.kill();
        let signal = self.child.wait().ok().and_then(|status| status.signal());
        Failure::from(match (error, signal) {
            (ChannelError::TimedOut, _) => {
                format!("it did not return within its limit of {} s", self.patience.as_secs())
            }
            (ChannelError::Closed, Some(libc::SIGABRT | libc::SIGSEGV | libc::SIGTRAP)) => {
                "its worker ran out of memory or crashed".into()
            }
            (ChannelError::Closed, Some(signal)) => format!("its worker was killed by signal {signal}"),
            (ChannelError::Closed, None) => "its worker exited".into(),
            (error, _) => format!("its worker broke the protocol: {error}"),
        })
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Why a call ended with no `Done`.
enum Broken {
    Rule(Violation),
    Channel(ChannelError),
}

impl Broken {
    fn protocol() -> Self {
        Self::Rule(Violation("its worker broke the protocol: a message is out of place".into()))
    }
}

impl From<Violation> for Broken {
    fn from(violation: Violation) -> Self {
        Self::Rule(violation)
    }
}

impl From<ChannelError> for Broken {
    fn from(error: ChannelError) -> Self {
        Self::Channel(error)
    }
}
