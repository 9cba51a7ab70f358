//! The system calls of one perf event.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_perf_abi::{PERF_TYPE_RAW, Request, ask, perf_event_attr};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Of all captures together.
static OPEN_EVENTS: AtomicU64 = AtomicU64::new(0);

/// Whose events are counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Everyone,
    ThisThread,
    Thread(u32),
}

#[derive(Debug)]
pub struct Descriptor(OwnedFd);

impl Descriptor {
    /// With no `cpu`, on whichever the thread runs.
    pub fn open(attributes: perf_event_attr, subject: Subject, cpu: Option<u32>) -> Result<Self, Errno> {
        Self::open_under(None, attributes, subject, cpu)
    }

    /// With a leader, it joins that group, and runs whenever the leader does.
    pub fn open_under(
        leader: Option<&Self>,
        mut attributes: perf_event_attr,
        subject: Subject,
        cpu: Option<u32>,
    ) -> Result<Self, Errno> {
        // The daemon needs the rest for its other work.
        if OPEN_EVENTS.load(Ordering::Relaxed) >= descriptor_limit() / 4 * 3 {
            return Err(Errno::MFILE);
        }
        let pid = match subject {
            Subject::Everyone => -1,
            Subject::ThisThread => 0,
            Subject::Thread(tid) => i32::try_from(tid).ok().filter(|&tid| tid > 0).ok_or(Errno::SRCH)?,
        };
        if let Some(cpu) = cpu.filter(|_| attributes.type_ == PERF_TYPE_RAW) {
            attributes.type_ = crate::cpus::raw_type(cpu);
        }
        if leader.is_some() {
            attributes.set_disabled(0);
            attributes.set_enable_on_exec(0);
        }
        let cpu = cpu.map_or(-1, u32::cast_signed);
        let descriptor = hiprofiler_perf_abi::open(attributes, pid, cpu, leader.map(Self::as_fd))?;
        OPEN_EVENTS.fetch_add(1, Ordering::Relaxed);
        Ok(Self(descriptor))
    }

    /// Reaches its inherited copies too.
    pub fn set_enabled(&self, enabled: bool) -> Result<(), Errno> {
        ask(self.as_fd(), if enabled { Request::Enable } else { Request::Disable })
    }

    /// Sends its records to another event's ring.
    pub fn write_to(&self, ring: BorrowedFd<'_>) -> Result<(), Errno> {
        ask(self.as_fd(), Request::WriteTo(ring))
    }

    /// Runs a BPF program before each of its samples. A tracepoint's runs for all events of that tracepoint.
    pub fn set_program(&self, program: BorrowedFd<'_>) -> Result<(), Errno> {
        ask(self.as_fd(), Request::Run(program))
    }

    /// The id in its records, and in those of its inherited copies.
    pub fn id(&self) -> Result<u64, Errno> {
        let mut id = 0;
        ask(self.as_fd(), Request::Id(&mut id)).map(|()| id)
    }

    /// Whether its thread has ended, and so have all that inherited it.
    pub fn has_ended(&self) -> bool {
        let mut polled = [PollFd::new(&self.0, PollFlags::empty())];
        poll(&mut polled, Some(&Default::default())).is_ok() && polled[0].revents().contains(PollFlags::HUP)
    }

    /// The count, and what `read_format` adds. Zeros where the kernel gives less.
    pub fn read<const N: usize>(&self) -> Result<[u64; N], Errno> {
        let mut words = [[0; 8]; N];
        rustix::io::read(&self.0, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        OPEN_EVENTS.fetch_sub(1, Ordering::Relaxed);
    }
}

fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// A number in /proc/sys/kernel.
pub fn setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

pub fn is_refusal(errno: Errno) -> bool {
    matches!(errno, Errno::ACCESS | Errno::PERM)
}

pub fn is_unsupported(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::OPNOTSUPP | Errno::NODEV | Errno::INVAL | Errno::NOSYS)
}

/// How to get what the kernel allows an ordinary user only at this level of paranoia.
pub fn remedy(level: i64) -> String {
    match setting("perf_event_paranoid") {
        _ if rustix::process::geteuid().is_root() => "give the container CAP_PERFMON, and allow perf_event_open".into(),
        Some(now) if now > level => {
            format!("run as root, or lower the sysctl kernel.perf_event_paranoid from {now} to {level}")
        }
        _ => "run as root".into(),
    }
}

/// Why an event that works alone cannot join its group.
pub fn group_failure(name: &str) -> ProbeError {
    let message =
        format!("{name} does not fit its group: the hardware has too few counters, so make the group smaller");
    ProbeError::new(ErrorKind::Invalid, message)
}

/// Why an event that works on this thread cannot be opened on a subject.
pub fn open_failure(subject: Subject, errno: Errno) -> ProbeError {
    let whom = match subject {
        Subject::Everyone => "the whole system".to_owned(),
        Subject::ThisThread => "anything".to_owned(),
        Subject::Thread(tid) => format!("thread {tid}"),
    };
    let (kind, why) = match errno {
        Errno::MFILE | Errno::NFILE => {
            let need = "each event takes a descriptor for each thread and CPU";
            let limit = descriptor_limit();
            let instead = if matches!(subject, Subject::Thread(_)) { ", or use -a" } else { "" };
            (ErrorKind::TooLarge, format!("{need}, and the limit is {limit}. Raise `ulimit -n`{instead}"))
        }
        _ if is_refusal(errno) && subject == Subject::Everyone => {
            (ErrorKind::Denied, format!("name a process or a command, {}", remedy(0)))
        }
        _ if is_refusal(errno) => (ErrorKind::Denied, remedy(2)),
        _ => return ProbeError::from_io(format_args!("profile {whom}"), errno),
    };
    ProbeError::new(kind, format!("cannot profile {whom}: {errno}: {why}"))
}
