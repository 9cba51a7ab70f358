//! What the analyzer's benchmarks share.

pub mod generate;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

/// Of this process so far, the kernel's included.
pub fn cpu_seconds() -> f64 {
    let now = clock_gettime(ClockId::ProcessCPUTime);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// Prints and returns the seconds of CPU time, the kernel's included, and of wall time.
pub fn timed<T>(label: &str, work: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 2])> {
    let (cpu_before, began) = (cpu_seconds(), Instant::now());
    let outcome = work()?;
    let times = [cpu_seconds() - cpu_before, began.elapsed().as_secs_f64()];
    println!("{label:18} {:7.3} s of CPU time, {:7.3} s of wall time", times[0], times[1]);
    Ok((outcome, times))
}

/// The most that this process has held.
pub fn peak_memory_mb() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(peak.context("/proc/self/status has no VmHWM")?.parse::<f64>()? * 1024.0 / 1e6)
}
