//! Tells threads and processes apart when the kernel uses their numbers again.
//!
//! The tempting rule, that a thread ends at its exit event, is wrong: it runs on for a while, and may even sleep once
//! more after the scheduler has first called it dead. So a number passes to a new thread only when a birth is seen, the
//! kernel has freed the old one, or it is used again well after its death.

use std::num::NonZeroU32;

use hiprofiler_columns::{NULL, Word, Writer};
use rustc_hash::FxHashMap;

use super::by_number::ByNumber;
use crate::declare::begin;
use crate::queue::Context;
use crate::tables;

/// The row of the idle thread, and of its process. There is one for all CPUs.
pub const IDLE: usize = 0;
/// How long a thread may go on after it was first switched out as dead.
const LAST_WORDS_NS: i64 = 1_000_000_000;

#[derive(Debug, Default)]
pub struct Thread {
    pub tid: Word,
    pub name: Word,
    process: Option<usize>,
    /// A thread of the same process, for when that is not known yet.
    sibling: Option<usize>,
    start_ts: Option<i64>,
    end_ts: Option<i64>,
    /// After this, its number means another thread.
    reusable_ts: Option<i64>,
    /// Its birth was seen, and it has not run since.
    is_newborn: bool,
    pub switch_count: i64,
    pub slice_count: i64,
}

#[derive(Debug, Default)]
pub struct Process {
    pid: Word,
    /// From its command line, which is longer than the name of its main thread.
    pub name: Word,
    pub main_thread: usize,
    pub parent_pid: Word,
    pub mem_count: i64,
}

#[derive(Debug)]
pub struct Threads {
    pub threads: Vec<Thread>,
    pub processes: Vec<Process>,
    /// The limit is the kernel's `PID_MAX_LIMIT`.
    by_tid: ByNumber<Option<NonZeroU32>, { 1 << 22 }>,
    /// Whether the trace has events for the births of threads.
    sees_births: bool,
}

impl Threads {
    pub fn new(writer: &Writer, sees_births: bool) -> Self {
        let idle = Thread { name: writer.text("swapper"), process: Some(IDLE), ..Thread::default() };
        Self { threads: vec![idle], processes: vec![Process::default()], by_tid: ByNumber::default(), sees_births }
    }

    /// The thread that an event at `ts` shows to be alive.
    #[inline]
    pub fn living(&mut self, tid: Word, ts: i64) -> usize {
        match self.known(tid) {
            _ if tid <= 0 => IDLE,
            Some(itid) if self.threads[itid].reusable_ts.is_none_or(|reusable| ts <= reusable) => itid,
            _ => self.add(tid),
        }
    }

    /// The same, for an event that also gives its name.
    #[inline]
    pub fn named(&mut self, tid: Word, name: Word, ts: i64) -> usize {
        let itid = self.living(tid, ts);
        if itid != IDLE && name != 0 && name != NULL {
            self.threads[itid].name = name;
        }
        itid
    }

    /// The latest thread of this number, dead or alive.
    pub fn latest(&mut self, tid: Word) -> usize {
        if tid <= 0 { IDLE } else { self.known(tid).unwrap_or_else(|| self.add(tid)) }
    }

    /// The thread that an event happened on. The recorder looks up its name and process afterwards, so they may be out
    /// of date, and they only fill in what the events themselves have not told.
    #[inline]
    pub fn of_event(&mut self, context: &Context, ts: i64) -> usize {
        let mut itid = self.living(context.tid, ts);
        if itid == IDLE {
            return IDLE;
        }
        if context.tgid > 0 {
            let known_pid = self.threads[itid].process.map(|ipid| self.processes[ipid].pid);
            if !self.sees_births && known_pid.is_some_and(|pid| pid != context.tgid) {
                itid = self.add(context.tid);
            }
            self.join(itid, context.tgid);
        }
        let thread = &mut self.threads[itid];
        thread.is_newborn = false;
        if thread.name == 0 {
            thread.name = context.comm;
        }
        itid
    }

    /// Puts a thread in the process `pid` unless its process is known, and returns its process.
    #[inline]
    pub fn join(&mut self, itid: usize, pid: Word) -> usize {
        self.threads[itid].process.unwrap_or_else(|| {
            let ipid = self.process(pid);
            *self.threads[itid].process.get_or_insert(ipid)
        })
    }

    /// The latest process of this number.
    pub fn process(&mut self, pid: Word) -> usize {
        let mut main_thread = self.latest(pid);
        match self.threads[main_thread].process {
            Some(ipid) if main_thread == IDLE || self.processes[ipid].pid == pid => return ipid,
            // The number was that of another process's thread.
            Some(_) => main_thread = self.add(pid),
            None => {}
        }
        self.found_process(main_thread)
    }

    fn found_process(&mut self, main_thread: usize) -> usize {
        self.processes.push(Process { pid: self.threads[main_thread].tid, main_thread, ..Process::default() });
        *self.threads[main_thread].process.insert(self.processes.len() - 1)
    }

    #[inline]
    fn known(&mut self, tid: Word) -> Option<usize> {
        self.by_tid.at(tid).map(|itid| itid.get() as usize)
    }

