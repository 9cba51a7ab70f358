//! A `perf_event_attr`. Offsets and bits are those of <linux/perf_event.h>.

use crate::bytes::Fields;

/// The bits of `sample_type`.
pub mod has {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;

#[derive(Debug, Clone, Default)]
pub struct Attributes {
    pub kind: u32,
    pub config: u64,
    /// A period, or a frequency.
    pub rate: u64,
    pub is_frequency: bool,
    pub sample_type: u64,
    pub read_format: u64,
    /// Whether records other than samples end in their time and ids.
    pub has_trailers: bool,
    pub has_branch_index: bool,
    pub register_mask: u64,
    pub clock_id: Option<u32>,
}

impl Attributes {
    /// Fields that an older, shorter form lacks are zero.
    pub fn parse(bytes: &[u8]) -> Self {
        let at = |offset: usize| Fields(bytes.get(offset..).unwrap_or_default());
        let word = |offset| at(offset).u64().unwrap_or(0);
        let flag = |bit: u32| word(40) >> bit & 1 == 1;
        Self {
            kind: word(0) as u32,
            config: word(8),
            rate: word(16),
            is_frequency: flag(10),
            sample_type: word(24),
            read_format: word(32),
            has_trailers: flag(18),
            has_branch_index: word(72) >> 17 & 1 == 1,
            register_mask: word(80),
            clock_id: at(92).u32().filter(|_| flag(25)),
        }
    }

    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// The bytes that these fields take, of those that are present.
    pub fn size_of(&self, fields: u64) -> usize {
        8 * (self.sample_type & fields).count_ones() as usize
    }

    /// The CPU time that a sample stands for. Only clocks and cycles follow time.
    pub fn duration_ns(&self, period: u64) -> Option<u64> {
        match (self.kind, self.config) {
            (SOFTWARE, 0 | 1) => Some(period),
            // The high half names one kind of core, on a machine with two.
            (HARDWARE, config) if config as u32 == 0 && self.is_frequency => 1_000_000_000_u64.checked_div(self.rate),
            _ => None,
        }
    }

    /// For a file that does not name its events.
    pub fn usual_name(&self) -> String {
        let names: &[&str] = match self.kind {
            HARDWARE => &["cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"],
            SOFTWARE => &["cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations"],
            _ => &[],
        };
        names.get(self.config as usize).map_or_else(|| format!("{}:{:#x}", self.kind, self.config), |&name| name.into())
    }
}
