//! What is new in the text of one CPU's buffer.
//!
//! Each reading starts at the oldest event, and tells the new ones by their time. The file cannot be kept open
//! instead: read on after its end, it gives the rest of that page times that are too early.

use std::io::{BufRead, BufReader};

use hiprofiler_access::ProbeError;
use hiprofiler_ftrace_format::tables::CpuStatistics;
use hiprofiler_ftrace_probe::Folder;
use rustix::fs::OFlags;

use super::Written;
use super::text::Line;
use crate::clock::boot_time_ns;

/// Where the default clock is unstable, a CPU's may be ahead of ours.
const AHEAD_NS: u64 = 1_000_000_000;
const ATTEMPTS: u32 = 8;

#[derive(Default)]
pub struct CpuText {
    cpu: u32,
    /// How many events had been written at the last reading.
    written: u64,
    /// How many were taken, or counted as lost.
    settled: u64,
    /// The time of the last one taken, on the buffer's clock, and how many were taken with that time.
    taken: (u64, u64),
    /// On the boot clock.
    last_marker_ns: u64,
}

impl CpuText {
    pub fn open(buffer: &Folder, cpu: u32) -> Result<Self, ProbeError> {
        let written = written(&statistics(buffer, cpu)?);
        Ok(Self { cpu, written, settled: written, ..Self::default() })
    }

    /// The time is on the buffer's clock.
    pub fn skip_until(&mut self, time_ns: u64) {
        self.taken = (time_ns, 0);
    }

    pub fn unread(&self, buffer: &Folder) -> u64 {
        statistics(buffer, self.cpu).map_or(0, |now| written(&now).saturating_sub(self.settled))
    }

    /// Whether a quarter of what the buffer holds is unread.
    pub fn is_filling(&self, buffer: &Folder) -> bool {
        statistics(buffer, self.cpu).is_ok_and(|now| written(&now).saturating_sub(self.settled) > now.entries / 4)
    }

    /// Returns how many events were lost.
    pub fn read(
        &mut self,
        buffer: &Folder,
        is_last: bool,
        offset_ns: i64,
        into: &mut Vec<Written>,
    ) -> Result<u64, ProbeError> {
        let mut lost = 0;
        for attempt in 1..=ATTEMPTS {
            let now = statistics(buffer, self.cpu)?;
            // Clearing the buffer resets its statistics.
            if written(&now) < self.written {
                (self.written, self.settled) = (0, 0);
            }
            let is_quiet = written(&now) == self.written;
            if is_quiet && self.settled >= self.written {
                break;
            }
            self.written = written(&now);
            lost += self.give_up_before(self.written - now.entries);
            let is_final = is_last && attempt == ATTEMPTS;
            let has_jumped = self.take(buffer, now.now_ns, is_final, offset_ns, into)?;
            // What two readings of a buffer at rest do not show, none will.
            if is_final || (is_quiet && !has_jumped && written(&statistics(buffer, self.cpu)?) == self.written) {
                lost += self.give_up_before(self.written);
            }
            if self.settled >= self.written {
                break;
            }
        }
        Ok(lost)
    }

    fn give_up_before(&mut self, event: u64) -> u64 {
        let lost = event.saturating_sub(self.settled);
        self.settled += lost;
        lost
    }

