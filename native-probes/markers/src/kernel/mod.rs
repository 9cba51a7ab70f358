//! Markers that programs write to the top-level `trace_marker`. The kernel vouches for their thread and time.

mod cpu_text;
mod instance;
pub mod text;
mod top_level;

use std::collections::HashMap;
use std::sync::Arc;

use hiprofiler_access::ProbeError;
use hiprofiler_ftrace_probe::{Remembered, Tracefs};
use hiprofiler_marker_format::make_safe;

use crate::clock::boot_time_ns;
use crate::process::{self, Status};
use crate::selection::{Selection, UNCHECKED, Verdict};
use crate::{Backlog, Batch, Marker, SOURCE_BYTES};
use instance::OwnInstance;
use top_level::TopLevel;

/// While this many wait for the plugin, the rest wait in the kernel.
const MAX_WAITING: usize = 1 << 15;
/// How long a thread's process and name are believed.
const FRESH_NS: u64 = 250_000_000;
const MAX_WRITERS: usize = 1 << 14;

/// A marker as the kernel has it.
struct Written {
    time_ns: u64,
    cpu: u32,
    tid: u32,
    text: Vec<u8>,
}

struct Writer {
    tgid: u32,
    comm: String,
    verdict: Verdict,
    checked_ns: u64,
}

pub struct Kernel {
    tracefs: Tracefs,
    instance: OwnInstance,
    top_level: Option<TopLevel>,
    selection: Arc<Selection>,
    waiting: Vec<Written>,
    writers: HashMap<u32, Writer>,
    remembered: Remembered,
    notes: Batch,
    has_failed: bool,
}

impl Kernel {
    pub fn open(selection: Arc<Selection>, without_copy: bool) -> Result<Self, ProbeError> {
        let tracefs = Tracefs::open()?;
        let instance = OwnInstance::open(&tracefs, !without_copy)?;
        let mut notes = Batch::default();
        let open_top_level = || TopLevel::open(&tracefs, selection.may_trace_system(), &mut notes);
        let top_level = (!instance.copies_markers).then(open_top_level).transpose()?;
        if top_level.is_some() && tracefs.read("tracing_on")?.trim() == "0" {
            notes.warn("the kernel refuses writes to trace_marker: write 1 to tracing_on in tracefs".into());
        }
        Ok(Self {
            tracefs,
            instance,
            top_level,
            selection,
            waiting: Vec::new(),
            writers: HashMap::new(),
            remembered: Remembered::default(),
            notes,
            has_failed: false,
        })
    }

    pub fn stop(&mut self) {
        self.instance.stop();
        self.read_top_level(true);
        self.top_level = None;
    }

    fn read_top_level(&mut self, is_last: bool) {
        let (Some(top_level), first) = (&mut self.top_level, self.waiting.len()) else { return };
        top_level.read(&self.tracefs, is_last, &mut self.waiting, &mut self.notes);
        let local = self.instance.reader.local_ids();
        self.waiting[first..].iter_mut().for_each(|it| it.tid = local(it.tid.cast_signed()).cast_unsigned());
    }

    pub fn flush(&mut self) {
        self.top_level.iter_mut().for_each(TopLevel::hurry);
    }

    /// How many markers are left after [`stop`](Self::stop). They are thrown away.
    pub fn unread(&mut self) -> u64 {
        let mut count = 0;
        while !self.read_instance() {
            count += self.waiting.drain(..).count();
        }
        (count + self.waiting.drain(..).count()) as u64
    }

    /// The thread that created a thread during the capture.
    pub fn creator_of(&mut self, tid: u32) -> Option<u32> {
        if self.instance.creator_of(tid).is_none() {
            self.read_instance();
        }
        self.instance.creator_of(tid)
    }

    /// The last name that a process took during the capture.
    pub fn name_of(&mut self, pid: u32) -> Option<String> {
        self.read_instance();
        self.instance.name_of(pid).map(str::to_owned)
    }

