//! How large the kernel's buffers may be. It cannot swap them out, and it gives each CPU one.

use std::ops::RangeInclusive;

use hiprofiler_access::ProbeError;
use procfs::Current;

use crate::cpu::cpus_that_are;
use crate::{Instance, Result};

const WANTED_KIB: RangeInclusive<u32> = 256..=65536;
/// What a CPU keeps when the limits leave less.
const LEAST_KIB: u32 = 64;
/// For the buffers of all CPUs together.
const MOST_TOTAL_KIB: u64 = 1 << 20;
/// Fewer reads than with 4 KiB, and still an allocation that the kernel seldom refuses.
const PAGE_KIB: u32 = 16;

/// What the limits leave of `wanted_kib` for each CPU. Those that are offline count, since they may come online.
pub fn affordable_kib(wanted_kib: u32) -> u32 {
    let available = procfs::Meminfo::current().ok().and_then(|memory| memory.mem_available);
    let cpus = cpus_that_are("present").map(|cpus| cpus.len());
    let cpus = cpus.or_else(|| Some(std::thread::available_parallelism().ok()?.get())).unwrap_or(1);
    within_limits(wanted_kib, cpus, available.map(|bytes| bytes >> 10))
}

/// All CPUs together take at most a quarter of the memory that is available, so each further tracer gets less.
fn within_limits(wanted_kib: u32, cpus: usize, available_kib: Option<u64>) -> u32 {
    let total_kib = available_kib.map_or(MOST_TOTAL_KIB, |available| MOST_TOTAL_KIB.min(available / 4));
    let most_kib = (total_kib / cpus.max(1) as u64) as u32;
    wanted_kib.clamp(*WANTED_KIB.start(), *WANTED_KIB.end()).min(most_kib.max(LEAST_KIB))
}

/// Gives each CPU what the limits leave of `wanted_kib`.
pub fn allocate(instance: &Instance, wanted_kib: u32) -> Result<()> {
    let kib = affordable_kib(wanted_kib);
    let allocate = || instance.write("buffer_size_kb", kib);
    // Large pages need Linux 6.8, and memory that is not fragmented.
    if instance.write("buffer_subbuf_size_kb", PAGE_KIB).is_ok() {
        if allocate().is_ok() {
            return Ok(());
        }
        instance.write("buffer_subbuf_size_kb", 1)?;
    }
    allocate().map_err(|error| {
        ProbeError::new(error.kind, format!("{error}: ask for a smaller buffer than {kib} KiB for each CPU"))
    })
}

#[test]
fn buffers_shrink_with_many_cpus_or_little_memory() {
    let plenty = Some(1 << 30);
    assert_eq!(within_limits(4096, 4, plenty), 4096);
    assert_eq!(within_limits(204_800, 4, plenty), 65536);
    assert_eq!(within_limits(65536, 256, plenty), 4096);
    assert_eq!(within_limits(65536, 8192, plenty), 128);
    assert_eq!(within_limits(65536, 4, Some(160 << 10)), 10240);
    assert_eq!(within_limits(1024, 256, Some(128 << 10)), 128);
    assert_eq!(within_limits(1, 4, None), 256);
}
