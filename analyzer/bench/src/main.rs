//! Measures the import of a generated trace, and a few questions about it. Run it with `cargo xtask bench-import`.

mod generate;

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hiprofiler_model::{Options, Trace};
use hiprofiler_reports::sched;
use hiprofiler_sql::Database;
use rustix::time::{ClockId, clock_gettime};

const LEAST_EVENTS_A_SECOND: f64 = 2e6;
const MOST_MEMORY_MB: f64 = 500.0;

fn main() -> Result<()> {
    let megabytes: u64 = std::env::args().nth(1).context("give the trace's size in megabytes")?.parse()?;
    let folder = tempfile::tempdir()?;
    let (path, cache) = (folder.path().join("generated.htrace"), folder.path().join("cache"));
    let written = generate::trace(&File::create(&path)?, megabytes * 1_000_000)?;
    println!("{} scheduler events in {} MB", written.events, written.bytes / 1_000_000);

    let open = || Trace::open(&path, Options { cache: Some(&cache), ..Options::default() });
    let (_, [cpu_s, wall_s]) = timed("import", open)?;
    let (memory_mb, [by_cpu, by_wall]) = (peak_memory_mb()?, [cpu_s, wall_s].map(|time| written.events as f64 / time));
    let tables: u64 = fs::read_dir(&cache)?.flatten().flat_map(|entry| entry.metadata()).map(|file| file.len()).sum();
    println!("  {:.2} million events a second of CPU time, {:.2} of wall time", by_cpu / 1e6, by_wall / 1e6);
    println!("  {memory_mb:.0} MB of memory at the peak, {} MB of tables on disk", tables / 1_000_000);

    let (database, _) = timed("open again", || Database::new(&open()?))?;
    let count = |sql: &str| Ok(database.connection().query_row(sql, [], |row| row.get::<_, u64>(0))?);
    let (ended, _) =
        timed("scan sched_slice", || count("SELECT count(*) FROM sched_slice WHERE end_state IN ('S', 'D')"))?;
    timed("read 10 ms of it", || {
        count("SELECT sum(dur) FROM running WHERE ts > (SELECT end_ts - 1e7 FROM trace_range)")
    })?;
    let trace = open()?;
    timed("report --sched", || sched::Report::new(&trace, trace.span(), 20))?;

    ensure!(trace.table("kernel_event").rows() as u64 == written.events, "the import lost events");
    ensure!(ended + count("SELECT count(DISTINCT cpu) FROM sched_slice")? == written.switches, "slices are broken");
    ensure!(by_cpu >= LEAST_EVENTS_A_SECOND, "the import is too slow");
    ensure!(memory_mb < MOST_MEMORY_MB, "the import takes too much memory");
    Ok(())
}

/// Prints and returns the seconds of CPU time, the kernel's included, and of wall time.
fn timed<T>(label: &str, work: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 2])> {
    let cpu_s = || {
        let now = clock_gettime(ClockId::ProcessCPUTime);
        now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
    };
    let (cpu_before, began) = (cpu_s(), Instant::now());
    let outcome = work()?;
    let times = [cpu_s() - cpu_before, began.elapsed().as_secs_f64()];
    println!("{label:18} {:7.3} s of CPU time, {:7.3} s of wall time", times[0], times[1]);
    Ok((outcome, times))
}

fn peak_memory_mb() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    Ok(peak.context("/proc/self/status has no VmHWM")?.parse::<f64>()? * 1024.0 / 1e6)
}
