//! One plugin's recording of kernel events, within its grant.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_contract::ftrace::{Batch, Constant, CpuStatistics};
use hiprofiler_ftrace_format::{EventFormat, tables};
use rustix::fs::OFlags;

use crate::conceal::Concealer;
use crate::scope::{self, Scope};
use crate::threads::{self, Remembered};
use crate::{Instance, Options, PageReader, Result, Thread, Tracefs, buffers};

/// It carries each line of the kernel's log, which has a grant of its own.
const KERNEL_LOG_EVENT: &str = "printk/console";
const DEFAULT_BUFFER_KIB: u32 = 4096;
const DEFAULT_PERIOD_MS: u32 = 250;
const SHORTEST_PERIOD_MS: u32 = 5;
const MOST_LIVING_THREADS: usize = 1 << 16;
const MOST_THREADS: usize = 4096;

/// The events that this kernel has and the plugin was granted, as `group/name`, sorted.
pub fn list_events(access: &Access) -> Result<Vec<String>> {
    access.check_system_wide("recording kernel events")?;
    Ok(Tracefs::open()?.events()?.into_iter().filter(|event| is_granted(access, event)).collect())
}

fn is_granted(access: &Access, event: &str) -> bool {
    let needs_more = (event == KERNEL_LOG_EVENT && !access.granted.kernel_log) || crate::is_own_event(event);
    !needs_more && access.granted.tracepoints.iter().any(|pattern| pattern.matches(event))
}

/// A private instance and its reader. Dropping it leaves tracefs as it was.
#[derive(Debug)]
pub struct Tracer {
    /// When this closes, even because we were killed, the kernel stops tracing and frees the buffers.
    _dead_mans_switch: Option<File>,
    reader: PageReader,
    instance: Arc<Instance>,
    tracefs: Tracefs,
    access: Access,
    scope: Option<Scope>,
    concealer: Option<Concealer>,
    remembered: Remembered,
    is_running: bool,
    late_processes: u64,
}

impl Tracer {
    /// Makes an instance with no event enabled.
    pub fn open(access: &Access, options: Options) -> Result<Self> {
        access.check_system_wide("recording kernel events")?;
        if access.granted.processes.is_empty() {
            return Err(ProbeError::denied(
                "the plugin may observe no process, so it would get no kernel event: it needs `processes` in its \
                 manifest and its grant",
            ));
        }
        let tracefs = Tracefs::open()?;
        let instance = Arc::new(Instance::create(&tracefs, options.clock)?);
        buffers::allocate(&instance, if options.buffer_kib == 0 { DEFAULT_BUFFER_KIB } else { options.buffer_kib })?;
        for option in ["record-cmd", "record-tgid", "disable_on_free"] {
            instance.set_option(option, true)?;
        }
        // On a kernel that has this, events of system calls would carry what a process reads and writes.
        if instance.has("syscall_user_buf_size") {
            instance.write("syscall_user_buf_size", 0)?;
        }
        let scope = (!access.granted.sees_all_processes())
            .then(|| Scope::new(&tracefs, &instance, options.clock, access))
            .transpose()?;
        let period_ms = if options.period_ms == 0 { DEFAULT_PERIOD_MS } else { options.period_ms };
        let period = Duration::from_millis(period_ms.max(SHORTEST_PERIOD_MS).into());
        let period = if scope.is_some() { period.min(scope::RESCAN) } else { period };
        Ok(Self {
            _dead_mans_switch: instance.open_file("free_buffer", OFlags::WRONLY).ok(),
            reader: PageReader::open(instance.clone(), period)?,
            instance,
            tracefs,
            access: access.clone(),
            scope,
            concealer: (!access.granted.kernel_addresses).then(Concealer::default),
            remembered: Remembered::default(),
            is_running: false,
            late_processes: 0,
        })
    }

    /// The text of `events/header_page`.
    pub fn page_header(&self) -> Result<String> {
        self.instance.read("events/header_page")
    }

    /// The size of each CPU's buffer.
    pub fn buffer_kib(&self) -> u32 {
        self.reader.buffer_kib()
    }

    /// Enables `group/name`, and returns its format file.
    pub fn enable(&mut self, event: &str) -> Result<String> {
        let is_name = |name: &str| {
            (1..256).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        if !event.split_once('/').is_some_and(|(group, name)| is_name(group) && is_name(name)) {
            let message = format!("{event:?} is not a kernel event: write group/name, such as sched/sched_switch");
            return Err(ProbeError::new(ErrorKind::Invalid, message));
        }
        if !is_granted(&self.access, event) {
            return Err(ProbeError::denied(format!("the plugin was not granted the kernel event {event}")));
        }
        let switch = format!("events/{event}/enable");
        if !self.instance.has(&switch) {
            return Err(ProbeError::new(ErrorKind::NotFound, format!("this kernel has no event {event}")));
        }
        let text = self.instance.read(&format!("events/{event}/format"))?;
        let format = EventFormat::parse(&text, self.reader.layout().long_size)
            .map_err(|error| ProbeError::new(ErrorKind::Unsupported, format!("cannot record {event}: {error}")))?;
        self.reader.add_event(&format);
        if let Some(sieve) = self.scope.as_mut().and_then(Scope::sieve_mut) {
            sieve.add_event(&format);
        }
        if let Some(concealer) = &mut self.concealer {
            concealer.add_event(format);
        }
        self.instance.write(&switch, 1)?;
        Ok(text)
    }

    /// Begins to record. It does nothing after [`stop`](Self::stop).
    pub fn start(&mut self) -> Result<()> {
        self.is_running = !self.reader.is_finishing();
        self.apply_scope().map(drop)
    }

    /// Ends the recording. Read until [`is_drained`](Self::is_drained) afterwards.
    pub fn stop(&mut self) -> Result<()> {
        // What a last scan finds was never traced, which must be told.
        let late = std::mem::take(&mut self.is_running).then(|| self.apply_scope());
        let stopped = self.instance.set_tracing(false);
        self.reader.finish();
        self.late_processes += late.transpose()?.unwrap_or(0);
        stopped
    }

    /// Makes the deadline one that has passed, until all that the kernel holds now has been read.
    pub fn flush(&mut self) -> Result<()> {
        self.reader.flush()
    }

    /// The events that no batch has given or counted as lost.
    pub fn unread_events(&self) -> Result<u64> {
        self.reader.unread_events()
    }

    /// What to poll for reading. The set may change with each read.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let sieve = self.scope.as_ref().and_then(Scope::sieve).filter(|_| !self.reader.is_finishing());
        self.reader.descriptors().chain(sieve.into_iter().flat_map(|sieve| sieve.descriptors()))
    }