    pub fn read(&mut self, batch: &mut Batch) -> Backlog {
        let is_caught_up = self.read_instance();
        if self.waiting.len() < MAX_WAITING {
            self.read_top_level(false);
        }
        batch.append(std::mem::take(&mut self.notes));
        self.remembered.expire();
        // A thread may move between CPUs, so its markers are in order only once all CPUs have been read past them.
        let until_ns = match &self.top_level {
            _ if !is_caught_up => u64::MAX,
            Some(top_level) if self.waiting.len() < MAX_WAITING => top_level.read_ns,
            None if self.instance.copies_markers && !self.has_failed => self.instance.complete_until_ns,
            _ => u64::MAX,
        };
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|written| written.time_ns);
        let due = waiting.partition_point(|written| written.time_ns <= until_ns);
        let mut bytes = 0;
        let fits = |written: &&Written| {
            bytes += size_of::<Marker>() + written.text.len();
            bytes <= SOURCE_BYTES
        };
        let count = waiting[..due].iter().take_while(fits).count().max(due.min(1));
        waiting.drain(..count).for_each(|written| self.hand_over(&written, batch));
        self.waiting = waiting;
        match count {
            _ if count < due || !is_caught_up => Backlog::More,
            0 if self.waiting.is_empty() => Backlog::Idle,
            0..256 => Backlog::Quiet,
            _ => Backlog::Busy,
        }
    }

    /// Returns whether all that the instance held has been read.
    fn read_instance(&mut self) -> bool {
        while self.waiting.len() < MAX_WAITING && !self.has_failed {
            match self.instance.read(&mut self.waiting, &mut self.notes) {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => {
                    self.notes.warn(format!("later writes to trace_marker will be missing: {error}"));
                    self.has_failed = true;
                }
            }
        }
        self.has_failed
    }

    fn hand_over(&mut self, written: &Written, batch: &mut Batch) {
        let text = make_safe(&written.text).into_owned();
        let parsed = hiprofiler_marker_format::Marker::parse(&text);
        let tags = parsed.map_or(0, |marker| marker.tags());
        if !self.selection.takes_tags(tags) {
            return;
        }
        let &Written { time_ns, cpu, tid, .. } = written;
        let writer = self.writer(tid, time_ns, parsed.and_then(|marker| marker.pid));
        match writer.verdict {
            Verdict::Take => batch.markers.push(Marker {
                time_ns,
                cpu,
                tid,
                tgid: writer.tgid,
                comm: writer.comm.clone(),
                tags,
                text,
            }),
            Verdict::Leave => {}
            Verdict::Unknown => batch.lose(UNCHECKED, "markers", 1),
        }
    }

    fn writer(&mut self, tid: u32, time_ns: u64, claimed_pid: Option<u32>) -> &Writer {
        let now_ns = boot_time_ns();
        // A process that was left may have taken a wanted name since.
        let is_stale = |writer: &Writer| {
            now_ns - writer.checked_ns >= FRESH_NS || (writer.verdict == Verdict::Leave && time_ns > writer.checked_ns)
        };
        if self.writers.get(&tid).is_none_or(is_stale) {
            if self.writers.len() >= MAX_WRITERS {
                self.writers.clear();
            }
            let living = Status::read(tid).zip(process::comm(tid));
            let writer = match (living, self.writers.remove(&tid)) {
                (Some((Status { tgid, .. }, comm)), _) => {
                    Writer { tgid, comm, verdict: self.selection.judge(tgid, None), checked_ns: now_ns }
                }
                (None, Some(earlier))
                    if now_ns - earlier.checked_ns < 8 * FRESH_NS
                        && (earlier.verdict == Verdict::Take || self.instance.name_of(earlier.tgid).is_none()) =>
                {
                    earlier
                }
                (None, _) => self.exited_writer(tid, claimed_pid, now_ns),
            };
            self.writers.insert(tid, writer);
        }
        &self.writers[&tid]
    }

    /// Where the kernel does not tell its process, the pid in the marker stands in. That never opens a grant.
    fn exited_writer(&mut self, tid: u32, claimed_pid: Option<u32>, checked_ns: u64) -> Writer {
        let (ancestor, is_first) = self.instance.ancestor_of(tid);
        let is_first = is_first || claimed_pid == Some(ancestor);
        let process = if is_first { Some(ancestor) } else { Status::read(ancestor).map(|status| status.tgid) };
        let (tgid, verdict) = match (process, claimed_pid.unwrap_or(0)) {
            (Some(pid), _) => (pid, self.selection.judge(pid, self.instance.name_of(pid))),
            (None, pid) if self.selection.sees_all_processes() => (pid, self.selection.judge(pid, None)),
            (None, pid) => (pid, Verdict::Unknown),
        };
        let comm = self.instance.name_of(tid).map(str::to_owned).or_else(|| {
            let thread = (verdict == Verdict::Take)
                .then(|| self.remembered.find(&self.tracefs, &mut self.instance.reader, tid as i32))??;
            Some(process::text_until_nul(&thread.name))
        });
        Writer { tgid, comm: comm.unwrap_or_default(), verdict, checked_ns }
    }
}
