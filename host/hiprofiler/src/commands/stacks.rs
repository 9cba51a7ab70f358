//! `hiprofiler stacks`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use hiprofiler_analysis::profile::file_name;
use hiprofiler_client::connection::Target;
use hiprofiler_client::live::Live;
use hiprofiler_client::request::aim::Aim;
use hiprofiler_client::request::presets::built_in_taking;
use hiprofiler_client::request::processes;
use hiprofiler_reader::{Schemas, json};
use hiprofiler_text::for_terminal;
use serde::{Deserialize, Serialize};

const THREADS_NAMED: usize = 8;

#[derive(clap::Args)]
#[command(mut_group("subject", |group| group.required(true)))]
pub struct Options {
    #[command(flatten)]
    aim: Aim,
    /// Print one JSON object a thread
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

/// What is shown of the plugin's messages.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Threads {
    threads: Vec<Thread>,
    is_last: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Thread {
    pid: u32,
    tid: u32,
    name: String,
    state: String,
    waits_in: String,
    frames: Vec<Frame>,
    is_truncated: bool,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
struct Frame {
    function: String,
    file: String,
    line: u32,
    binary: String,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (plugin, is_local) = (built_in_taking("threads.Config"), options.target.is_local("stacks")?);
    let subject = options.aim.subject(is_local, None)?;
    let (mut schemas, mut all) = (Schemas::default(), Threads::default());
    hiprofiler_client::block_on(async {
        drop(processes::all_exited(if is_local { &options.aim.pid } else { &[] })?);
        let (_client, mut live) = Live::start(&options.target, &["--plugin", &plugin], &subject, "stacks").await?;
        if is_local {
            options.aim.mention_children(&subject);
        }
        while !all.is_last {
            let take = |record: hiprofiler_htrace::Envelope<'_>| {
                if let Some(message) = schemas.decode(&record).ok().filter(|_| record.name == plugin) {
                    let more: Threads = serde_json::from_value(serde_json::to_value(json::Decoded(&message))?)?;
                    all.threads.extend(more.threads);
                    all.is_last = more.is_last;
                }
                Ok(())
            };
            live.next(take).await?;
        }
        Ok(())
    })?;
    ensure!(!all.threads.is_empty(), "no such process is running");
    let out = &mut BufWriter::new(io::stdout().lock());
    match options.json {
        true => all.threads.iter().try_for_each(|thread| json::write(thread, out).and_then(|()| writeln!(out)))?,
        false => write(&all.threads, out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// The largest groups come last, since the thread that matters is usually alone in its stack.
fn write(threads: &[Thread], out: &mut impl Write) -> io::Result<()> {
    let mut groups = BTreeMap::<_, Vec<&Thread>>::new();
    threads.iter().for_each(|it| groups.entry((&it.state, &it.waits_in, &it.frames)).or_default().push(it));
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|alike| (Reverse(alike[0].state != "sleeping"), alike.len(), alike[0].tid));
    for alike in groups {
        let Thread { state, waits_in, frames, is_truncated, .. } = alike[0];
        let mut names = Vec::from_iter(alike.iter().take(THREADS_NAMED).map(|it| format!("{} ({})", it.name, it.tid)));
        names.extend((alike.len() > THREADS_NAMED).then(|| "...".into()));
        let count = if alike.len() == 1 { "1 thread".into() } else { format!("{} threads", alike.len()) };
        let place = if waits_in.is_empty() { String::new() } else { format!(" in {waits_in}") };
        writeln!(out, "{}", for_terminal(&format!("{count}, {state}{place}: {}", names.join(", "))))?;
        for Frame { function, file, line, binary } in frames {
            let place = if file.is_empty() { file_name(binary).into() } else { format!("{}:{line}", file_name(file)) };
            writeln!(out, "    {}", for_terminal(&format!("{function}  ({place})")))?;
        }
        match (frames.is_empty(), is_truncated) {
            (true, _) => writeln!(out, "    [no stack could be read]\n")?,
            (_, true) => writeln!(out, "    [truncated]\n")?,
            _ => writeln!(out)?,
        }
    }
    Ok(())
}