    /// When to read even if no descriptor is ready. `None` once it is drained.
    pub fn deadline(&self) -> Option<Instant> {
        self.reader.deadline()
    }

    /// Whether it has been stopped, and all its events have been read.
    pub fn is_drained(&self) -> bool {
        self.reader.is_drained()
    }

    /// The next pages, under 1 MiB. Never waits.
    pub fn read(&mut self) -> Result<Batch> {
        if self.is_running && self.scope.as_ref().is_some_and(Scope::is_due) {
            self.late_processes += self.apply_scope()?;
        }
        self.remembered.expire();
        let mut bytes = Vec::with_capacity(1 << 20);
        let mut batch = self.reader.read(&mut bytes)?;
        if let Some(sieve) = self.scope.as_mut().and_then(Scope::sieve_mut) {
            self.late_processes += sieve.sift(&self.instance, self.reader.layout(), &mut batch, &mut bytes)?;
        }
        if let Some(concealer) = &mut self.concealer {
            // How many events a fault hid is not known. It was at least one.
            batch.lost_events += concealer.rewrite(self.reader.layout(), &mut batch.pages, &mut bytes);
        }
        let crate::Batch { pages, complete_until_ns, lost_events, caught_up, stopped } = batch;
        Ok(Batch { bytes, pages, complete_until_ns, lost_events, caught_up, stopped })
    }

    /// What the scope has missed since the last call: a cause, a unit and a count, which may be zero.
    pub fn take_gaps(&mut self) -> [(&'static str, &'static str, u64); 2] {
        let sieve = self.scope.as_mut().and_then(Scope::sieve_mut);
        [
            (
                "a process was traced up to a second after it came into scope",
                "processes",
                std::mem::take(&mut self.late_processes),
            ),
            (
                "tasks started too fast for the scope to follow",
                "births and renames",
                sieve.map_or(0, |sieve| sieve.take_lost_task_events()),
            ),
        ]
    }

    /// The statistics of each CPU that has been online.
    pub fn statistics(&self) -> Result<Vec<CpuStatistics>> {
        let with_cpu = |(cpu, of): (u32, tables::CpuStatistics)| CpuStatistics {
            cpu,
            entries: of.entries,
            overrun: of.overrun,
            commit_overrun: of.commit_overrun,
            bytes: of.bytes,
            oldest_event_ns: of.oldest_event_ns,
            now_ns: of.now_ns,
            dropped_events: of.dropped_events,
            read_events: of.read_events,
        };
        Ok(self.reader.statistics()?.into_iter().map(with_cpu).collect())
    }

    /// The living threads in scope, up to 65,536 of them.
    pub fn living_threads(&self) -> Result<Vec<Thread>> {
        let process_of: BTreeMap<i32, i32> = threads::all_ids().map(|(pid, tid)| (tid, pid)).collect();
        let traced = self.traced(process_of.keys().copied().collect())?.into_iter();
        Ok(traced.filter_map(|tid| threads::named(process_of[&tid], tid)).take(MOST_LIVING_THREADS).collect())
    }

    /// Those of `tids` that are in scope and that live, or that the kernel remembers.
    pub fn find_threads(&mut self, tids: &[i32]) -> Result<Vec<Thread>> {
        if tids.len() > MOST_THREADS {
            return Err(ProbeError::new(
                ErrorKind::TooLarge,
                format!("ask for at most {MOST_THREADS} threads at once"),
            ));
        }
        let traced = self.traced(tids.to_vec())?.into_iter();
        Ok(traced.filter_map(|tid| self.remembered.find(&self.tracefs, &mut self.reader, tid)).collect())
    }

    /// The kernel's constant strings, under the values that `const char *` fields have for them.
    pub fn constant_strings(&self) -> Result<Vec<Constant>> {
        let token = |address| self.concealer.as_ref().map_or(address, |concealer| concealer.token(address));
        let text = self.tracefs.read("printk_formats")?;
        Ok(tables::printk_formats(&text).map(|(address, text)| Constant { address: token(address), text }).collect())
    }

    fn traced(&self, tids: Vec<i32>) -> Result<Vec<i32>> {
        match &self.scope {
            Some(scope) => scope.traced(&self.instance, tids),
            None => Ok(tids),
        }
    }

    /// Returns how many processes had come into scope unnoticed.
    fn apply_scope(&mut self) -> Result<u64> {
        let late = self.scope.as_mut().map_or(Ok(0), |scope| scope.scan(&self.instance))?;
        self.instance.set_tracing(self.is_running && self.scope.as_ref().is_none_or(Scope::is_in_force))?;
        Ok(late)
    }
}
