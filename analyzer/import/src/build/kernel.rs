//! What each kernel event does to the tables.

use hiprofiler_columns::{NULL, Word};

use super::builder::Builder;
use super::irq::SOFTIRQS;
use super::meaning::{Arguments, Meaning};
use super::sched::{Wake, Waker};
use super::slices::Title;
use super::threads::IDLE;
use super::tracks::Owner;
use crate::queue::Context;
use crate::series::{Home, Series};
use crate::state::State;

const CLONE_THREAD: Word = 0x10000;

/// An event, for its handler.
#[derive(Debug, Clone, Copy)]
pub struct Event {
    pub ts: i64,
    pub name: Word,
    pub context: Context,
    pub itid: usize,
}

impl Builder {
    #[inline]
    pub(super) fn handle(&mut self, meaning: Meaning, event: Event, arguments: Arguments) {
        let Event { ts, itid, context: Context { cpu, .. }, .. } = event;
        let [first, second, third, ..] = arguments;
        match meaning {
            Meaning::Switch => self.switch(ts, cpu, arguments),
            Meaning::Waking | Meaning::Wakeup | Meaning::WakeupNew => self.wake(meaning, event, first, second),
            Meaning::BlockedReason => self.sched.explain_block(self.threads.living(first, ts), second != 0),
            Meaning::NewTask => {
                let child = self.threads.born(first, second, ts);
                self.threads.cloned(child, itid, third & CLONE_THREAD != 0);
            }
            Meaning::Fork => _ = self.threads.born(first, second, ts),
            // Some kernels leave the pid out, since only the thread itself or a sibling can rename it.
            Meaning::Rename => _ = self.threads.named(if first > 0 { first } else { event.context.tid }, second, ts),
            Meaning::Exec => self.exec(event, first, second),
            Meaning::Exit => {
                let itid = self.threads.named(first, second, ts);
                self.threads.exited(itid, ts);
            }
            Meaning::Free => self.threads.freed(first, ts),
            Meaning::Marker => {
                self.sched.marked(ts, cpu, itid);
                self.marker(ts, itid, first);
            }
            Meaning::Frequency => self.cpu_sample(ts, first, "cpu_frequency", "kHz", second),
            Meaning::FrequencyLimits => {
                self.cpu_sample(ts, first, "cpu_frequency_limits_min", "kHz", second);
                self.cpu_sample(ts, first, "cpu_frequency_limits_max", "kHz", third);
            }
            // As SmartPerf has it: one more than the idle state, and 0 for a CPU that is awake.
            Meaning::Idle => self.cpu_sample(ts, first, "cpu_idle", "", (second as u32).wrapping_add(1).into()),
            Meaning::ClockRate => {
                let series = Series::new(Home::Measure, "ftrace", &self.writer.text_of(first), "Hz");
                self.sample(ts, series, Owner::System, second);
            }
            Meaning::IrqEntry => self.irqs.enter(ts, cpu, self.writer.text("irq"), first),
            Meaning::IpiEntry => self.irqs.enter(ts, cpu, self.writer.text("ipi"), first),
            Meaning::SoftirqEntry => {
                let name = SOFTIRQS.get(first as usize).map_or(NULL, |name| self.writer.text(name));
                self.irqs.enter(ts, cpu, self.writer.text("softirq"), name);
            }
            Meaning::IrqExit => self.leave_irq(event, "irq"),
            Meaning::IpiExit => self.leave_irq(event, "ipi"),
            Meaning::SoftirqExit => self.leave_irq(event, "softirq"),
            Meaning::WorkStart => {
                let function = if second != 0 { second } else { self.symbol(first.cast_unsigned()) };
                self.begin_slice(ts, itid, Title::of_kernel(self.writer.text("workqueue"), function));
            }
            Meaning::WorkEnd if self.slices.end(ts, itid, self.writer.text("workqueue")) => {}
            Meaning::WorkEnd => self.ledger.unmatched("workqueue_execute_end"),
            Meaning::BinderSent => self.binder_sent(ts, itid, [first, second, third]),
            Meaning::BinderReceived => self.binder_received(ts, itid, first),
        }
    }

    fn switch(&mut self, ts: i64, cpu: Word, [prev_pid, prev_comm, state, next_pid, next_comm, priority]: Arguments) {
        let (prev, next) = (self.threads.named(prev_pid, prev_comm, ts), self.threads.named(next_pid, next_comm, ts));
        let state = State::of_bits(state);
        if state.is_gone() && prev != IDLE {
            self.threads.switched_out_dead(prev, ts);
        } else {
            self.threads.switched_out_alive(prev);
        }
        self.threads.threads[prev].switch_count += 1;
        if !self.sched.switch(ts, cpu, (prev, state), (next, priority)) {
            self.ledger.unmatched("sched_switch");
        }
    }

    fn wake(&mut self, meaning: Meaning, event: Event, tid: Word, comm: Word) {
        let woken = match meaning {
            Meaning::WakeupNew => self.threads.born(tid, comm, event.ts),
            _ => self.threads.named(tid, comm, event.ts),
        };
        let step = if meaning == Meaning::Waking && self.sees_wakeups { Wake::Begins } else { Wake::Completes };
        let waker = Waker { itid: event.itid, is_interrupt: event.context.is_interrupt() };
        self.sched.wake(event.ts, event.name, woken, step, waker);
    }

    /// A thread other than the main one that calls `exec` takes over the main one's number, without a switch.
    fn exec(&mut self, Event { ts, itid, context, .. }: Event, pid: Word, old_tid: Word) {
        self.threads.executed(pid);
        if old_tid > 0 && old_tid != pid {
            let caller = self.threads.latest(old_tid);
            self.threads.switched_out_dead(caller, ts);
            if self.sched.running_on(context.cpu) == Some(caller) {
                self.sched.switch(ts, context.cpu, (caller, State::Dead), (itid, NULL));
            }
        }
    }

    fn cpu_sample(&mut self, ts: i64, cpu: Word, name: &'static str, unit: &str, value: Word) {
        let number = || self.tracks.series.number(Series::new(Home::Measure, "ftrace", name, unit));
        if let Some(series) = *self.cpu_series.entry(name).or_insert_with(number) {
            self.tracks.sample(ts, series, Owner::Cpu(cpu), value);
        }
    }

    fn leave_irq(&mut self, event: Event, category: &str) {
        if !self.irqs.exit(event.ts, event.context.cpu, self.writer.text(category)) {
            self.ledger.unmatched(&self.writer.text_of(event.name));
        }
    }

    /// The name of the kernel function that begins at an address, or else the address.
    fn symbol(&self, address: u64) -> Word {
        let found = self.symbols.binary_search_by_key(&address, |symbol| symbol.0);
        found.map_or_else(|_| self.writer.text(format!("{address:#x}")), |at| self.symbols[at].1)
    }
}
