//! The probe that follows the kernel's log.
//!
//! It reads /dev/kmsg, where each reader has a place of its own. It never clears the log or writes to it.

mod record;
mod timeline;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};

use hiprofiler_access::{Access, ErrorKind, ProbeError};
pub use hiprofiler_contract::kernel_log::Line;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use timeline::{Moment, Timeline};

const DEVICE: &str = "/dev/kmsg";
/// A read gives one record, and fails if that does not fit. No kernel makes a longer one.
const MAX_RECORD_BYTES: usize = 8192;
const BATCH_BYTES: usize = 256 << 10;
/// More than a log of the usual size holds, so that only a flood that outruns the reader gets this far.
const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// A place in the kernel's log. Its descriptor is readable while lines wait.
#[derive(Debug)]
pub struct KernelLog<Device = File> {
    device: Device,
    next_sequence: u64,
    timeline: Timeline,
}

impl KernelLog {
    /// Begins after the lines that are there now.
    pub fn open(access: &Access) -> Result<Self, ProbeError> {
        if !access.granted.kernel_log {
            return Err(ProbeError::denied("the plugin was not granted `kernel_log`"));
        }
        access.check_system_wide("reading the kernel's log")?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let device = rustix::fs::open(DEVICE, flags, Mode::empty()).map_err(|error| match error {
            Errno::NOENT => {
                ProbeError::new(ErrorKind::Unsupported, "there is no /dev/kmsg: a container needs `--device /dev/kmsg`")
            }
            Errno::PERM if rustix::process::geteuid().is_root() => {
                ProbeError::denied("reading the kernel's log needs CAP_SYSLOG: give it to the container")
            }
            Errno::PERM => ProbeError::denied(
                "reading the kernel's log needs CAP_SYSLOG: run as root, or `sudo sysctl kernel.dmesg_restrict=0`",
            ),
            _ => ProbeError::from_io("open /dev/kmsg", error),
        })?;
        Self::following(device.into())
    }
}

impl<Device: Read> KernelLog<Device> {
    /// Reads past the old lines. Seeking to the end would not say which number comes next, and then lines that were
    /// overwritten before the first read could not be counted.
    fn following(device: Device) -> Result<Self, ProbeError> {
        let mut log = Self { device, next_sequence: 0, timeline: Timeline::new(Moment::now()) };
        for _ in 0..MAX_BACKLOG_BYTES / BATCH_BYTES {
            if log.read_records()?.is_empty() {
                break;
            }
        }
        Ok(log)
    }

    /// The next lines, up to about 256 KiB of them. It does not wait for any.
    pub fn read(&mut self) -> Result<Vec<Line>, ProbeError> {
        let mut lines = self.read_records()?;
        self.timeline.convert(&mut lines, Moment::now());
        Ok(lines)
    }

    fn read_records(&mut self) -> Result<Vec<Line>, ProbeError> {
        let (mut lines, mut bytes, mut buffer) = (Vec::new(), 0, [0; MAX_RECORD_BYTES]);
        while bytes < BATCH_BYTES {
            let size = match self.device.read(&mut buffer) {
                Ok(0) => break,
                Ok(size) => size,
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => break,
                    // EPIPE: our place was overwritten, and is now the oldest line. Its number shows how many are gone.
                    io::ErrorKind::BrokenPipe | io::ErrorKind::Interrupted => continue,
                    _ => return Err(ProbeError::from_io("read /dev/kmsg", error)),
                },
            };
            bytes += size;
            if let Some(record::Record { sequence, line }) = record::parse(&buffer[..size]) {
                lines.push(Line { lost_before: sequence.saturating_sub(self.next_sequence), ..line });
                self.next_sequence = sequence + 1;
            }
        }
        Ok(lines)
    }
}

impl AsFd for KernelLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use hiprofiler_access::Guest;
    use hiprofiler_manifest::Capabilities;

    use super::*;

    /// Stands in for the device: overrunning the real one would wipe out the machine's log.
    struct Script(VecDeque<Result<u64, Errno>>);

    impl Read for Script {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let sequence = self.0.pop_front().unwrap_or(Err(Errno::AGAIN))?;
            format!("6,{sequence},1,-;line {sequence}\n").as_bytes().read(buffer)
        }
    }

    #[test]
    fn old_lines_are_skipped_and_overwritten_ones_are_counted() {
        let old = [Ok(40), Ok(41), Err(Errno::AGAIN), Err(Errno::AGAIN)];
        let new = [Err(Errno::PIPE), Ok(50), Ok(51), Err(Errno::PIPE), Ok(55)];
        let lines = KernelLog::following(Script(old.into_iter().chain(new).collect())).unwrap().read().unwrap();
        let found: Vec<_> = lines.iter().map(|line| (line.text.as_str(), line.lost_before)).collect();
        assert_eq!(found, [("line 50", 8), ("line 51", 0), ("line 55", 3)]);
    }

    #[test]
    fn the_log_needs_the_grant_and_the_right() {
        let guest = Some(Guest { uid: 1, gid: 1, may_trace_system: false });
        for (kernel_log, guest, cause) in [(false, None, "not granted"), (true, guest, "the whole system")] {
            let granted = Capabilities { kernel_log, ..Capabilities::default() };
            let error = KernelLog::open(&Access { granted, guest }).unwrap_err();
            assert!(error.kind == ErrorKind::Denied && error.message.contains(cause), "{error}");
        }
    }
}
