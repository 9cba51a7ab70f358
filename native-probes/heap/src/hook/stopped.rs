//! Stops a process's threads, and lets them go. Those that a stop could disturb are left asleep.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::arch::Interruption;
use super::threads::{self, Purpose, Sight, Thread, Verdict};
use super::tracee::{PATIENCE, Stop, Tracee, pauses};
use crate::haste::Haste;
use crate::target::Target;

/// How long threads stand still for the sake of others that do not answer.
const DEADLINE: Duration = Duration::from_millis(200);
/// How long to wait for a thread to come to a safe place: while none stands still, and while some do.
const FIRST_MOMENT_PATIENCE: Duration = Duration::from_secs(1);
const MOMENT_PATIENCE: Duration = Duration::from_millis(100);

/// Threads that stand still until this is dropped.
pub struct Stopped<'a> {
    pub target: &'a Target,
    pub threads: Vec<Tracee>,
    /// Interrupted, and yet to stop.
    late: Vec<(Tracee, Interruption<'a>)>,
    first_stopped_at: Option<Instant>,
    has_let_others_go: Cell<bool>,
    _haste: Option<Haste>,
}

/// An error after which another try may succeed.
fn busy(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, format!("{why}: try again later"))
}

fn unchecked(tid: u32) -> io::Error {
    let why = "must be stopped to see whether it may make the hook's system calls";
    busy(format!("its thread {tid} {why}, and is in a wait that a stop could cut short"))
}

impl<'a> Stopped<'a> {
    /// Takes over threads that have stopped already.
    pub fn new(target: &'a Target, threads: Vec<Tracee>) -> Self {
        Self {
            target,
            threads,
            late: Vec::new(),
            first_stopped_at: None,
            has_let_others_go: Cell::new(false),
            _haste: None,
        }
    }

    pub fn one(target: &'a Target, tid: u32) -> io::Result<Self> {
        let mut stopped = Self::new(target, Vec::new());
        stopped.add(vec![Thread::unwatched(tid)], Purpose::HookAtOnce)?;
        stopped.first().map(|_| stopped)
    }

    /// Every thread that it is safe to stop. For hooking, that is at least one.
    pub fn all(target: &'a Target, purpose: Purpose) -> io::Result<Self> {
        let mut fresh = threads::watch(target, purpose);
        if purpose != Purpose::Unhook {
            if fresh.first().is_some_and(|thread| threads::is_frozen(target, thread.tid)) {
                return Err(busy("it is frozen".into()));
            }
            // Before any is stopped in vain.
            for thread in fresh.iter_mut().filter(|thread| thread.needs_a_check) {
                if thread.verdict(target, purpose, true) == Some(Verdict::Leave) {
                    return Err(unchecked(thread.tid));
                }
            }
        }
        let (mut stopped, mut seen, mut spare) = (Self::new(target, Vec::new()), FxHashSet::default(), None);
        stopped._haste = Some(Haste::new());
        // A thread that was running may have started another.
        while !fresh.is_empty() {
            if stopped.has_stood_for(2 * DEADLINE) {
                return Err(busy("it keeps starting threads".into()));
            }
            seen.extend(fresh.iter().map(|thread| thread.tid));
            spare = spare.or(stopped.add(fresh, purpose)?);
            fresh = target.threads().into_iter().filter(|tid| !seen.contains(tid)).map(Thread::unwatched).collect();
        }
        if purpose != Purpose::Unhook && stopped.threads.is_empty() {
            stopped.add(spare.into_iter().map(Thread::unwatched).collect(), purpose)?;
            stopped.first()?;
        }
        Ok(stopped)
    }

    fn has_stood_for(&self, time: Duration) -> bool {
        self.first_stopped_at.is_some_and(|at| at.elapsed() > time)
    }

