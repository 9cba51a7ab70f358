//! `hiprofiler report`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use hiprofiler_analysis::heap::{self, Heap};
use hiprofiler_analysis::reports::{Chosen, frames, latency, overview, sched};
use hiprofiler_analysis::summary::Summary;
use hiprofiler_analysis::{Filter, Measure, Stacks, Weight, profile};
use hiprofiler_import::{TimeRange, Trace, parse_duration, tables};
use hiprofiler_text::for_terminal;

use crate::{html_report, profiles};
use hiprofiler_client::{messages, traces};

#[derive(clap::Args)]
pub struct Options {
    /// The trace, or a folder with the parts of a split capture
    #[arg(default_value = super::DEFAULT_TRACE)]
    file: PathBuf,
    /// CPU time by process and thread, time runnable and blocked, and the worst wake-up delays
    #[arg(long)]
    sched: bool,
    /// Frame times, and why each late frame was late
    #[arg(long)]
    frames: bool,
    /// How long probes, system calls, disks, slices and waits for a CPU took, and why the slowest did
    #[arg(long)]
    latency: bool,
    /// Leaks, the peak, all and short-lived allocations, and the stacks that keep growing
    #[arg(long)]
    heap: bool,
    /// A frame is a slice whose name begins with this [default: the vsync and composition slices]. Implies --frames
    #[arg(long, value_name = "NAME")]
    frame_slice: Option<String>,
    /// A longer frame is late [default: the display's period, from the frames' cadence]. Implies --frames
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, "ms"))]
    budget: Option<i64>,
    /// How many rows each table has, and how many late frames are explained [default: 20, 10 in the overview,
    /// or 100 for call stacks]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    range: traces::Range,
    /// Copy the sampled binaries and their debug files into a folder, for --symfs on another machine
    #[arg(long, value_name = "DIR")]
    gather_binaries: Option<PathBuf>,
    #[command(flatten)]
    table: profiles::Table,
    #[command(flatten)]
    stacks: profiles::Choice,
    #[command(flatten)]
    page: html_report::Options,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let upstreams = options.file.with_extension("htrace");
    let (asked, found) = (options.file.display(), upstreams.display());
    ensure!(options.file.exists() || !upstreams.exists(), "there is no {asked}, but there is {found}: name that file");
    let trace = options.stacks.open(&options.file, &options.range)?;
    if let Some(folder) = &options.gather_binaries {
        gather(&trace, &options.stacks.symfs, folder)?;
    }
    let range = options.range.of(&trace)?;
    if let Some(to) = &options.page.html {
        let Options { file, stacks, heap, .. } = options;
        let subject = html_report::Subject { file, trace: &trace, range, stacks, is_heap_only: *heap };
        return html_report::write(to, &subject, &options.page).map(|()| ExitCode::SUCCESS);
    }
    let wants_frames = options.frames || options.frame_slice.is_some() || options.budget.is_some();
    let (filter, is_by_thread) = (options.stacks.filter(&trace)?, wants_frames || options.sched || options.latency);
    ensure!(
        !is_by_thread || [&filter.libraries, &filter.symbols, &filter.under].iter().all(|list| list.is_empty()),
        "--dsos, --symbols and --under choose call stacks, and --sched, --frames and --latency choose threads: run them apart"
    );
    let (has_section, timers) = (is_by_thread || options.heap, latency::Report::timing_plugins(&trace));
    let has_stacks = Heap::is_in(&trace) || Measure::all(&trace).iter().any(|it| !timers.contains(&it.plugin));
    // A choice of threads asks for their call stacks alone, unless there are none.
    let is_narrowed = if has_stacks { options.stacks.is_narrowed() } else { options.stacks.goes_beyond_threads() };
    let is_default = !has_section && options.table == profiles::Table::default() && !is_narrowed;
    let wants_overview = is_default && (!has_stacks || trace.rows::<tables::SourceTable>() > 0);
    let top = options.top.unwrap_or(if wants_overview { 10 } else { 20 }) as usize;
    let rule = frames::Rule { slice: options.frame_slice.clone(), budget_ns: options.budget };
    let chosen = (is_by_thread || wants_overview).then(|| Chosen::new(&trace, &filter));
    let chosen = chosen.transpose()?.unwrap_or_default();

    let overview = wants_overview.then(|| overview::Report::new(&trace, range, &chosen, top));
    let sched = options.sched.then(|| sched::Report::new(&trace, range, &chosen, top)).transpose()?;
    let frames = wants_frames.then(|| frames::Report::new(&trace, range, &chosen, &rule, top)).transpose()?;
    let all = Stacks::of(&trace);
    let latency = match options.latency {
        true => Some(latency::Report::new(&all, range, &chosen)?),
        false => (is_default && !timers.is_empty()).then(|| latency::Report::new(&all, range, &chosen).ok()).flatten(),
    };
    let StackReports { stacks, heap, heap_stacks } = StackReports::new(&all, range, options, has_section, is_default)?;

    let out = &mut BufWriter::new(io::stdout().lock());
    if options.json {
        let report = serde_json::json!({
            "losses": trace.losses(),
            "from_ts": range.from,
            "to_ts": range.to,
            "overview": overview,
            "sched": sched,
            "frames": frames,
            "latency": latency,
            "heap": heap,
            "heap_stacks": heap_stacks,
            "samples": stacks,
        });
        hiprofiler_reader::json::write(&report, out)?;
        writeln!(out)?;
    } else {
        overview::write_heading(&trace, range, out)?;
        latency.map_or(Ok(()), |report| report.write(top, out))?;
        stacks.map_or(Ok(()), |report| report.write(out))?;
        heap.map_or(Ok(()), |report| report.write(out))?;
        heap_stacks.map_or(Ok(()), |report| report.write(out))?;
        overview.map_or(Ok(()), |report| report.write(top, out))?;
        sched.map_or(Ok(()), |report| report.write(top, out))?;
        frames.map_or(Ok(()), |report| report.write(top, out))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Default)]
