//! Finds apps by their mappings: those that started before the capture, and those that cannot reach its socket.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::time::ClockId;

use super::memory::{Memory, Use};
use super::registry::{Meeting, Registry};
use crate::clock::clock_ns;
use crate::process::{self, Status};

const RING: &str = "/memfd:hiprofiler-markers (deleted)";
const SWITCH: &str = "/memfd:hiprofiler-switch (deleted)";
const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// The pause is this many times the CPU time of a scan, so that scans take at most 0.5% of a CPU.
const PAUSE_FACTOR: u64 = 200;
const MAX_MAPPINGS: usize = 64;

struct Mapping {
    /// Its name in `map_files`.
    range: String,
    inode: u64,
    name: &'static str,
}

/// Scans until `stop` is disconnected. `first_scan` is dropped when the first scan is done.
pub fn run(registry: &Registry, first_scan: Sender<()>, stop: &Receiver<()>) {
    let mut first_scan = Some(first_scan);
    loop {
        let began_ns = clock_ns(ClockId::ThreadCPUTime);
        let meeting = if first_scan.is_some() { Meeting::FirstScan } else { Meeting::LaterScan };
        process::numbers_in("/proc").for_each(|pid| scan(pid, registry, meeting));
        first_scan.take();
        let pause = Duration::from_nanos((clock_ns(ClockId::ThreadCPUTime) - began_ns) * PAUSE_FACTOR);
        if stop.recv_timeout(pause.max(LEAST_PAUSE)) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

fn scan(pid: u32, registry: &Registry, meeting: Meeting) {
    let through = |tid| Some((tid, mappings_of(tid)?));
    let living = || process::living_thread(pid).filter(|&tid| tid != pid);
    let Some((tid, mappings)) = through(pid).or_else(|| through(living()?)) else { return };
    for ring in mappings.iter().filter(|mapping| mapping.name == RING && registry.wants(pid, mapping.inode)) {
        let open = || {
            let ring = ring.open(tid, Use::Read)?;
            let switch_inode = super::ring::switch_inode(&ring)?;
            let switch = mappings.iter().find(|mapping| (mapping.name, mapping.inode) == (SWITCH, switch_inode))?;
            // One that root made belongs to a process that has since given up its privileges.
            let user = if ring.owner == 0 { *Status::read(tid)?.uids.first()? } else { ring.owner };
            Some((user, ring, switch.open(tid, Use::Write)?))
        };
        if let Some((user, ring, switch)) = open() {
            registry.admit(pid, user, ring, switch, meeting);
        }
    }
}

/// `None` for a task that has no memory, such as a first thread that has exited.
fn mappings_of(tid: u32) -> Option<Vec<Mapping>> {
    let mut maps = BufReader::new(File::open(format!("/proc/{tid}/maps")).ok()?);
    maps.fill_buf().ok()?.first()?;
    let (mut line, mut mappings) = (Vec::new(), Vec::new());
    while mappings.len() < MAX_MAPPINGS && maps.read_until(b'\n', &mut line).is_ok_and(|size| size > 0) {
        mappings.extend(Mapping::parse(&line));
        line.clear();
    }
    Some(mappings)
}

impl Mapping {
    /// Only writable ones count: another capture maps the ring too, to read it.
    fn parse(line: &[u8]) -> Option<Self> {
        let name = [RING, SWITCH].into_iter().find(|name| line.trim_ascii_end().ends_with(name.as_bytes()))?;
        let area = hiprofiler_maps::parse_line(line).filter(|it| it.is_readable && it.is_writable && it.is_shared)?;
        Some(Self { range: format!("{:x}-{:x}", area.start, area.end), inode: area.inode.number, name })
    }

    /// `map_files` needs root. Without that, it takes the descriptor that the app keeps open.
    fn open(&self, tid: u32, purpose: Use) -> Option<Memory> {
        Memory::open(&format!("/proc/{tid}/map_files/{}", self.range), self.inode, purpose).or_else(|| {
            process::numbers_in(&format!("/proc/{tid}/fd"))
                .map(|number| format!("/proc/{tid}/fd/{number}"))
                .filter(|link| fs::read_link(link).is_ok_and(|target| target.as_os_str() == self.name))
                .find_map(|link| Memory::open(&link, self.inode, purpose))
        })
    }
}
