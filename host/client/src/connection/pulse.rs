//! Notices a daemon that has stopped answering.
//!
//! The connection is pinged whenever it is quiet, so a daemon that works is never silent for long, however long its
//! work takes. Silence is counted in ticks and not read from a clock: time that we spend stopped is not the daemon's.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::{Interval, MissedTickBehavior};

use crate::messages::{self, NO_ANSWER};

pub const TICK: Duration = Duration::from_secs(1);
const WAKE_TICKS: u32 = 3;
const WARN_TICKS: u32 = 5;
const GIVE_UP_TICKS: u32 = 20;

/// Who is at the other end.
#[derive(Debug)]
pub enum Peer {
    /// A daemon on this machine, with its pid if we can see it.
    Local(Option<i32>),
    /// Our own private daemon, which leads its process group.
    Own(i32),
    /// The host.
    Remote(String),
}

#[derive(Debug)]
pub struct Pulse {
    pub peer: Peer,
    silent_ticks: AtomicU32,
    is_patient: AtomicBool,
    is_abandoned: AtomicBool,
}

impl Pulse {
    pub fn new(peer: Peer) -> Arc<Self> {
        Arc::new(Self { peer, silent_ticks: 0.into(), is_patient: false.into(), is_abandoned: false.into() })
    }

    /// While a capture is meant to run, silence is only warned of: giving up would lose what the daemon holds.
    pub fn set_patient(&self, is_patient: bool) {
        if self.is_patient.swap(is_patient, Relaxed) && !is_patient {
            self.silent_ticks.fetch_min(WARN_TICKS, Relaxed);
            self.wake();
        }
    }

    /// Notes that the user will wait no longer.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    pub fn is_silent(&self) -> bool {
        self.silent_ticks.load(Relaxed) >= WARN_TICKS
    }

    pub fn beat(&self) {
        if self.silent_ticks.swap(0, Relaxed) >= WARN_TICKS {
            messages::note("The daemon answers again");
        }
    }

    /// Counts one [`TICK`] of silence, and fails once there have been too many.
    pub fn miss_beat(&self) -> io::Result<()> {
        let ticks = self.silent_ticks.fetch_add(1, Relaxed) + 1;
        let is_patient = self.is_patient.load(Relaxed);
        if ticks == WARN_TICKS {
            messages::warning(&self.complaint());
        }
        if ticks >= GIVE_UP_TICKS && !is_patient {
            self.abandon();
            return Err(self.error());
        } else if ticks >= WAKE_TICKS && !is_patient {
            self.wake();
        }
        Ok(())
    }

    /// Why the connection cannot be used any more.
    pub fn error(&self) -> io::Error {
        match self.is_silent() {
            true => io::Error::new(io::ErrorKind::TimedOut, self.complaint()),
            false => io::ErrorKind::NotConnected.into(),
        }
    }

    /// Nobody else's daemon is ours to signal.
    pub fn wake(&self) {
        if let Peer::Own(leader) = self.peer {
            super::local::wake(leader);
        }
    }

    fn complaint(&self) -> String {
        let pid = match &self.peer {
            Peer::Remote(host) => return format!("{NO_ANSWER} on {host}: it is stopped or hung, or the link is down"),
            Peer::Local(None) => return format!("{NO_ANSWER}: it is stopped or hung"),
            Peer::Local(Some(pid)) | Peer::Own(pid) => *pid,
        };
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        match status.contains("\nState:\tT") {
            true => format!("{NO_ANSWER}: process {pid} is stopped, and `kill -CONT {pid}` continues it"),
            false => format!("{NO_ANSWER}: process {pid} is hung, or gets no CPU time"),
        }
    }
}

pub fn ticks() -> Interval {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// The reading half of a connection. Any byte is a sign of life, so a slow link is not taken for a dead one.
pub struct Watched {
    socket: OwnedReadHalf,
    pulse: Arc<Pulse>,
    ticks: Interval,
}

impl Watched {
    pub(super) fn new(socket: OwnedReadHalf, pulse: Arc<Pulse>) -> Self {
        Self { socket, pulse, ticks: ticks() }
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if buffer.filled().len() > before {
            self.pulse.beat();
        }
        while read.is_pending() && self.ticks.poll_tick(context).is_ready() {
            self.pulse.miss_beat()?;
        }
        read
    }
}
