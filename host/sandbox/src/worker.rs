//! The daemon's hold on one worker process. Nothing that comes from the worker is trusted.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hiprofiler_seam::{Broken, Call, Channel, ChannelError, Conversation, Done, Host, MAX_TEXT_BYTES, Tap, Violation};
use hiprofiler_text::truncated;

use crate::WORKER_FLAG;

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

/// A worker process. It is killed when this is dropped, and when the thread that spawned it ends.
pub struct Worker {
    child: Child,
    conversation: Conversation,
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
            Ok(Self { child, conversation: Conversation::new(channel, patience), final_cpu_time: None })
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
        self.exchange(Call::Compile, file, None)
    }

    /// Has a real worker try to open files and sockets, and fails if it can.
    pub fn check_confinement() -> Result<(), Failure> {
        let mut worker = Self::spawn("check", 256 << 20, Duration::from_secs(30))?;
        worker.exchange(Call::CheckConfinement, &[], None).map(drop)
    }

    /// Shows the later frames to `tap`.
    pub fn set_tap(&mut self, tap: Tap) {
        self.conversation.tap = Some(tap);
    }

    /// Makes one call, and has `host` serve the plugin until it returns. After a failure, drop the worker.
    pub fn call(&mut self, call: Call, bulk: &[u8], host: &mut dyn Host) -> Result<(), Failure> {
        self.exchange(call, bulk, Some(host)).map(drop)
    }

    /// The largest size of the plugin's linear memory.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.conversation.peak_memory_bytes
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
        match self.conversation.call(call, bulk, host) {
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

    fn broken(&mut self, error: ChannelError) -> Failure {
        self.final_cpu_time = Some(self.cpu_time());
        // A process that is already dying keeps its own status.
        let _ = self.child.kill();
        let signal = self.child.wait().ok().and_then(|status| status.signal());
        Failure::from(match (error, signal) {
            (ChannelError::TimedOut, _) => {
                format!("it did not return within its limit of {} s", self.conversation.patience.as_secs())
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
        self.conversation.channel.as_fd()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
