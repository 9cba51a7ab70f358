//! Follows what each CPU runs and what each thread does, from switches and wake-ups.

use hiprofiler_columns::{NULL, PENDING, TableWriter, Word, Writer};

use super::by_number::ByNumber;
use super::threads::IDLE;
use crate::declare::{begin, position};
use crate::state::{STATES, State};
use crate::tables;
use crate::time::TimeRange;

const SLICE_DUR: usize = position::<tables::SchedSlice>("dur");
const END_STATE: usize = position::<tables::SchedSlice>("end_state");
const STATE_DUR: usize = position::<tables::ThreadState>("dur");
const STATE: usize = position::<tables::ThreadState>("state");
/// A marker whose time was read from text may seem to follow the switch that took its thread off the CPU.
const MARKER_SKEW_NS: i64 = 20_000;

#[derive(Debug)]
pub struct Sched {
    slices: TableWriter,
    states: TableWriter,
    instants: TableWriter,
    /// The rows of `cpu_gap` and `sched_lead`, in the order of their ends.
    gaps: Vec<[Word; 5]>,
    leads: Vec<[Word; 4]>,
    /// The time of the first event that is no marker. Markers also come by a way of their own, which may open earlier.
    watched_ts: Option<i64>,
    state_names: [Word; STATES.len()],
    cpus: ByNumber<Cpu, 8192>,
    /// By itid.
    threads: Vec<Life>,
}

#[derive(Debug, Default)]
struct Cpu {
    running: Option<Running>,
    /// The time of its latest event.
    seen_ts: Option<i64>,
    /// Until a switch is seen: the thread that its events happen on, and since when they have.
    lead: Option<(usize, i64)>,
    /// When its latest gap ended.
    resumed_ts: Option<i64>,
    /// Some of its switches were not recorded, so a time without any says nothing.
    lacks_switches: bool,
}

#[derive(Debug, Clone, Copy)]
struct Running {
    itid: usize,
    row: usize,
    since: i64,
    /// The thread's row in `thread_state`.
    state_row: Option<usize>,
}

#[derive(Debug, Default, Clone, Copy)]
struct Life {
    open: Option<Open>,
    /// From a `sched_waking` whose `sched_wakeup` has not come. That one often runs on another CPU, far from the waker.
    waker: Option<Waker>,
}

#[derive(Debug, Clone, Copy)]
struct Open {
    row: usize,
    since: i64,
    state: State,
}

/// The thread on the CPU that began a wake-up.
#[derive(Debug, Clone, Copy)]
pub struct Waker {
    pub itid: usize,
    /// An interrupt did it, and the thread had no part in it.
    pub is_interrupt: bool,
}

/// How far a wake-up event takes its thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    Begins,
    Completes,
}

impl Sched {
    pub fn new(writer: &Writer) -> Self {
        Self {
            slices: begin::<tables::SchedSlice>(writer),
            states: begin::<tables::ThreadState>(writer),
            instants: begin::<tables::Instant>(writer),
            gaps: Vec::new(),
            leads: Vec::new(),
            watched_ts: None,
            state_names: STATES.map(|(_, name, _)| writer.text(name)),
            cpus: ByNumber::default(),
            threads: Vec::new(),
        }
    }

    /// Call this after handling each event.
    #[inline]
    pub fn saw(&mut self, cpu: Word, ts: i64) {
        self.cpus.at(cpu).seen_ts = Some(ts);
    }

    /// An event that is no marker has happened on a thread. Call this before handling it.
    #[inline]
    pub fn witness(&mut self, cpu: Word, ts: i64, itid: usize) {
        let (watched_ts, cpu) = (*self.watched_ts.get_or_insert(ts), self.cpus.at(cpu));
        if cpu.running.is_none() && cpu.lead.is_none_or(|(known, _)| known != itid) {
            cpu.lead = Some((itid, if cpu.lead.is_some() { ts } else { cpu.resumed_ts.unwrap_or(watched_ts) }));
        }
    }

    /// A CPU has run one thread from when it was first watched until now, unless that thread was seen elsewhere.
    fn end_lead(&mut self, cpu: Word, ts: i64) {
        if let Some((itid, since)) = self.cpus.at(cpu).lead.take()
            && since < ts
            && self.life(itid).open.is_none()
        {
            self.leads.push([since, ts - since, cpu, itid as Word]);
        }
    }

    /// Returns false when the thread that leaves is not the one that came, so that events must be missing.
    pub fn switch(
        &mut self,
        ts: i64,
        cpu: Word,
        (prev, state): (usize, State),
        (next, priority): (usize, Word),
    ) -> bool {
        let running = self.cpus.at(cpu).running;
        let is_continuous = running.is_none_or(|running| running.itid == prev);
        self.end_lead(cpu, ts);
        if !is_continuous {
            self.cpus.at(cpu).lacks_switches = true;
            self.lose_sight(cpu);
        } else if let Some(running) = running {
            self.slices.set(running.row, SLICE_DUR, ts - running.since);
            self.slices.set(running.row, END_STATE, self.state_names[state as usize]);
        }
        if prev != IDLE {
            self.enter(prev, ts, state, NULL, None);
        }
        let state_row = (next != IDLE).then(|| {
            self.life(next).waker = None;
            self.enter(next, ts, State::Running, cpu, None)
        });
        let row = self.slices.push(&[ts, PENDING, PENDING, cpu, next as Word, priority]);
        self.cpus.at(cpu).running = Some(Running { itid: next, row, since: ts, state_row });
        is_continuous
    }

