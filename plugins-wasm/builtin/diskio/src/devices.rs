//! /proc/diskstats, and what iostat derives from it. The columns are in Documentation/admin-guide/iostats.rst.

use hiprofiler_proc::{percent, text};

use crate::messages::{IoStatData, IoStatExData};

/// Where the four columns of each kind of request begin: completed, merged, sectors, milliseconds.
const READS: usize = 0;
const WRITES: usize = 4;
const DISCARDS: usize = 11;
const BUSY_MS: usize = 9;
const QUEUED_MS: usize = 10;
const FLUSHES: usize = 15;
const FLUSH_MS: usize = 16;
const COLUMNS: usize = 17;
/// The kernel prints the columns of milliseconds as 32 bits, so they wrap.
const MILLISECONDS: [usize; 6] = [READS + 3, WRITES + 3, DISCARDS + 3, BUSY_MS, QUEUED_MS, FLUSH_MS];
/// These sectors are 512 bytes on every device.
const SECTORS_PER_KB: u64 = 2;

/// One line of the file.
pub struct Device {
    pub name: String,
    totals: [u64; COLUMNS],
}

pub fn parse(diskstats: &[u8]) -> Vec<Device> {
    let device = |line| {
        let mut words = text::words(line).skip(2);
        let name = text::lossy(words.next()?);
        Some(Device { name, totals: std::array::from_fn(|_| words.next().and_then(text::number).unwrap_or(0)) })
    };
    text::lines(diskstats).filter_map(device).collect()
}

impl Device {
    pub fn since(&self, earlier: Option<&Device>, seconds: f64) -> Interval<'_> {
        // Fewer requests than before mean a new device with an old name.
        let is_same = |earlier: &&Device| [READS, WRITES].iter().all(|&at| earlier.totals[at] <= self.totals[at]);
        let earlier = earlier.filter(is_same).map_or([0; COLUMNS], |earlier| earlier.totals);
        let growth = std::array::from_fn(|at| match MILLISECONDS.contains(&at) {
            true => (self.totals[at] as u32).wrapping_sub(earlier[at] as u32).into(),
            false => self.totals[at].saturating_sub(earlier[at]),
        });
        Interval { device: self, growth, seconds }
    }
}

/// What a device did between two samples.
pub struct Interval<'a> {
    device: &'a Device,
    growth: [u64; COLUMNS],
    seconds: f64,
}

impl Interval<'_> {
    /// The kB read and written.
    pub fn kb(&self) -> [f64; 2] {
        [READS, WRITES].map(|kind| self.growth[kind + 2] as f64 / SECTORS_PER_KB as f64)
    }

    pub fn basic(&self) -> IoStatData {
        let kinds = [READS, WRITES, DISCARDS];
        let [rd_kb, wr_kb, dc_kb] = kinds.map(|kind| self.device.totals[kind + 2] / SECTORS_PER_KB);
        let [rd_per_sec, wr_per_sec, dc_per_sec] = kinds.map(|kind| self.rate(kind + 2) / SECTORS_PER_KB as f64);
        let ios_per_sec = kinds.into_iter().map(|kind| self.rate(kind)).sum();
        IoStatData {
            name: self.device.name.clone(),
            ios_per_sec,
            rd_per_sec,
            wr_per_sec,
            dc_per_sec,
            rd_kb,
            wr_kb,
            dc_kb,
        }
    }

    /// The columns of `iostat -x`. The schema's fields are integers, so each is rounded.
    pub fn extended(&self) -> IoStatExData {
        let [io_rd, io_rsectors, io_rrqm, io_rrqm_pc, io_r_await, io_rarqsz] = self.requests(READS);
        let [io_wr, io_wsectors, io_wrqm, io_wrqm_pc, io_w_await, io_warqsz] = self.requests(WRITES);
        let [io_dc, io_dsectors, io_drqm, io_drqm_pc, io_d_await, io_darqsz] = self.requests(DISCARDS);
        IoStatExData {
            name: self.device.name.clone(),
            io_rd,
            io_rsectors,
            io_rrqm,
            io_rrqm_pc,
            io_r_await,
            io_rarqsz,
            io_wr,
            io_wsectors,
            io_wrqm,
            io_wrqm_pc,
            io_w_await,
            io_warqsz,
            io_dc,
            io_dsectors,
            io_drqm,
            io_drqm_pc,
            io_d_await,
            io_darqsz,
            io_fd: rounded(self.rate(FLUSHES)),
            io_f_await: rounded(self.for_each(FLUSHES, FLUSH_MS)),
            io_farqsz: rounded(self.rate(QUEUED_MS) / 1000.0),
            disk_util: rounded(self.rate(BUSY_MS) / 10.0).min(100),
        }
    }

    /// Requests, sectors and merges a second; the percentage merged; milliseconds and kB a request.
    fn requests(&self, kind: usize) -> [u64; 6] {
        let (merged, sectors, milliseconds) = (kind + 1, kind + 2, kind + 3);
        [
            self.rate(kind),
            self.rate(sectors),
            self.rate(merged),
            percent(self.growth[merged], self.growth[merged] + self.growth[kind]),
            self.for_each(kind, milliseconds),
            self.for_each(kind, sectors) / SECTORS_PER_KB as f64,
        ]
        .map(rounded)
    }

    fn rate(&self, column: usize) -> f64 {
        if self.seconds > 0.0 { self.growth[column] as f64 / self.seconds } else { 0.0 }
    }

    fn for_each(&self, requests: usize, column: usize) -> f64 {
        self.growth[column] as f64 / self.growth[requests].max(1) as f64
    }
}

fn rounded(value: f64) -> u64 {
    value.round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(columns: &str) -> Device {
        parse(format!(" 254  0 vda {columns}\n").as_bytes()).remove(0)
    }

    #[test]
    fn rates_are_those_of_the_interval_even_when_milliseconds_wrap() {
        let before = device("100 0 1000 4294967290 50 0 400 0 0 100 0 0 0 0 0 0 0");
        let after = device("120 60 1640 94 54 0 480 8 3 1100 6000 2 0 16 0 4 12");
        let interval = after.since(Some(&before), 2.0);
        let IoStatData { ios_per_sec, rd_per_sec, wr_per_sec, rd_kb, dc_kb, .. } = interval.basic();
        assert_eq!((ios_per_sec, rd_per_sec, wr_per_sec, rd_kb, dc_kb), (13.0, 160.0, 20.0, 820, 8));
        let IoStatExData { io_rd, io_rrqm_pc, io_r_await, io_rarqsz, io_f_await, io_farqsz, disk_util, .. } =
            interval.extended();
        assert_eq!(
            [io_rd, io_rrqm_pc, io_r_await, io_rarqsz, io_f_await, io_farqsz, disk_util],
            [10, 75, 5, 16, 3, 3, 50]
        );
    }

    #[test]
    fn a_device_that_was_replaced_starts_again() {
        let before = device("100 0 1000 50 0 0 0 0 0 0 0");
        assert_eq!(device("4 0 8 8 0 0 0 0 0 0 0").since(Some(&before), 1.0).extended().io_r_await, 2);
    }
}
