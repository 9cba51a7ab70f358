//! The helper process, and the daemon's hold on it. Nothing that comes from the helper is trusted.

mod serve;
pub(crate) mod wire;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hiprofiler_channel::{Channel, ChannelError};
pub use serve::helper_main;
use wire::{MAX_FRAME_BYTES, Reply, Request};

/// The first argument with which one of our programs becomes the helper, by calling [`helper_main`].
pub const HELPER_FLAG: &str = "--internal-stacks-helper";

/// Enough to unpack the debug info of a large program on a slow machine.
const PATIENCE: Duration = Duration::from_secs(30);

/// Where the helper runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Placement {
    /// In this program, run again and confined.
    #[default]
    ThisProgram,
    /// In another program that calls [`helper_main`], confined.
    Program(PathBuf),
    /// In a thread, not confined. For tests, whose own program cannot become the helper.
    Thread,
}

pub(crate) struct Helper {
    channel: Channel,
    child: Option<Child>,
}

impl Helper {
    pub(crate) fn start(placement: &Placement) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let child = match placement {
            Placement::ThisProgram => Some(spawn(Path::new("/proc/self/exe"), theirs)?),
            Placement::Program(program) => Some(spawn(program, theirs)?),
            Placement::Thread => {
                std::thread::Builder::new().spawn(|| serve::serve(Channel::new(theirs))).map(|_| None)?
            }
        };
        let mut helper = Self { channel, child };
        helper.channel.set_deadline(Instant::now() + PATIENCE);
        // It speaks first, to say whether it could confine itself.
        match helper.receive().map_err(io::Error::other)?.failure {
            failure if failure.is_empty() => Ok(helper),
            failure => Err(io::Error::other(failure)),
        }
    }

    /// After an error, drop the helper.
    pub(crate) fn ask(
        &mut self,
        request: &Request,
        bulk: &[&[u8]],
        file: Option<BorrowedFd>,
    ) -> Result<Reply, ChannelError> {
        self.channel.set_deadline(Instant::now() + PATIENCE);
        self.channel.send_gathered(request, bulk, file)?;
        self.receive()
    }

    fn receive(&mut self) -> Result<Reply, ChannelError> {
        match self.channel.receive(MAX_FRAME_BYTES)? {
            (reply, 0) => Ok(reply),
            (_, size) => Err(ChannelError::TooLarge { size, limit: 0 }),
        }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn spawn(program: &Path, socket: UnixStream) -> io::Result<Child> {
    let mut command = Command::new(program);
    // In a group of its own, out of reach of Ctrl-C.
    command.arg0("hiprofiler-stacks").arg(HELPER_FLAG).env_clear().current_dir("/").process_group(0);
    command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
