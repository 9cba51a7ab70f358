//! Keeps the events on their target as CPUs and processes come and go, and counts what they miss.

use std::time::{Duration, Instant};

use hiprofiler_access::clock::{boot_ns, start_ns};
use hiprofiler_access::task;

use super::plan::Channel;
use super::record::{Body, Record};
use super::{Happening, Loss, Sampler};
use crate::cpus::{self, Hotplug};
use crate::target::{self, Found, Life};
use crate::{Result, Target};

/// How often /proc is searched for the target while no process is found, and otherwise.
const SEARCH_INTERVALS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
/// However many processes there are, a search waits this many times as long as the last one took.
const SEARCH_PAUSES: [u32; 2] = [4, 50];
/// Both are this much longer where samples are sparse, or the search would cost more than they do.
const SPARSE_SEARCH_FACTOR: u32 = 10;
/// The kernel gives a process's CPU time in ticks, and this little cannot be told from none.
const UNCERTAIN_MS: u64 = 20;
/// Processes that take longer than this to read at the start are read at their first sample.
const DESCRIBING_PATIENCE: Duration = Duration::from_secs(1);

impl Sampler {
    pub(super) fn attach(&mut self) -> Result<()> {
        let target = &self.plan.options.target;
        if !self.plan.is_system_wide && self.plan.probes.events.iter().any(|event| event.is_everywhere) {
            self.attachments.attach_everywhere(&self.plan, &self.queue)?;
        }
        if self.plan.is_system_wide {
            for cpu in self.hotplug.insert(Hotplug::new()).arrivals()?.0 {
                self.attachments.attach_cpu(&self.plan, &self.queue, cpu)?;
            }
            self.begin(target::numbers_in("/proc"));
        } else if matches!(target, Target::All | Target::Named(_) | Target::Group(_)) {
            self.search()?;
        } else {
            let found = target::find(target, &self.access)?;
            found.iter().try_for_each(|process| self.attachments.attach_process(&self.plan, &self.queue, process))?;
            if matches!(target, Target::Threads(_)) {
                found.iter().try_for_each(|it| self.attachments.attach_bystanders(&self.plan, &self.queue, it))?;
            }
            match *target {
                Target::Launch(pid) => self.observer.expect(pid),
                _ => self.begin(found.iter().map(|process| process.pid).collect()),
            }
        }
        Ok(())
    }

    /// Changes are followed before the mappings are read, so that none falls between the two.
    fn begin(&mut self, pids: Vec<u32>) {
        let (began, time_ns) = (Instant::now(), boot_ns());
        // The first samples of a process that is known by now wait for its unwinder's watches.
        let is_early = |channel| channel == Channel::Tasks || !(self.plan.is_system_wide || self.next_search.is_none());
        self.attachments.set_enabled(true, is_early);
        for pid in pids.into_iter().take_while(|_| began.elapsed() < DESCRIBING_PATIENCE) {
            if self.observer.meet(pid, time_ns) && !self.plan.is_system_wide {
                self.observer.unwinding.attach(&mut self.observer.stacks, pid);
            }
            self.anchor(pid);
        }
        self.follow_watches();
        self.attachments.set_enabled(true, |_| true);
    }

    /// Attaches to the processes that have appeared, unless they inherited the events.
    pub(super) fn search(&mut self) -> Result<()> {
        let (began, mut new) = (Instant::now(), Vec::new());
        let found = target::find(&self.plan.options.target, &self.access)?;
        let took = began.elapsed();
        for process in found.iter().filter(|process| !self.searched.contains(&process.pid)) {
            if self.observer.is_showing(process.pid) {
                continue;
            }
            match self.attachments.attach_process(&self.plan, &self.queue, process) {
                Ok(()) => new.push(process.pid),
                // With the first, the probe's own fault would pass for that of one process.
                Err(error) if self.next_search.is_none() && !self.plan.options.probes.is_empty() => return Err(error),
                Err(error) => self.observer.miss("a process could not be sampled", error.message),
            }
        }
        self.searched = found.iter().map(|process| process.pid).collect();
        self.attachments.close_ended(|pid| pid != 0 && !self.searched.contains(&pid));
        let pace = usize::from(!found.is_empty());
        let factor = if self.plan.is_sparse { SPARSE_SEARCH_FACTOR } else { 1 };
        self.next_search = Some(Instant::now() + factor * SEARCH_INTERVALS[pace].max(SEARCH_PAUSES[pace] * took));
        for &pid in &new {
            self.observer.reconsider(pid);
            let late = Life::of(pid).filter(|life| start_ns(life.start_ticks) >= self.opened_ns);
            let unprobed =
                Loss { cause: "it began a moment before it was found and probed", unit: "processes", count: 1 };
            self.observer.losses.extend((late.is_some() && !self.plan.options.probes.is_empty()).then_some(unprobed));
            self.observer.losses.extend(late.filter(|life| life.cpu_ms > UNCERTAIN_MS).map(|life| Loss {
                cause: "a new process ran before it was found",
                unit: "milliseconds of CPU time",
                count: life.cpu_ms,
            }));
        }
        if !new.is_empty() {
            self.begin(new);
        }
        Ok(())
    }

