//! The `perf_event_attr` that describes a file's samples. Offsets and bits are those of <linux/perf_event.h>.

use crate::Put;

/// `PERF_ATTR_SIZE_VER6`, as in hiperf's files.
pub(crate) const ATTRIBUTES_SIZE: usize = 120;

/// IP, TID, TIME, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID and IDENTIFIER.
const SAMPLE_TYPE: u64 = 0x1_03e7;
const SAMPLE_RAW: u64 = 1 << 10;
const CLOCK_ID_AT: usize = 92;

/// How often an event is sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    /// About this many times a second.
    Frequency(u64),
    /// Once in this many events.
    Period(u64),
}

/// An event whose samples are written as [`Record`](crate::Record) writes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventAttributes {
    /// The kernel's `type`.
    pub kind: u32,
    /// The kernel's `config`.
    pub config: u64,
    /// How often it is sampled.
    pub rate: Rate,
    /// Whether it counts in user space.
    pub user: bool,
    /// Whether it counts in the kernel.
    pub kernel: bool,
    /// Whether its samples have a payload.
    pub raw: bool,
    /// Whether the file has switch records.
    pub switches: bool,
    /// Linux's number for the clock of the file's times.
    pub clock_id: u32,
}

impl EventAttributes {
    /// As it stands in a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (rate, is_frequency) = match self.rate {
            Rate::Frequency(hertz) => (hertz, true),
            Rate::Period(events) => (events, false),
        };
        let (mmap, comm, task, sample_id_all, mmap2, comm_exec, use_clockid) = (8, 9, 13, 18, 23, 24, 25);
        let always = [mmap, comm, task, sample_id_all, mmap2, comm_exec, use_clockid].map(|bit| (bit, true));
        let (exclude_user, exclude_kernel, freq, context_switch) = (4, 5, 10, 26);
        let chosen = [
            (exclude_user, !self.user),
            (exclude_kernel, !self.kernel),
            (freq, is_frequency),
            (context_switch, self.switches),
        ];
        let mut bytes = Vec::new();
        bytes.put_u32(self.kind);
        bytes.put_u32(ATTRIBUTES_SIZE as u32);
        bytes.put_u64(self.config);
        bytes.put_u64(rate);
        bytes.put_u64(SAMPLE_TYPE | if self.raw { SAMPLE_RAW } else { 0 });
        bytes.put_u64(0);
        bytes.put_u64(always.into_iter().chain(chosen).map(|(bit, is_set)| u64::from(is_set) << bit).sum());
        bytes.resize(CLOCK_ID_AT, 0);
        bytes.put_u32(self.clock_id);
        bytes.resize(ATTRIBUTES_SIZE, 0);
        bytes
    }
}
