//! `hiprofiler report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_model::parse_duration;
use hiprofiler_reports::{frames, overview, sched};

use crate::analysis;

#[derive(clap::Args)]
pub struct Options {
    /// The trace, or a folder with the parts of a split capture
    file: PathBuf,
    /// CPU time by process and thread, time runnable and blocked, and the worst wake-up delays
    #[arg(long)]
    sched: bool,
    /// Frame times, and why each late frame was late
    #[arg(long)]
    frames: bool,
    /// A frame is a slice whose name begins with this [default: the vsync and composition slices]. Implies --frames
    #[arg(long, value_name = "NAME")]
    frame_slice: Option<String>,
    /// A longer frame is late [default: 16.6]. Implies --frames
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_duration(text, "ms"))]
    budget: Option<i64>,
    /// How many rows each table has, and how many late frames are explained [default: 20, or 10 in the overview]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    range: analysis::Range,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let trace = analysis::open(&options.file)?;
    let range = options.range.of(&trace)?;
    let wants_frames = options.frames || options.frame_slice.is_some() || options.budget.is_some();
    let wants_overview = !wants_frames && !options.sched;
    let top = options.top.unwrap_or(if wants_overview { 10 } else { 20 }) as usize;
    let budget_ns = options.budget.unwrap_or(frames::DEFAULT_BUDGET_NS);
    let frame_options = frames::Options { slice: options.frame_slice.as_deref(), budget_ns, top };

    let overview = wants_overview.then(|| overview::Report::new(&trace, range, top));
    let sched = options.sched.then(|| sched::Report::new(&trace, range, top)).transpose()?;
    let frames = wants_frames.then(|| frames::Report::new(&trace, range, frame_options)).transpose()?;

    let out = &mut BufWriter::new(io::stdout().lock());
    if options.json {
        let report = serde_json::json!({
            "losses": trace.losses(),
            "from_ts": range.from,
            "to_ts": range.to,
            "overview": overview,
            "sched": sched,
            "frames": frames,
        });
        hiprofiler_records::json::write(&report, out)?;
        writeln!(out)?;
    } else {
        overview::write_heading(&trace, range, out)?;
        overview.map_or(Ok(()), |report| report.write(top, out))?;
        sched.map_or(Ok(()), |report| report.write(top, out))?;
        frames.map_or(Ok(()), |report| report.write(top, out))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