    pub fn wake(&mut self, ts: i64, event: Word, itid: usize, step: Wake, context: Waker) {
        let life = self.life(itid);
        let waker = life.waker.take().filter(|_| step == Wake::Completes).unwrap_or(context);
        let is_awake = life.open.is_some_and(|open| open.state == State::Running || open.state.is_runnable());
        if step == Wake::Begins {
            life.waker = Some(waker);
        } else if !is_awake && itid != IDLE {
            self.enter(itid, ts, State::Runnable, NULL, Some(waker));
        }
        self.instants.push(&[ts, event, itid as Word, waker.itid as Word]);
    }

    /// A thread has written a marker, so it runs, even if the switch to it is missing. Some kernels record no switch
    /// away from certain tasks, and the thread would seem to wait for a CPU through all of its work.
    pub fn marked(&mut self, ts: i64, cpu: Word, itid: usize) {
        if self.life(itid).open.is_some_and(|open| open.state.is_runnable() && ts - open.since > MARKER_SKEW_NS) {
            self.enter(itid, ts, State::Running, cpu, None);
        }
    }

    /// The kernel has said whether a thread's uninterruptible wait is for I/O.
    pub fn explain_block(&mut self, itid: usize, is_io: bool) {
        if let Some(open) = self.life(itid).open.as_mut().filter(|open| open.state == State::Uninterruptible) {
            open.state = if is_io { State::UninterruptibleIo } else { State::UninterruptibleOther };
        }
    }

    /// The events of a CPU are missing up to `ts`.
    pub fn gap(&mut self, cpu: Word, ts: i64, source: Word, cause: Word) {
        self.cpus.at(cpu).resumed_ts = Some(ts);
        let Some(since) = self.cpus.at(cpu).seen_ts.or(self.watched_ts) else { return };
        self.gaps.push([since, ts - since, cpu, source, cause]);
        self.end_lead(cpu, since);
        self.lose_sight(cpu);
        // Any thread that was waiting may have been woken on this CPU, or have got it.
        let is_waiting = |open: &mut Open| open.state != State::Running && !open.state.is_gone();
        for itid in 0..self.threads.len() {
            if let Some(open) = self.threads[itid].open.take_if(is_waiting) {
                self.close(open, (since - open.since).max(0));
            }
        }
    }

    /// Each gap's source, cause and time.
    pub fn gaps(&self) -> impl Iterator<Item = (Word, Word, TimeRange)> {
        self.gaps.iter().map(|&[ts, dur, _, source, cause]| (source, cause, TimeRange { from: ts, to: ts + dur }))
    }

    /// Ends what a CPU was running at its last event, so that no thread is charged for time that nobody saw.
    fn lose_sight(&mut self, cpu: Word) {
        let Cpu { running, seen_ts, .. } = self.cpus.at(cpu);
        let (Some(running), Some(ts)) = (running.take(), *seen_ts) else { return };
        self.slices.set(running.row, SLICE_DUR, ts - running.since);
        self.slices.set(running.row, END_STATE, NULL);
        if let Some(open) = self.life(running.itid).open.take_if(|open| Some(open.row) == running.state_row) {
            self.close(open, ts - open.since);
        }
    }

    /// The thread that a CPU is running.
    pub fn running_on(&mut self, cpu: Word) -> Option<usize> {
        Some(self.cpus.at(cpu).running?.itid)
    }

    #[inline]
    fn enter(&mut self, itid: usize, ts: i64, state: State, cpu: Word, waker: Option<Waker>) -> usize {
        let (waker_itid, by_irq) = match waker {
            Some(Waker { itid, is_interrupt: false }) if itid != IDLE => (itid as Word, 0),
            Some(_) => (NULL, 1),
            None => (NULL, NULL),
        };
        // Only the name of an uninterruptible wait can still change.
        let name = if state == State::Uninterruptible { PENDING } else { self.state_names[state as usize] };
        let row = self.states.push(&[ts, PENDING, name, cpu, itid as Word, waker_itid, by_irq]);
        if let Some(open) = self.life(itid).open.replace(Open { row, since: ts, state }) {
            self.close(open, ts - open.since);
        }
        row
    }

    fn close(&mut self, open: Open, dur: Word) {
        self.states.set(open.row, STATE_DUR, dur);
        if matches!(open.state, State::Uninterruptible | State::UninterruptibleIo | State::UninterruptibleOther) {
            self.states.set(open.row, STATE, self.state_names[open.state as usize]);
        }
    }

    fn life(&mut self, itid: usize) -> &mut Life {
        if itid >= self.threads.len() {
            self.threads.resize(itid + 1, Life::default());
        }
        &mut self.threads[itid]
    }

    pub fn finish(mut self, writer: &Writer) {
        self.leads.retain(|&[_, _, cpu, _]| !self.cpus.at(cpu).lacks_switches);
        let (mut gaps, mut leads) = (begin::<tables::CpuGap>(writer), begin::<tables::SchedLead>(writer));
        self.gaps.sort_unstable();
        self.gaps.iter().for_each(|row| _ = gaps.push(row));
        self.leads.sort_unstable();
        self.leads.iter().for_each(|row| _ = leads.push(row));
        std::mem::take(&mut self.threads).iter().filter_map(|life| life.open).for_each(|open| self.close(open, NULL));
    }
}