    /// Where a writer overwrites the page that is being read, the text jumps to the newest events. Unless it
    /// `may_jump`, this then takes nothing and returns true.
    fn take(
        &mut self,
        buffer: &Folder,
        began_ns: u64,
        mut may_jump: bool,
        offset_ns: i64,
        into: &mut Vec<Written>,
    ) -> Result<bool, ProbeError> {
        let text = BufReader::new(buffer.open_file(&format!("per_cpu/cpu{}/trace", self.cpu), OFlags::RDONLY)?);
        let is_future = |time_ns: u64| time_ns.saturating_sub_signed(offset_ns) > boot_time_ns() + AHEAD_NS;
        let ((old_ns, mut old_ties), mut is_in_marker) = (self.taken, false);
        for line in text.split(b'\n') {
            let line = line.map_err(|error| ProbeError::from_io("read the top-level trace buffer", error))?;
            let (time_ns, tid, marker) = match (Line::parse(&line), into.last_mut()) {
                (Line::Event { time_ns, tid, marker }, _) => (time_ns, tid, marker),
                (Line::Other, Some(marker)) if is_in_marker => {
                    marker.text.extend(line.iter().chain(b"\n"));
                    continue;
                }
                _ => {
                    is_in_marker = false;
                    continue;
                }
            };
            is_in_marker = false;
            if time_ns == old_ns && old_ties > 0 {
                old_ties -= 1;
                continue;
            }
            // Text inside another event can look like a line. One from the far future is no event.
            if time_ns < old_ns || (time_ns > began_ns && is_future(time_ns)) {
                continue;
            }
            // A writer may be as fast as this reader.
            if time_ns > began_ns && (self.settled >= self.written || !may_jump) {
                return Ok(!may_jump);
            }
            may_jump = true;
            self.settled += 1;
            self.taken = (time_ns, if self.taken.0 == time_ns { self.taken.1 + 1 } else { 1 });
            if let Some(text) = marker {
                // The text has microseconds, and markers within one must keep their order.
                self.last_marker_ns = time_ns.saturating_sub_signed(offset_ns).max(self.last_marker_ns + 1);
                into.push(Written { time_ns: self.last_marker_ns, cpu: self.cpu, tid, text: [text, b"\n"].concat() });
                is_in_marker = true;
            }
        }
        Ok(false)
    }
}

fn statistics(buffer: &Folder, cpu: u32) -> Result<CpuStatistics, ProbeError> {
    Ok(CpuStatistics::parse(&buffer.read(&format!("per_cpu/cpu{cpu}/stats"))?))
}

fn written(statistics: &CpuStatistics) -> u64 {
    statistics.entries + statistics.read_events + statistics.lost_events()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Barrier;
    use std::time::Duration;

    use hiprofiler_ftrace_probe::{Clock, Instance, Tracefs};
    use hiprofiler_skip::require_root;
    use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

    use super::*;

    fn buffer(kib: u32) -> Instance {
        let instance = Instance::create(&Tracefs::open().unwrap(), Clock::Boot).unwrap();
        instance.write("buffer_size_kb", kib).unwrap();
        instance.set_option("overwrite", true).unwrap();
        instance.set_tracing(true).unwrap();
        instance
    }

    /// Keeps this thread on the CPU, and writes numbers there.
    fn writer(buffer: &Folder, cpu: usize) -> impl FnMut(u64) {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).unwrap();
        let mut marker = buffer.open_file("trace_marker", OFlags::WRONLY).unwrap();
        move |number| marker.write_all(number.to_string().as_bytes()).unwrap()
    }

    fn number(written: &Written) -> u64 {
        str::from_utf8(&written.text).unwrap().trim().parse().unwrap()
    }

    #[test]
    fn a_marker_has_its_own_time_however_often_the_text_is_read() {
        require_root!();
        let (buffer, cpu, mut markers) = (buffer(64), sched_getcpu(), Vec::new());
        let (mut write, mut text) = (writer(&buffer, cpu), CpuText::open(&buffer, cpu as u32).unwrap());
        for count in 1..=6 {
            write(boot_time_ns());
            assert_eq!(text.read(&buffer, false, 0, &mut markers).unwrap(), 0);
            assert_eq!(markers.len(), count);
            let marker = &markers[count - 1];
            assert!((number(marker) - 1000..boot_time_ns() + 1000).contains(&marker.time_ns), "{count}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn a_full_buffer_that_is_being_overwritten_loses_only_what_was_not_read_in_time() {
        require_root!();
        // The buffer holds some 8000.
        for (each_round, must_lose) in [(1000, false), (20_000, true)] {
            let (buffer, cpu, round) = (buffer(256), sched_getcpu(), Barrier::new(2));
            let (mut text, mut markers, mut lost) = (CpuText::open(&buffer, cpu as u32).unwrap(), Vec::new(), 0);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let mut write = writer(&buffer, cpu);
                    for number in 0..30 * each_round {
                        _ = (number % each_round == 0).then(|| round.wait());
                        write(number);
                    }
                });
                for _ in 0..30 {
                    round.wait();
                    if text.is_filling(&buffer) {
                        lost += text.read(&buffer, false, 0, &mut markers).unwrap();
                    }
                }
            });
            lost += text.read(&buffer, true, 0, &mut markers).unwrap();
            assert_eq!((markers.len() as u64 + lost, lost > 0), (30 * each_round, must_lose), "{lost} were lost");
            assert!(markers.is_sorted_by(|earlier, later| number(earlier) < number(later)));
        }
    }
}
