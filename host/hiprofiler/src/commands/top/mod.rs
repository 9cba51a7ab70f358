//! `hiprofiler top`.

#[cfg_attr(unix, path = "modes/unix.rs")]
#[cfg_attr(windows, path = "modes/windows.rs")]
mod modes;
mod screen;
mod tally;

use std::cmp::Reverse;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use hiprofiler_analysis::profile::percent;
use hiprofiler_client::connection::Target;
use hiprofiler_client::live::Live;
use hiprofiler_client::request::aim::Aim;
use hiprofiler_client::request::presets::built_in_taking;
use hiprofiler_client::request::processes;
use hiprofiler_client::signals::{any_of, ending_signals};
use hiprofiler_htrace::Envelope;
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::Receipt;
use hiprofiler_text::for_terminal;
use prost::Message;

use self::screen::{Key, Screen};
use self::tally::{Function, Sums, Tally};
use crate::seconds::positive_milliseconds;

const PATHS_SHOWN: usize = 5;
const HEADING_LINES: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    aim: Aim,
    /// The event to sample [default: cpu-cycles]
    #[arg(short, long, value_name = "EVENT")]
    event: Option<String>,
    /// Samples a second
    #[arg(short, short_alias = 'F', long, value_name = "HZ", default_value = "499")]
    frequency: u32,
    /// The time that each table is of
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = positive_milliseconds)]
    period: u64,
    /// How long to run [default: until q or Ctrl-C, or until the processes have exited]
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    duration: Option<u64>,
    /// Show callers from the start: of the chosen row on a terminal, and otherwise of every row
    #[arg(short = 'g')]
    callers: bool,
    /// How many rows a table has when the output is no terminal
    #[arg(long, value_name = "N", default_value = "20")]
    top: usize,
    #[command(flatten)]
    target: Target,
}

#[derive(Default)]
struct View {
    sums: Sums,
    /// Heaviest first.
    rows: Vec<(u64, Function)>,
    /// It stays chosen when its rank changes.
    chosen: Option<Function>,
    shows_callers: bool,
    losses: String,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (plugin, is_local) = (built_in_taking("HiperfPluginConfig"), options.target.is_local("top")?);
    let (subject, frequency) = (options.aim.subject(is_local, None)?, options.frequency.to_string());
    let flags = ["-g", "--exclude-perf", "-f", &frequency, "-e", options.event.as_deref().unwrap_or_default()];
    hiprofiler_client::block_on(async {
        let mut exited = Box::pin(processes::all_exited(if is_local { &options.aim.pid } else { &[] })?);
        let (_client, mut live) = Live::start(&options.target, &flags, &subject, "top").await?;
        live.next(|_| Ok(())).await?;
        if is_local {
            options.aim.mention_children(&subject);
        }
        let (mut signals, (pressed, mut keys)) = (ending_signals()?, tokio::sync::mpsc::unbounded_channel());
        let (screen, period) = (Screen::open(pressed)?, Duration::from_millis(options.period));
        let (mut tally, mut view) = (Tally::default(), View { shows_callers: options.callers, ..View::default() });
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
        let mut over = Box::pin(tokio::time::sleep(options.duration.map_or(Duration::MAX, Duration::from_millis)));
        screen.iter().try_for_each(|screen| screen.draw(&["Sampling".into()]))?;
        loop {
            let take = |record: Envelope<'_>| {
                if record.name == plugin {
                    tally.add(Message::decode(record.data)?);
                } else if record.name == record_name::RECEIPT {
                    view.note_losses(&Receipt::decode(record.data)?);
                }
                Ok(())
            };
            // `None` for the end.
            let key = tokio::select! {
                biased;
                _ = ticks.tick() => Some(None),
                () = any_of(&mut signals) => None,
                () = &mut over => None,
                () = &mut exited => None,
                Some(key) = keys.recv() => Some(Some(key)),
                taken = live.next(take) => {
                    taken?;
                    continue;
                }
            };
            match key {
                None if screen.is_some() || !view.rows.is_empty() => return Ok(ExitCode::SUCCESS),
                None | Some(None) => view.show(std::mem::take(&mut tally.sums)),
                Some(Some(Key::Quit)) => return Ok(ExitCode::SUCCESS),
                Some(Some(Key::Callers)) => view.shows_callers ^= true,
                Some(Some(Key::Up)) => view.choose(view.rank().saturating_sub(1)),
                Some(Some(Key::Down)) => view.choose(view.rank() + 1),
            }
            match &screen {
                Some(screen) => screen
                    .draw(&view.lines(screen.height().saturating_sub(HEADING_LINES + PATHS_SHOWN).max(1), true))?,
                None => writeln!(std::io::stdout(), "{}\n", view.lines(options.top, false).join("\n"))?,
            }
            if key.is_none() {
                return Ok(ExitCode::SUCCESS);
            }
        }
    })
}

impl View {
    fn show(&mut self, sums: Sums) {
        self.rows = sums.iter().map(|(function, paths)| (paths.values().sum(), function.clone())).collect();
        self.rows.sort_by(|one, other| (Reverse(one.0), &one.1).cmp(&(Reverse(other.0), &other.1)));
        self.sums = sums;
    }

    fn note_losses(&mut self, receipt: &Receipt) {
        let losses = receipt.plugins.iter().flat_map(|plugin| &plugin.losses);
        self.losses =
            losses.map(|loss| format!("; lost so far: {} {} ({})", loss.count, loss.unit, loss.cause)).collect();
    }

    fn rank(&self) -> usize {
        self.rows.iter().position(|row| Some(&row.1) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn choose(&mut self, rank: usize) {
        self.chosen = self.rows.get(rank).or(self.rows.last()).map(|row| row.1.clone());
    }

    fn lines(&self, most_rows: usize, has_keys: bool) -> Vec<String> {
        let (total, chosen) = (self.rows.iter().map(|row| row.0).sum(), has_keys.then(|| self.rank()));
        let keys = if has_keys { "Up and down choose, Enter shows callers, q quits" } else { "" };
        let heading = format!("  Overhead  {:15}  {:24}  Symbol", "Command", "Shared Object");
        let mut lines = vec![format!("{total} samples{}", self.losses), keys.into(), heading];
        let first = chosen.map_or(0, |rank| (rank + 1).saturating_sub(most_rows));
        for (rank, (count, function)) in self.rows.iter().enumerate().skip(first).take(most_rows) {
            let (Function { name, library, program }, mark) = (function, if chosen == Some(rank) { '>' } else { ' ' });
            lines.push(format!("{mark} {:7.2}%  {program:15.15}  {library:24.24}  {name}", percent(*count, total)));
            let mut paths = Vec::from_iter(self.sums[function].iter().filter(|it| !it.0.is_empty()));
            paths.retain(|_| self.shows_callers && chosen.is_none_or(|chosen| chosen == rank));
            paths.sort_by_key(|&(path, &count)| (Reverse(count), path));
            let line =
                |(path, &count): (&Vec<_>, _)| format!("{:18.2}%  < {}", percent(count, total), path.join(" < "));
            lines.extend(paths.into_iter().take(PATHS_SHOWN).map(line));
        }
        lines.iter().map(|line| for_terminal(line).into_owned()).collect()
    }
}
