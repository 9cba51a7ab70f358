//! Tells from /proc, without touching a thread, whether it is safe to stop.

use std::time::{Duration, Instant};

use super::calls::{Call, Effect};
use super::confinement;
use crate::abi::Abi;
use crate::target::Target;

/// How long threads are watched. One that runs is watched until it sleeps, or has had some ticks of CPU time.
const WATCH: Duration = Duration::from_millis(10);
const WATCHED_TICKS: u64 = 3;
const LONGEST_WATCH: Duration = Duration::from_millis(200);
/// `PF_IO_WORKER` and `PF_USER_WORKER`: the kernel's own threads in a process, which run none of its code.
const WORKER_FLAGS: u64 = 0x10 | 0x4000;

/// Why threads are to be stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Hook,
    /// The same for a process that is starting or waits for us, which there is no time or need to watch.
    HookAtOnce,
    /// It is enough that none of them runs.
    Unhook,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Stop,
    /// It is likely to sleep soon, and only then can it be seen to be safe.
    Wait,
    /// Only if there is no other thread to borrow, since its timeout would begin again.
    Spare,
    Leave,
}

/// A thread at one instant.
#[derive(Clone, Copy)]
pub struct Sight {
    /// Of stopping it in its sleep. `None` if it is running.
    pub effect: Option<Effect>,
    /// A signal would wake it. One that is only going into a stop or leaving it also seems to be in a call.
    pub is_interruptible: bool,
    is_uninterruptible: bool,
    cpu_ticks: u64,
}

impl Sight {
    /// `None` if it will run no more of the program's code.
    pub fn of(target: &Target, tid: u32) -> Option<Self> {
        let stat = target.text(&format!("task/{tid}/stat"));
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.splitn(14, ' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let effect = match fields[0] {
            _ if number(6)? & WORKER_FLAGS != 0 => return None,
            "Z" | "X" => return None,
            "T" | "t" => Some(Effect::Unnoticed),
            _ => sleeping_call(target, tid).map(|(call, arguments)| call.effect_of_a_stop(&arguments)),
        };
        let (is_interruptible, is_uninterruptible) = (fields[0] == "S", fields[0] == "D");
        Some(Self { effect, is_interruptible, is_uninterruptible, cpu_ticks: number(11)? + number(12)? })
    }
}

/// A thread, and what was seen of it.
pub struct Thread {
    pub tid: u32,
    /// Whether it may be confined in a way that can be read only while it is stopped.
    pub needs_a_check: bool,
    /// Whether it has slept in a call that a stop could cut short.
    pub was_at_risk: bool,
    has_stirred: bool,
    /// Its CPU time when it was last known to sleep.
    ticks_at_sleep: Option<u64>,
}

impl Thread {
    pub fn unwatched(tid: u32) -> Self {
        Self { tid, needs_a_check: false, was_at_risk: false, has_stirred: true, ticks_at_sleep: None }
    }

    fn look(&mut self, target: &Target) -> Option<Sight> {
        let sight = Sight::of(target, self.tid)?;
        self.was_at_risk |= sight.effect == Some(Effect::Unknown) && !sight.is_uninterruptible;
        self.ticks_at_sleep = sight.effect.map(|_| sight.cpu_ticks).or(self.ticks_at_sleep);
        Some(sight)
    }

    /// As it is at this instant. `None` if it has ended. /proc does not say whether a thread that is running is in a
    /// call, so such a one is stopped only when it seems to do nothing but compute.
    pub fn verdict(&mut self, target: &Target, purpose: Purpose, may_wait: bool) -> Option<Verdict> {
        let sight = self.look(target)?;
        let sleeps = self.ticks_at_sleep.is_some_and(|ticks| sight.cpu_ticks < ticks + WATCHED_TICKS);
        Some(match sight.effect {
            None if may_wait && (sleeps || self.was_at_risk) => Verdict::Wait,
            None if self.was_at_risk => Verdict::Leave,
            None => Verdict::Stop,
            Some(Effect::Unknown) if may_wait && self.has_stirred => Verdict::Wait,
            Some(Effect::Unknown) => Verdict::Leave,
            Some(_) if self.has_stirred => Verdict::Stop,
            Some(_) if sight.is_uninterruptible || purpose == Purpose::Unhook => Verdict::Leave,
            Some(Effect::BeginsAgain) if !self.needs_a_check => Verdict::Spare,
            Some(_) => Verdict::Stop,
        })
    }
}

pub fn watch(target: &Target, purpose: Purpose) -> Vec<Thread> {
    let tids = target.threads();
    if purpose == Purpose::HookAtOnce && tids.len() == 1 {
        return vec![Thread::unwatched(tids[0])];
    }
    let sleeps_of = |tid| target.thread_status(tid, "voluntary_ctxt_switches");
    let first_look = |tid| {
        let mut thread = Thread { needs_a_check: confinement::needs_a_check(target, tid), ..Thread::unwatched(tid) };
        let sleeps = sleeps_of(tid);
        thread.look(target).map(|sight| (thread, sight, sleeps))
    };
    let (mut watched, began) = (Vec::from_iter(tids.into_iter().filter_map(first_look)), Instant::now());
    let mut is_one_running = true;
    while began.elapsed() < if is_one_running { LONGEST_WATCH } else { WATCH } {
        std::thread::sleep(Duration::from_micros(500));
        is_one_running = false;
        for (thread, first, _) in &mut watched {
            let is_early = thread.look(target).is_some_and(|sight| sight.cpu_ticks < first.cpu_ticks + WATCHED_TICKS);
            is_one_running |= is_early && thread.ticks_at_sleep.is_none();
        }
    }
    let conclude = |(mut thread, first, sleeps): (Thread, Sight, _)| {
        let (has_slept, last) = (sleeps_of(thread.tid) != sleeps, thread.look(target)?);
        thread.has_stirred = has_slept || first.effect.is_none() || last.effect.is_none();
        thread.ticks_at_sleep = has_slept.then_some(last.cpu_ticks).or(thread.ticks_at_sleep);
        Some(thread)
    };
    watched.into_iter().filter_map(conclude).collect()
}

/// A thread that cgroup v2 has frozen can be stopped, but would then make no call for us.
pub fn is_frozen(target: &Target, tid: u32) -> bool {
    let function = target.text(&format!("task/{tid}/wchan"));
    function.starts_with("do_freezer_trap") || function.starts_with("get_signal")
}

/// The system call that a thread sleeps in, and its arguments, sp and pc.
pub fn sleeping_call(target: &Target, tid: u32) -> Option<(Call, Vec<u64>)> {
    let text = target.text(&format!("task/{tid}/syscall"));
    let mut fields = text.split_whitespace();
    let number = fields.next()?.parse().ok()?;
    let words = Vec::from_iter(fields.filter_map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok()));
    let abi = if words.iter().rev().take(2).any(|pointer| pointer >> 32 != 0) { Abi::WIDE } else { target.abi() };
    Some((Call::of(abi, number), words.into_iter().map(|word| abi.word(word)).collect()))
}
