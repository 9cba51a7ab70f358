//! The thread that runs one plugin: it waits for the interval or a probe, and makes the calls.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hiprofiler_protos::upstream::profiler_plugin_state::Event;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_sandbox::{Failure, Tap, Worker};
use hiprofiler_seam::Call;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::mpsc;

use super::{Allowance, Capture, Seat};
use crate::broker::Broker;
use crate::catalog::Catalog;
use crate::{clock, lock};

/// The CPU time that a plugin may use at once, whatever its share.
const CPU_BURST_SECONDS: f64 = 1.0;
/// How long the probes of a plugin that did not read them are left alone, so that it does not spin.
const UNREAD_PROBE_PAUSE: Duration = Duration::from_millis(100);

/// How the thread keeps in step with the others at the start. Dropping a sender is the signal.
pub struct Gates {
    pub loaded: Option<mpsc::Sender<Infallible>>,
    pub released: std::sync::mpsc::Receiver<Infallible>,
    pub armed: Option<mpsc::Sender<Infallible>>,
}

pub fn drive(capture: &Arc<Capture>, lane: usize, catalog: &Arc<Catalog>, mut gates: Gates, tap: Option<Tap>) {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let mut driver = Driver::load(capture, lane, catalog, tap)?;
        gates.loaded = None;
        let _ = gates.released.recv();
        driver.call(Call::Start, &capture.plan.seats[lane].config)?;
        capture.events.add(&driver.seat.plugin, Event::PluginLoadSucc, "");
        gates.armed = None;
        driver.run()
    }));
    let outcome = outcome.unwrap_or_else(|_| Err("the daemon's thread that served it panicked".to_owned().into()));
    capture.retire(lane, outcome, gates.armed.is_none());
}

impl Capture {
    /// Notes that a plugin has ended, and that its worker and probes are gone.
    pub(super) fn retire(&self, lane: usize, outcome: Result<(), Failure>, had_started: bool) {
        let seat = &self.plan.seats[lane];
        if let Err(failure) = &outcome {
            tracing::warn!("{} was stopped: {}", seat.plugin.name(), hiprofiler_text::for_terminal(&failure.message));
            let event = if had_started { Event::RunningErr } else { Event::PluginErr };
            self.events.add(&seat.plugin, event, &failure.message);
        }
        seat.ledger.set_outcome(outcome.map(|()| State::Finished));
        let all_finished = self.change(|buffers| {
            buffers.lanes[lane].end_segment();
            buffers.lanes[lane].finished = true;
            buffers.all_finished()
        });
        if all_finished {
            self.stop_because("no plugin was left");
            self.end_events_when_finished();
        }
    }
}

struct Driver<'a> {
    capture: &'a Arc<Capture>,
    lane: usize,
    seat: &'a Seat,
    worker: Worker,
    broker: Broker,
    cpu_share: Allowance,
    /// Of the worker and this thread, as far as it is in the ledger.
    cpu_counted: Duration,
    /// Until then no call is made, since the plugin has used more than its share.
    throttled_until: Instant,
    probes_paused_until: Instant,
    announced_data: bool,
}

impl<'a> Driver<'a> {
    fn load(capture: &'a Arc<Capture>, lane: usize, catalog: &Arc<Catalog>, tap: Option<Tap>) -> Result<Self, Failure> {
        let (seat, limits) = (&capture.plan.seats[lane], capture.limits());
        let machine_code = catalog.machine_code(&seat.plugin)?;
        if seat.plugin.granted.stacks {
            capture.unwinder_seats(catalog);
        }
        let load = limits.load(&seat.plugin.granted);
        let mut worker = limits.spawn_worker(seat.plugin.name(), &load)?;
        if let Some(tap) = tap {
            worker.set_tap(tap);
        }
        let now = Instant::now();
        let mut driver = Self {
            capture,
            lane,
            seat,
            worker,
            broker: Broker::new(capture, catalog, lane, seat),
            cpu_share: Allowance::new(f64::from(seat.plugin.granted.cpu_percent) / 100.0, CPU_BURST_SECONDS),
            cpu_counted: Duration::ZERO,
            throttled_until: now,
            probes_paused_until: now,
            announced_data: false,
        };
        driver.call(Call::Load(load), &machine_code)?;
        Ok(driver)
    }

