//! The daemon's side of one call to a worker. Nothing that comes from the worker is trusted.

use std::time::{Duration, Instant};

use crate::call::Call;
use crate::{Channel, ChannelError, Done, FromWorker, Log, Loss, MAX_RECORD_BYTES, MAX_REQUEST_BYTES, ToWorker, Write};
use crate::{from_worker, reply, request, to_worker};

const MAX_MACHINE_CODE_BYTES: usize = 256 << 20;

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

/// The calls to one worker.
pub struct Conversation {
    /// The daemon's end of the socket.
    pub channel: Channel,
    /// How long one call may keep the daemon waiting, in all.
    pub patience: Duration,
    /// Sees the frames.
    pub tap: Option<Box<dyn Tap>>,
    /// The largest size of its linear memory that the worker has reported.
    pub peak_memory_bytes: u64,
    reply_bulk: Vec<u8>,
}

impl Conversation {
    /// One in which nothing has been said.
    pub fn new(channel: Channel, patience: Duration) -> Self {
        Self { channel, patience, tap: None, peak_memory_bytes: 0, reply_bulk: Vec::new() }
    }

    /// Makes one call, and has `host` serve the worker until it answers. Returns the answer and its bulk.
    pub fn call(
        &mut self,
        call: Call,
        bulk: &[u8],
        mut host: Option<&mut dyn Host>,
    ) -> Result<(Done, Vec<u8>), Broken> {
        let max_done_bulk = if matches!(call, Call::Compile(_)) { MAX_MACHINE_CODE_BYTES } else { 0 };
        let mut deadline = Instant::now() + self.patience;
        self.channel.set_deadline(deadline);
        match self.send(to_worker::Message::Call(crate::Call { call: Some(call) }), bulk) {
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
                (Some(from_worker::Message::Request(crate::Request { request: Some(request) })), Some(host), _) => {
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
        self.send(to_worker::Message::Reply(crate::Reply { reply }), &bulk)?;
        bulk.clear();
        // Keeps the room for an ordinary batch, and gives back that of a large file.
        bulk.shrink_to(4 * crate::BATCH_BYTES);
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
