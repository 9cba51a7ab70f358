//! What the daemon and a worker say to each other, around the requests that are generated from the WIT.
//!
//! The daemon sends a [`Call`]. The worker sends any number of [`FromWorker`], of which the last is [`Done`], and
//! waits for a [`Reply`] after each [`Request`].
//!
//! Cassettes store these messages. So a case keeps its name, and a new field goes last, with `#[serde(default)]`.

mod conversation;

pub use conversation::{Broken, Conversation, Host, Tap};
pub use hiprofiler_channel::{Channel, ChannelError, widen_send_buffer};
pub use hiprofiler_contract::{Reply, Request, Violation};
use serde::{Deserialize, Serialize};

/// The most that a worker may send in one message, its bulk apart.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;
/// The largest record that a plugin may write.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// Longer log lines and failures are cut to this.
pub const MAX_TEXT_BYTES: usize = 4096;
/// About how much a probe hands over in one reply.
pub const BATCH_BYTES: usize = 256 << 10;

/// What the daemon has a worker do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// The bulk is a plugin's file. The bulk of [`Done`] is its machine code.
    Compile,
    /// Instantiates a plugin. The bulk is what `Compile` made.
    Load(Load),
    /// Tries what the confinement forbids. Fails with whatever worked.
    CheckConfinement,
    /// The plugin's `start`. The bulk is the config.
    Start,
    /// The plugin's `report`.
    Report {
        /// Or else by the interval.
        woken_by_probe: bool,
    },
    /// The plugin's `checkpoint`.
    Checkpoint,
    /// The plugin's `stop`.
    Stop,
    /// An unwinder's `attach`. The bulk is its arguments in MessagePack, and what it returns comes as a [`Write`].
    Attach,
    /// The same for `unwind`.
    Unwind,
    /// The same for `detach`.
    Detach,
}

/// A plugin's limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the daemon's settings of these names")]
pub struct Load {
    pub memory_bytes: u64,
    pub call_cpu_ms: u32,
    pub handles: u32,
}

/// What a worker says during a call. It has types of its own for a [`Request`], with the same form on the wire.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "their types say it")]
pub enum FromWorker<R = Request> {
    Request(R),
    Write(Write),
    Log(Log),
    Loss(Loss),
    Done(Done),
}

/// A record, which is the bulk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    /// Its index in the manifest. Zero is the main stream.
    pub stream: u32,
    /// Whether every split file and snapshot repeats it.
    pub preamble: bool,
}

/// A line of the plugin's log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// As `hiprofiler.v1.LogLine.Level`.
    pub level: i32,
    /// The line.
    pub text: String,
}

/// The plugin's count of something lost.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "as in the WIT's `count-loss`")]
pub struct Loss {
    pub cause: String,
    pub unit: String,
    pub count: u64,
}

/// The end of a call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// Innermost first. Empty unless the plugin trapped.
    pub backtrace: Vec<String>,
    /// Of the plugin's linear memory.
    pub peak_memory_bytes: u64,
}

/// Any message, apart from its bulk.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "their types say it")]
pub enum Frame {
    Call(Call),
    FromWorker(FromWorker),
    /// A [`Reply`]'s message.
    Reply(#[serde(with = "serde_bytes")] Vec<u8>),
    /// In place of a reply.
    Violation(Violation),
}