    /// Returns a thread that was spared.
    fn add(&mut self, threads: Vec<Thread>, purpose: Purpose) -> io::Result<Option<u32>> {
        let mut waiting = Vec::from_iter(threads.into_iter().map(|thread| (thread, None)));
        let (began, mut pauses, mut spare) = (Instant::now(), pauses(), None);
        let patience = if purpose == Purpose::Unhook { MOMENT_PATIENCE } else { FIRST_MOMENT_PATIENCE };
        let mut last_interrupted_at = began;
        loop {
            let has_time = began.elapsed() < patience && !self.has_stood_for(MOMENT_PATIENCE);
            for (mut thread, mut seized) in std::mem::take(&mut waiting) {
                let is_needed = self.threads.is_empty() || thread.needs_a_check || !thread.was_at_risk;
                let (tid, may_wait) = (thread.tid, has_time && is_needed);
                let verdict = self.interrupt_if_safe(&mut thread, &mut seized, purpose, may_wait);
                match verdict.or_else(|error| Sight::of(self.target, tid).map_or(Ok(None), |_| Err(error)))? {
                    Some(Verdict::Stop) => last_interrupted_at = Instant::now(),
                    Some(Verdict::Wait) => waiting.push((thread, seized)),
                    Some(Verdict::Spare) if seized.is_none() => spare = spare.or(Some(tid)),
                    Some(_) if thread.needs_a_check && purpose != Purpose::Unhook => return Err(unchecked(tid)),
                    _ => {}
                }
            }
            self.collect()?;
            self.first_stopped_at = self.first_stopped_at.or_else(|| self.threads.first().map(|_| Instant::now()));
            // The last to be interrupted gets a moment too, which matters among thousands.
            let is_overdue = self.has_stood_for(DEADLINE) && last_interrupted_at.elapsed() > DEADLINE / 4;
            match self.late.first() {
                None if waiting.is_empty() => return Ok(spare),
                Some((thread, _)) if is_overdue || began.elapsed() > PATIENCE => {
                    return Err(busy(format!("its thread {} does not stop", thread.0)));
                }
                _ => pauses(),
            }
        }
    }

    fn interrupt_if_safe(
        &mut self,
        thread: &mut Thread,
        seized: &mut Option<Tracee>,
        purpose: Purpose,
        may_wait: bool,
    ) -> io::Result<Option<Verdict>> {
        let (target, tid) = (self.target, thread.tid);
        let tracee = match *seized {
            Some(tracee) => tracee,
            None => match thread.verdict(target, purpose, may_wait) {
                Some(Verdict::Stop) => {
                    let is_first = self.threads.is_empty() && self.late.is_empty();
                    let until = Instant::now() + if is_first { PATIENCE } else { MOMENT_PATIENCE };
                    *seized.insert(Tracee::seize(target, tid, 0, until)?)
                }
                verdict => return Ok(verdict),
            },
        };
        // Again, with nothing between the look and the interrupt.
        let (interruption, verdict) = (Interruption::prepare(target, tid), thread.verdict(target, purpose, may_wait));
        if verdict == Some(Verdict::Stop) {
            tracee.command(libc::PTRACE_INTERRUPT, 0)?;
            self.late.push((tracee, interruption));
        }
        Ok(verdict)
    }

    /// Takes in those that have stopped meanwhile. Signals that come first are delivered.
    fn collect(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        for (thread, interruption) in std::mem::take(&mut self.late) {
            let has_ended = || Sight::of(self.target, thread.0).is_none();
            let step = match thread.poll() {
                Ok(Some(Stop::Signal(signal))) => {
                    self.late.push((thread, interruption));
                    thread.command(libc::PTRACE_INTERRUPT, 0).and_then(|()| thread.command(libc::PTRACE_CONT, signal))
                }
                Ok(Some(_)) => interruption.hide(thread).map(|()| self.threads.push(thread)),
                // The end of the first thread is not told while there are others.
                Ok(None) if thread.0 == self.target.pid && has_ended() => Ok(()),
                Ok(None) => {
                    self.late.push((thread, interruption));
                    Ok(())
                }
                Err(error) => Err(error),
            };
            outcome = outcome.and(step.or_else(|error| if has_ended() { Ok(()) } else { Err(error) }));
        }
        outcome
    }

    /// The thread to borrow.
    pub fn first(&self) -> io::Result<Tracee> {
        let why = "it is frozen, or each of its threads is in a wait that a stop could cut short or cannot end";
        self.threads.first().copied().ok_or_else(|| busy(why.into()))
    }

    /// For a thread that stays stopped.
    pub fn into_first(mut self) -> io::Result<Tracee> {
        self.first().map(|_| self.threads.swap_remove(0))
    }

    /// Waits for the borrowed thread's next stop. The others do not wait long.
    pub fn wait_for_first(&self) -> io::Result<Stop> {
        let began = Instant::now();
        self.first()?.wait(|| {
            if began.elapsed() > DEADLINE && self.threads.len() > 1 && !self.has_let_others_go.replace(true) {
                self.threads[1..].iter().for_each(|thread| thread.detach());
            }
            began.elapsed() < PATIENCE
        })
    }

    pub fn check_still_stopped(&self) -> io::Result<()> {
        if self.has_let_others_go.get() { Err(busy("it is too slow to make calls for us".into())) } else { Ok(()) }
    }
}

impl Drop for Stopped<'_> {
    /// Those that are late are waited for with no other standing still, so that their interruptions are hidden too.
    fn drop(&mut self) {
        let (began, mut pauses) = (Instant::now(), pauses());
        loop {
            self.threads.drain(..).for_each(Tracee::detach);
            if self.late.is_empty() || began.elapsed() > PATIENCE {
                return;
            }
            pauses();
            let _ = self.collect();
        }
    }
}
