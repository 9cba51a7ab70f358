//! The feature sections that follow the data.

use crate::{PerfFeature, Put};

/// Linux's list of build ids.
pub const BUILD_IDS: u32 = 2;
/// A string.
pub const HOSTNAME: u32 = 3;
/// A string.
pub const OS_RELEASE: u32 = 4;
/// A string.
pub const ARCHITECTURE: u32 = 6;
/// Two 32-bit numbers: the CPUs that there are, and those that are online.
pub const CPU_COUNT: u32 = 7;
/// A string.
pub const CPU_DESCRIPTION: u32 = 8;
/// A 64-bit number of KiB.
pub const TOTAL_MEMORY: u32 = 10;
/// One string, where Linux's dialect has a list.
pub const COMMAND_LINE: u32 = 11;
/// The names of the events.
pub const EVENT_DESCRIPTIONS: u32 = 12;
/// hiperf's symbol tables.
pub const SYMBOLS: u32 = 192;
/// A string: the launched program.
pub const WORKLOAD: u32 = 193;
/// A 64-bit 1, when the samples of `sched:sched_switch` stand for time off the CPU.
pub const OFF_CPU: u32 = 195;
/// An encoded [`PerfSources`](crate::PerfSources).
pub const SOURCES: u32 = 240;
/// A 64-bit time, on the file's clock, up to which the file has every switch. An open wait lasted until then.
pub const SAMPLED_UNTIL: u32 = 241;
/// A 64-bit 1, in a section whose trace has its samples as records too, with all that perf.data has no place for.
pub const KEPT_AS_RECORDS: u32 = 242;

/// A feature that holds one string.
pub fn text(number: u32, text: &str) -> PerfFeature {
    let mut content = Vec::new();
    content.put_text(text);
    PerfFeature { number, content }
}

/// A feature that holds one 64-bit number.
pub fn number(number: u32, value: u64) -> PerfFeature {
    PerfFeature { number, content: value.to_le_bytes().into() }
}
