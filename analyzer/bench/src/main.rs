//! Measures the import of a generated trace, and a few questions about it. Run it with `cargo xtask bench-import`.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hiprofiler_analysis::reports::sched;
use hiprofiler_import::{Options, Trace, tables};
use hiprofiler_import_bench::generate::{self, Mix, Size};
use hiprofiler_import_bench::{peak_memory_mb, timed};
use hiprofiler_sql::Database;

const LEAST_EVENTS_A_SECOND: f64 = 8e6;
const MOST_MEMORY_MB: f64 = 100.0;

fn main() -> Result<()> {
    let megabytes: u64 = std::env::args().nth(1).context("give the trace's size in megabytes")?.parse()?;
    let folder = tempfile::tempdir()?;
    let [upstreams, path, cache] =
        ["generated.htrace", "generated.hiprof", "cache"].map(|name| folder.path().join(name));
    let written = generate::trace(&File::create(&upstreams)?, Size::Bytes(megabytes * 1_000_000), Mix::Scheduling)?;
    println!("{} scheduler events in {} MB", written.events, written.bytes / 1_000_000);
    let (_, [cpu_s, _]) = timed("import .htrace", || Trace::open(&upstreams, Options::default()))?;
    println!("  {:.2} million events a second of CPU time", written.events as f64 / cpu_s / 1e6);
    let mut export = Command::new(std::env::current_exe()?.with_file_name("hiprofiler"));
    ensure!(
        export.arg("export").arg(&upstreams).args(["--format", "hiprof", "-o"]).arg(&path).status()?.success(),
        "cannot convert it"
    );

    let open = || Trace::open(&path, Options { cache: Some(&cache), ..Options::default() });
    let (_, [cpu_s, wall_s]) = timed("import .hiprof", open)?;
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
    timed("report --sched", || sched::Report::new(&trace, trace.span(), &Default::default(), 20))?;

    ensure!(trace.rows::<tables::KernelEvent>() as u64 == written.events, "the import lost events");
    ensure!(ended + count("SELECT count(DISTINCT cpu) FROM sched_slice")? == written.switches, "slices are broken");
    ensure!(by_cpu >= LEAST_EVENTS_A_SECOND, "the import is too slow");
    ensure!(memory_mb < MOST_MEMORY_MB, "the import takes too much memory");
    Ok(())
}