    fn add(&mut self, tid: Word) -> usize {
        self.threads.push(Thread { tid, ..Thread::default() });
        *self.by_tid.at(tid) = NonZeroU32::new(self.threads.len() as u32 - 1);
        self.threads.len() - 1
    }

    /// Up to three events tell of one birth.
    pub fn born(&mut self, tid: Word, name: Word, ts: i64) -> usize {
        if tid > 0 && !self.known(tid).is_some_and(|itid| self.threads[itid].is_newborn) {
            let itid = self.add(tid);
            (self.threads[itid].start_ts, self.threads[itid].is_newborn) = (Some(ts), true);
        }
        self.named(tid, name, ts)
    }

    /// Records whether a newborn shares its creator's process, or begins one.
    pub fn cloned(&mut self, child: usize, creator: usize, is_thread: bool) {
        let creator_process = self.threads[creator].process;
        if self.threads[child].process.is_some() {
            return;
        }
        if is_thread {
            (self.threads[child].process, self.threads[child].sibling) = (creator_process, Some(creator));
        } else {
            let ipid = self.found_process(child);
            self.processes[ipid].parent_pid = creator_process.map_or(0, |parent| self.processes[parent].pid);
        }
    }

    pub fn exited(&mut self, itid: usize, ts: i64) {
        self.threads[itid].end_ts.get_or_insert(ts);
    }

    pub fn switched_out_dead(&mut self, itid: usize, ts: i64) {
        self.threads[itid].end_ts = Some(ts);
        self.threads[itid].reusable_ts = Some(ts.saturating_add(LAST_WORDS_NS));
    }

    /// A thread that was called dead and then sleeps or is preempted lives on, as after an `exec` by its sibling.
    pub fn switched_out_alive(&mut self, itid: usize) {
        if self.threads[itid].reusable_ts.take().is_some() {
            self.threads[itid].end_ts = None;
        }
    }

    /// The kernel frees a thread some time after its number is free. So a thread that is born and alive is not meant.
    pub fn freed(&mut self, tid: Word, ts: i64) {
        if let Some(thread) = self.known(tid).map(|itid| &mut self.threads[itid])
            && (thread.end_ts.is_some() || thread.start_ts.is_none())
        {
            thread.end_ts.get_or_insert(ts);
            thread.reusable_ts = Some(ts);
        }
    }

    /// After `exec` the process goes on in its main thread, even if another thread called it and the main one died.
    pub fn executed(&mut self, pid: Word) {
        let ipid = self.process(pid);
        self.processes[ipid].name = 0;
        let main_thread = &mut self.threads[self.processes[ipid].main_thread];
        (main_thread.end_ts, main_thread.reusable_ts) = (None, None);
    }

    /// Gives every thread a process. One of which nothing more is known is taken for a process of its own.
    pub fn settle(&mut self, comms: &FxHashMap<Word, Word>) {
        for itid in (0..self.threads.len()).rev() {
            if let Thread { process: Some(ipid), sibling: Some(sibling), .. } = self.threads[itid] {
                self.threads[sibling].process.get_or_insert(ipid);
            }
        }
        for itid in 0..self.threads.len() {
            let thread = &self.threads[itid];
            let process = thread.process.or_else(|| self.threads[thread.sibling?].process);
            self.threads[itid].process = process.or_else(|| Some(self.found_process(itid)));
            let Thread { tid, name, .. } = self.threads[itid];
            if name == 0 && self.known(tid) == Some(itid) {
                self.threads[itid].name = comms.get(&tid).copied().unwrap_or(0);
            }
        }
    }

    /// Once settled, a thread's process.
    pub fn process_of(&self, itid: usize) -> usize {
        self.threads[itid].process.unwrap_or(IDLE)
    }

    /// Writes the tables `thread` and `process`.
    pub fn write(&self, writer: &Writer) {
        let or_null = |word: Word| if word == 0 { NULL } else { word };
        let mut table = begin::<tables::Thread>(writer);
        let mut counts = vec![[0; 3]; self.processes.len()];
        for (itid, thread) in self.threads.iter().enumerate() {
            let ipid = self.process_of(itid);
            let (process, [switches, threads, slices]) = (&self.processes[ipid], counts[ipid]);
            counts[ipid] = [switches + thread.switch_count, threads + 1, slices + thread.slice_count];
            let is_main = process.main_thread == itid;
            let name = or_null(if thread.name == 0 && is_main { process.name } else { thread.name });
            let [start, end] = [thread.start_ts, thread.end_ts].map(|ts| ts.unwrap_or(NULL));
            table.push(&[thread.tid, name, start, end, ipid as Word, is_main.into(), thread.switch_count, process.pid]);
        }
        let mut table = begin::<tables::Process>(writer);
        for (process, [switches, threads, slices]) in self.processes.iter().zip(counts) {
            let main_thread = &self.threads[process.main_thread];
            let name = or_null(if process.name == 0 { main_thread.name } else { process.name });
            let (start, parent) = (main_thread.start_ts.unwrap_or(NULL), or_null(process.parent_pid));
            table.push(&[process.pid, name, start, switches, threads, slices, process.mem_count, parent]);
        }
    }
}
