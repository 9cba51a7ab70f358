//! The daemon's side of one call to a worker. Nothing that comes from the worker is trusted.

use std::time::{Duration, Instant};

use crate::{Call, Channel, ChannelError, Done, Frame, FromWorker, Log, Loss, Reply, Request, Violation, Write};
use crate::{MAX_RECORD_BYTES, MAX_REQUEST_BYTES};

const MAX_MACHINE_CODE_BYTES: usize = 256 << 20;

/// Serves a plugin during a call.
pub trait Host {
    /// Answers a request.
    fn request(&mut self, request: Request) -> Result<Reply, Violation>;
    /// Admits a record of `size` bytes, and returns the buffer to append them to.
    fn begin_record(&mut self, write: Write, size: usize) -> Result<Vec<u8>, Violation>;
    /// Takes that buffer back, with the record at its end.
    fn end_record(&mut self, write: Write, buffer: Vec<u8>);
    /// Takes a line of the plugin's log.
    fn log(&mut self, line: Log);
    /// Takes the plugin's count of something lost.
    fn loss(&mut self, loss: Loss);
}

/// Sees every frame that crosses the seam, in order, with its bulk.
pub type Tap = Box<dyn FnMut(Frame, &[u8]) + Send>;

/// The calls to one worker.
pub struct Conversation {
    /// The daemon's end of the socket.
    pub channel: Channel,
    /// How long one call may keep the daemon waiting, in all.
    pub patience: Duration,
    /// Sees the frames.
    pub tap: Option<Tap>,
    /// The largest size of its linear memory that the worker has reported.
    pub peak_memory_bytes: u64,
}

impl Conversation {
    /// One in which nothing has been said.
    pub fn new(channel: Channel, patience: Duration) -> Self {
        Self { channel, patience, tap: None, peak_memory_bytes: 0 }
    }

    /// Makes one call, and has `host` serve the worker until it answers. Returns the answer and its bulk.
    pub fn call(
        &mut self,
        call: Call,
        bulk: &[u8],
        mut host: Option<&mut dyn Host>,
    ) -> Result<(Done, Vec<u8>), Broken> {
        let max_done_bulk = if call == Call::Compile { MAX_MACHINE_CODE_BYTES } else { 0 };
        let mut deadline = Instant::now() + self.patience;
        self.channel.set_deadline(deadline);
        self.show(|| Frame::Call(call), bulk);
        match self.channel.send(&call, bulk) {
            // A worker that could not confine itself has left its reason on the socket.
            Ok(()) | Err(ChannelError::Closed) => {}
            Err(error) => return Err(error.into()),
        }
        let mut violation = None;
        loop {
            let (frame, size) = self.channel.receive::<FromWorker>(MAX_REQUEST_BYTES)?;
            let mut buffer = match (&frame, &mut host) {
                (FromWorker::Write(write), Some(host)) if size <= MAX_RECORD_BYTES => {
                    host.begin_record(*write, size)?
                }
                (FromWorker::Done(_), _) if size <= max_done_bulk => Vec::new(),
                _ if size == 0 => Vec::new(),
                _ => return Err(Broken::protocol()),
            };
            self.channel.read(size, &mut buffer)?;
            self.show(|| Frame::FromWorker(frame.clone()), &buffer[buffer.len() - size..]);
            let began = Instant::now();
            let mut answer = None;
            match (frame, &mut host, &violation) {
                (FromWorker::Done(done), _, _) => {
                    self.peak_memory_bytes = self.peak_memory_bytes.max(done.peak_memory_bytes);
                    // The worker is asked to trap only for the sake of the backtrace.
                    return Ok((Done { failure: violation.or(done.failure), ..done }, buffer));
                }
                (_, _, Some(rule)) => return Err(Violation(String::clone(rule)).into()),
                (FromWorker::Write(write), Some(host), _) => host.end_record(write, buffer),
                (FromWorker::Log(line), Some(host), _) => host.log(line),
                (FromWorker::Loss(loss), Some(host), _) => host.loss(loss),
                (FromWorker::Request(request), Some(host), _) => answer = Some(host.request(request)),
                _ => return Err(Broken::protocol()),
            }
            // The daemon's own time, such as waiting for a slow reader, is not the plugin's fault.
            deadline += began.elapsed();
            self.channel.set_deadline(deadline);
            match answer {
                Some(Ok(Reply { message, bulk })) => {
                    self.show(|| Frame::Reply(message.clone()), &bulk);
                    self.channel.send_encoded(&message, &bulk)?;
                }
                Some(Err(rule)) => {
                    self.show(|| Frame::Violation(rule.clone()), &[]);
                    self.channel.send(&Err::<(), _>(&rule), &[])?;
                    violation = Some(rule.0);
                }
                None => {}
            }
        }
    }

    fn show(&mut self, frame: impl FnOnce() -> Frame, bulk: &[u8]) {
        if let Some(tap) = &mut self.tap {
            tap(frame(), bulk);
        }
    }
}

/// Why a call ended with no `Done`.
#[derive(Debug)]
pub enum Broken {
    /// The worker broke a rule.
    Rule(Violation),
    /// The socket can no longer be used.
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
