//! The probe's parsers, apart from the sockets and the tracefs that feed them.

use std::os::fd::OwnedFd;

use crate::Batch;
use crate::kernel::text::Line;
use crate::library::app::{App, Capture};
use crate::library::memory::{Memory, Use};
use crate::library::ring::Ring;

const CAPTURE: Capture = Capture { tags: u64::MAX, began_ns: 0, cpu_count: 4 };

/// What a program wrote, if this line of the kernel's `trace` file is a marker.
pub fn marker_in_line(line: &[u8]) -> Option<&[u8]> {
    match Line::parse(line) {
        Line::Event { marker, .. } => marker,
        Line::Gap | Line::Other => None,
    }
}

/// Reads a ring as one that this process has handed over.
pub struct OwnRing(App);

impl OwnRing {
    pub fn new(ring: &OwnedFd, switch: &OwnedFd) -> Option<Self> {
        let (ring, switch) = (Ring::new(Memory::map(ring, Use::Read)?)?, Memory::map(switch, Use::Write)?);
        App::new(std::process::id(), 0, ring, switch, &CAPTURE, false).map(Self)
    }

    /// Returns how much of `allowance` it took.
    pub fn read(&mut self, allowance: isize, is_last: bool, batch: &mut Batch) -> isize {
        if is_last {
            self.0.finish()
        } else {
            self.0.ring.catch_up()
        }
        self.0.read(allowance, &CAPTURE, batch, &mut |_| None)
    }

    pub fn has_unread(&self) -> bool {
        self.0.ring.has_unread()
    }
}