    /// A thread's events outlast a CPU's absence, and are on the offline ones from the start. The system's do not.
    pub(super) fn follow_cpus(&mut self) -> Result<()> {
        const CAUSE: &str = "a CPU came online";
        self.cpus_checked = Instant::now();
        let Some(hotplug) = &mut self.hotplug else {
            let mut unknown = cpus::online();
            unknown.retain(|&cpu| !self.plan.cpus.contains(&cpu) && self.uncovered_cpus.insert(cpu));
            if !unknown.is_empty() {
                let cpus = cpus::in_words(&unknown);
                self.observer
                    .miss(CAUSE, format!("nothing is sampled on {cpus}, which came later: record again, or use -a"));
            }
            return Ok(());
        };
        let (arrived, since) = hotplug.arrivals()?;
        for &cpu in &arrived {
            if let Err(error) = self.attachments.attach_cpu(&self.plan, &self.queue, cpu) {
                self.observer.miss(CAUSE, format!("CPU {cpu} came online, and is not sampled: {error}"));
            }
        }
        if !arrived.is_empty() {
            self.attachments.set_enabled(true, |_| true);
            self.observer.distrust_mappings();
            let (cpus, ms) = (cpus::in_words(&arrived), since.as_millis() + 1);
            self.observer.miss(CAUSE, format!("{cpus} came online, and went unsampled for up to {ms} ms"));
        }
        Ok(())
    }

    /// Looks at the processes whose end a batch reports.
    pub(super) fn follow_exits(&mut self, batch: &[Record]) {
        if self.plan.is_system_wide || self.is_stopped {
            return;
        }
        for (index, record) in batch.iter().enumerate() {
            let Body::Task { pid, tid, what: Happening::Exited(_) } = record.body else { continue };
            if self.searched.contains(&pid) && pid == tid {
                self.next_search = Some(Instant::now());
            }
            // When another thread calls `exec`, the first one ends and that one takes its id.
            let is_exec = |later: &Record| matches!(later.body, Body::Task { pid: same, what: Happening::Executed(_), .. } if same == pid);
            if pid == tid
                && self.observer.is_showing(pid)
                && (self.plan.options.inherit || self.attachments.has_process(pid))
                && Life::of(pid).is_some_and(|life| start_ns(life.start_ticks) <= record.time_ns)
                && !batch[index..].iter().chain(&self.pending).any(is_exec)
            {
                self.regain(pid);
            }
        }
    }

    /// The kernel takes the events off a process whose `exec` gains it privileges, and reports that as an exit.
    fn regain(&mut self, pid: u32) {
        let (name, mut family, mut regained) = (task::comm(pid).unwrap_or_default(), vec![pid], Vec::new());
        while let Some(member) = family.pop() {
            let Ok(process) = Found::open(member, false, &self.access) else { continue };
            if self.attachments.attach_process(&self.plan, &self.queue, &process).is_ok() {
                regained.push(member);
                let children = process.children().into_iter();
                family.extend(children.filter(|&child| self.plan.options.inherit && !self.observer.is_showing(child)));
            }
        }
        let outcome = match regained.is_empty() {
            true => "is not sampled from then on: record as root",
            false => "went unsampled for a moment",
        };
        let warning = format!("process {pid} ({name:?}) gained privileges at an exec, and {outcome}");
        self.observer.miss("a process gained privileges", warning);
        if !regained.is_empty() {
            self.observer.resume(pid, name);
            self.begin(regained);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{access, move_to, own_tid};
    use crate::{Options, Sample};

    #[test]
    fn a_cpu_that_comes_back_is_sampled_again_and_the_gap_is_a_loss() {
        hiprofiler_skip::require_root!();
        let options = Options { events: vec!["syscalls:sys_enter_getppid".into()], ..Options::default() };
        let mut sampler =
            Sampler::open_with(&access(), options, Vec::new(), hiprofiler_stacks::Placement::Thread).unwrap();
        let samples_of = |sampler: &mut Sampler, calls: usize| {
            let worker = std::thread::spawn(move || {
                move_to(0);
                (0..calls).for_each(|_| _ = rustix::process::getppid());
                own_tid()
            });
            let (tid, mut count) = (worker.join().unwrap(), 0);
            sampler.flush();
            loop {
                let is_own = |it: &&crate::Entry| (it.tid, it.cpu) == (tid, 0);
                let is_sample = |it: &&crate::Entry| matches!(it.what, Happening::Sampled(Sample { period: 1, .. }));
                count += sampler.read().unwrap().iter().filter(is_own).filter(is_sample).count();
                if sampler.pending.front().is_none_or(|record| record.time_ns > sampler.flushed_ns) {
                    return count;
                }
            }
        };
        let arrivals =
            |sampler: &mut Sampler| sampler.take_losses().iter().filter(|it| it.cause.contains("CPU")).count();
        assert_eq!(samples_of(&mut sampler, 300), 300);
        assert_eq!(arrivals(&mut sampler), 0);

        sampler.attachments.set_enabled(false, |_| true);
        assert_eq!(samples_of(&mut sampler, 300), 0);
        sampler.hotplug.as_mut().unwrap().pretend_absence(0);
        sampler.follow_cpus().unwrap();
        assert_eq!(samples_of(&mut sampler, 300), 300);
        assert_eq!(arrivals(&mut sampler), 1);

        sampler.hotplug.as_mut().unwrap().pretend_absence(0);
        sampler.stop();
        assert_eq!(arrivals(&mut sampler), 1);
    }
}
