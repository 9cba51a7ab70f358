//! `hiprofiler diff`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_analysis::pages::Comparison;
use hiprofiler_analysis::profile::Key;
use hiprofiler_analysis::profile::diff::{Diff, Regression, Scale};
use hiprofiler_analysis::{Meaning, Stacks};
use hiprofiler_export::html::Compared;
use hiprofiler_text::for_terminal;

use crate::{html_report, profiles};
use hiprofiler_client::{output, traces};

#[derive(clap::Args)]
pub struct Options {
    /// The first trace
    before: PathBuf,
    /// The second
    after: PathBuf,
    /// What a row is, among comm, pid, tid, dso, symbol and line
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "symbol")]
    sort: Vec<Key>,
    /// Compare the weights as they are. The default does so for heaps and for launched commands, and otherwise first
    /// scales the second trace to the same amount of work
    #[arg(long)]
    absolute: bool,
    /// Compare each function's share of its own trace. When one function grows, every other's share falls
    #[arg(long, conflicts_with = "absolute")]
    shares: bool,
    /// Fail if the total or any row has grown by more than this share of the first total, and by more than chance
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_over: Option<f64>,
    /// How many changes are shown
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a differential flame graph, as one self-contained page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    range: traces::Range,
    #[command(flatten)]
    stacks: profiles::Choice,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("write a number such as 5")
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (choice, files) = (&options.stacks, [&options.before, &options.after]);
    let traces = [choice.open(files[0], &options.range)?, choice.open(files[1], &options.range)?];
    traces.iter().for_each(traces::warn_of_losses);
    let stacks = traces.each_ref().map(Stacks::with_scripts_as_binaries);
    let [before, after] = [0, 1].map(|side| {
        let read = || -> Result<_> {
            let (weight, range) = (choice.weight(&stacks[side])?, options.range.of(&traces[side])?);
            let selection = choice.select(&stacks[side], range, &stacks.each_ref())?;
            let is_whole =
                weight.measure().is_none() || (stacks[side].is_of_whole_run() && range == traces[side].span());
            let mut profile = selection.profile(weight)?;
            // What a plugin has measured is no sample, and so has no chance in it.
            let measure = weight.measure().map(|at| stacks[side].measures[at]);
            if measure.is_some_and(|it| it.perf_event.is_none() && it.meaning != Meaning::Running) {
                profile.period = 1;
            }
            Ok((profile, is_whole, selection.check_matched()))
        };
        read().with_context(|| format!("cannot compare {}", files[side].display()))
    });
    let ((before, is_whole, matched), (after, is_whole_too, matched_too)) = (before?, after?);
    matched.or(matched_too)?;
    ensure!(
        before.measure == after.measure,
        "one trace measures {} and the other {}: choose with --event or --weight",
        for_terminal(before.measure),
        for_terminal(after.measure)
    );
    let scale = match options.absolute || (is_whole && is_whole_too) {
        _ if options.shares => Scale::Normalised,
        true => Scale::Absolute,
        false => Scale::Matched,
    };
    let diff = Diff::new([&before, &after], &options.sort, scale, options.top as usize);
    if let Some(to) = &options.html {
        ensure!(to.as_os_str() != "-", "the table goes to standard output: give --html a file");
        files.iter().try_for_each(|file| output::ensure_is_not_trace(to, file))?;
        let page = Compared::new(files.map(PathBuf::as_path), &traces, Comparison::new([&before, &after], scale));
        html_report::save(to, "", |out| page.write(out))?;
    }
    let out = &mut BufWriter::new(io::stdout().lock());
    if options.json {
        hiprofiler_reader::json::write(&serde_json::to_value(&diff)?, out)?;
        writeln!(out)?;
    } else {
        diff.write(out)?;
    }
    out.flush()?;
    if let Some(limit) = options.fail_over {
        ensure!(
            diff.total_weight.iter().all(|&total| total > 0),
            "one trace has no samples there, so nothing can be judged"
        );
        if let Some(Regression { name, percent }) = diff.regression.filter(|it| it.percent > limit) {
            bail!(
                "a regression by {percent:.1}% of the first total, which is over {limit}%, most of all in {}",
                for_terminal(&name)
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}