    fn run(mut self) -> Result<(), Failure> {
        let interval =
            Some(Duration::from_millis(self.seat.sample_interval_ms.into())).filter(|interval| !interval.is_zero());
        let (mut next_sample, mut last_sample) = (None, None);
        while !self.capture.is_stopping() {
            // Until then nothing reads the samples, so a slow start beside this one would overflow its buffer.
            if next_sample.is_none() && self.capture.all_armed.load(Ordering::Relaxed) {
                next_sample = interval.map(|_| Instant::now());
            }
            let probe_is_ready = self.wait(next_sample)?;
            let now = Instant::now();
            if now < self.throttled_until {
                continue;
            }
            if let Some((due, interval)) = next_sample.zip(interval).filter(|&(due, _)| due <= now) {
                self.report(false)?;
                // Samples that are already overdue are skipped, so that a stall is not followed by a burst.
                let missed = (due.elapsed().as_nanos() / interval.as_nanos()) as u32;
                self.seat.ledger.count_loss(
                    "the plugin could not keep up with its sample interval",
                    "samples",
                    missed.into(),
                );
                (next_sample, last_sample) = (Some(due + interval * (missed + 1)), Some(now));
            }
            if probe_is_ready && !self.report(true)? {
                self.probes_paused_until = Instant::now() + UNREAD_PROBE_PAUSE;
            }
            if let Some(reason) = self.broker.wanted_snapshot.take() {
                self.capture.request_snapshot(self.lane, reason);
            }
            if lock(&self.capture.buffers).is_cut_wanted(self.lane) {
                self.broker.sources.flush();
                self.drain(Duration::from_secs(1))?;
                self.checkpoint()?;
            }
        }

        self.broker.sources.stop();
        self.drain(Duration::from_secs(self.capture.limits().call_seconds.get().into()))?;
        // A last sample shows how the capture ended. Right after another it waits a moment, so that its rates mean
        // something. When the time is up it would only repeat that one, but a stop by request may follow what it is for.
        if let Some(least_gap) = interval.map(|interval| (interval / 2).min(Duration::from_millis(20))) {
            let pause = last_sample.map_or(Duration::ZERO, |last| least_gap.saturating_sub(last.elapsed()));
            let is_time_up =
                self.capture.plan.duration.is_some_and(|it| Duration::from_nanos(self.capture.elapsed_ns()) >= it);
            if pause.is_zero() || !is_time_up {
                std::thread::sleep(pause);
                self.report(false)?;
            }
        }
        self.call(Call::Stop, &[])?;
        if let Some(reason) = self.broker.wanted_snapshot.take() {
            self.capture.request_snapshot(self.lane, reason);
        }
        Ok(())
    }

    /// Sleeps until there is something to do. Returns whether a probe has data.
    fn wait(&mut self, next_sample: Option<Instant>) -> Result<bool, Failure> {
        let now = Instant::now();
        let bell = &self.capture.bells[self.lane];
        let mut descriptors = vec![bell.as_fd(), self.worker.as_fd()];
        let probes_from = self.probes_paused_until.max(self.throttled_until);
        let probes_due = if probes_from > now {
            Some(probes_from)
        } else {
            descriptors.extend(self.broker.sources.descriptors());
            self.broker.sources.due()
        };
        let until = next_sample.map(|due| due.max(self.throttled_until)).into_iter().chain(probes_due).min();
        let timeout = until.and_then(|until| until.saturating_duration_since(now).try_into().ok());
        let mut polled: Vec<_> = descriptors.iter().map(|descriptor| PollFd::new(descriptor, PollFlags::IN)).collect();
        match poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(format!("the daemon cannot wait for its probes: {error}").into()),
        }
        let ready: Vec<bool> = polled.iter().map(|descriptor| !descriptor.revents().is_empty()).collect();
        if ready[0] {
            let _ = rustix::io::read(bell, &mut [0; 8]);
        }
        if ready[1] {
            return Err(self.worker.ended_early());
        }
        Ok(ready[2..].contains(&true) || (probes_from <= now && self.is_probe_due()))
    }

    fn is_probe_due(&self) -> bool {
        self.broker.sources.due().is_some_and(|due| due <= Instant::now())
    }

    /// Reports for as long as a probe is due and the plugin reads it.
    fn drain(&mut self, at_most: Duration) -> Result<(), Failure> {
        let began = Instant::now();
        while self.is_probe_due() && began.elapsed() < at_most && self.report(true)? {}
        Ok(())
    }

    /// Returns whether the plugin called a streaming probe.
    fn report(&mut self, woken_by_probe: bool) -> Result<bool, Failure> {
        self.broker.sources.take_used();
        self.call(Call::Report { woken_by_probe }, &[])?;
        let used = self.broker.sources.take_used();
        if lock(&self.capture.buffers).is_segment_due(self.lane, clock::boot_ns()) {
            self.checkpoint()?;
        }
        Ok(used)
    }

    fn checkpoint(&mut self) -> Result<(), Failure> {
        self.call(Call::Checkpoint, &[])?;
        self.capture.change(|buffers| buffers.lanes[self.lane].end_segment());
        Ok(())
    }

    fn call(&mut self, call: Call, bulk: &[u8]) -> Result<(), Failure> {
        self.broker.begin_call();
        let result = self.worker.call(call, bulk, &mut self.broker);

        let used = (self.worker.cpu_time() + clock::thread_cpu_time()).saturating_sub(self.cpu_counted);
        self.cpu_counted += used;
        // A whole CPU is all that the worker and this thread, which take turns, could use.
        let pause = self.cpu_share.spend(used.as_secs_f64()).filter(|_| self.seat.plugin.granted.cpu_percent < 100);
        let (now, mut has_data) = (Instant::now(), false);
        let until = now + pause.unwrap_or_default();
        let added_pause = until.saturating_duration_since(self.throttled_until.max(now));
        self.throttled_until = until;
        self.seat.ledger.update(|receipt| {
            receipt.cpu_ns += used.as_nanos() as u64;
            receipt.throttled_ns += if self.capture.is_stopping() { 0 } else { added_pause.as_nanos() as u64 };
            receipt.peak_memory_bytes = receipt.peak_memory_bytes.max(self.worker.peak_memory_bytes());
            has_data = receipt.records > 0;
        });
        if has_data && !self.announced_data && matches!(call, Call::Report { .. }) {
            self.announced_data = true;
            self.capture.events.add(&self.seat.plugin, Event::DataReady, "");
        }
        result
    }
}