struct StackReports<'a> {
    stacks: Option<Summary<'a>>,
    heap: Option<heap::Report>,
    heap_stacks: Option<profile::report::Report<'a>>,
}

impl<'a> StackReports<'a> {
    fn new(
        all: &'a Stacks<'a>,
        range: TimeRange,
        options: &Options,
        has_section: bool,
        is_default: bool,
    ) -> Result<Self> {
        let choice = &options.stacks;
        let wants_heap = options.heap || (is_default && Heap::is_in(all.trace));
        let wants_table = !has_section || options.table != profiles::Table::default() || choice.names_weight();
        let weights = match wants_table {
            false => Vec::new(),
            true if options.heap && !choice.names_weight() => vec![Weight::Leaked],
            true if choice.names_weight() || (!is_default && all.measures.is_empty()) => choice.weights(all)?,
            true => {
                let timers = if is_default { latency::Report::timing_plugins(all.trace) } else { Vec::new() };
                (0..all.measures.len())
                    .filter(|&at| !timers.contains(&all.measures[at].plugin))
                    .map(Weight::Of)
                    .collect()
            }
        };
        if weights.is_empty() && !wants_heap {
            return Ok(Self::default());
        }
        let mut selection = choice.select(all, range, &[all])?;
        let Filter { libraries, symbols, .. } = &selection.filter;
        selection.shows_waits = options.table.is_flat() && libraries.is_empty() && symbols.is_empty();
        let heap = wants_heap.then(|| Heap::new(&selection)).transpose()?;
        let heap = heap.map(|heap| heap::Report::new(&heap, options.top.unwrap_or(10) as usize));
        let (mut profiles, table) =
            (selection.profiles(&weights)?, options.table.options(options.top.unwrap_or(100) as usize));
        selection.check_matched()?;
        profiles.iter_mut().filter(|_| options.table.merges_programs()).for_each(profile::Profile::merge_programs);
        let (stacks, heap_stacks) = match profiles.first() {
            Some(of_heap) if of_heap.event.is_none() => (None, Some(profile::report::Report::new(of_heap, &table))),
            first => (first.map(|_| Summary::new(&selection, &weights, &profiles, &table)).transpose()?, None),
        };
        Ok(Self { stacks, heap, heap_stacks })
    }
}

fn gather(trace: &Trace, symfs: &[PathBuf], folder: &Path) -> Result<()> {
    let stacks = Stacks::of(trace);
    stacks.weight(None, None)?;
    let gathered = hiprofiler_analysis::gather(&stacks, symfs, folder)?;
    for path in gathered.missing {
        messages::warning(&format!("{} was not gathered: no file here has its build id", for_terminal(path)));
    }
    eprintln!("{} binaries are in {}", gathered.copied.len(), folder.display());
    Ok(())
}
