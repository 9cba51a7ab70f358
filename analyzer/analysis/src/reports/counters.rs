//! Each counter's course over a range, in a few figures.

use std::io::{self, Write};

use hiprofiler_columns::Value;
use hiprofiler_import::{TimeRange, Trace};
use serde::Serialize;

use crate::reports::{Chosen, Task, layout};

/// The values of one track.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the columns of `track`, and figures of its samples")]
pub struct Counter {
    pub name: String,
    pub unit: String,
    pub source: String,
    pub cpu: Option<i64>,
    pub process: Option<Task>,
    pub samples: u64,
    pub first: f64,
    pub last: f64,
    pub min: f64,
    /// Each value weighs as much as the time that it held.
    pub mean: f64,
    pub max: f64,
    #[serde(skip)]
    is_memory: bool,
}

pub fn summarise(trace: &Trace, range: TimeRange, chosen: &Chosen) -> Vec<Counter> {
    let (tracks, processes) = (trace.tracks(), trace.processes());
    // With the time that its mean covers.
    let mut counters: Vec<Option<(Counter, f64)>> = vec![None; tracks.len()];
    for sample in trace.samples(range).into_iter().flatten() {
        if !chosen.owns(tracks[sample.track_id].itid, tracks[sample.track_id].ipid) {
            continue;
        }
        let value = match sample.value {
            Value::Int(number) => number as f64,
            Value::Real(number) => number,
            Value::Null | Value::Text(_) => continue,
        };
        let (counter, covered) = counters[sample.track_id].get_or_insert_with(|| {
            let track = tracks[sample.track_id];
            let [name, unit, source] = [track.name, track.unit, track.source].map(String::from);
            let (cpu, process) = (track.cpu, track.ipid.map(|ipid| processes[ipid].into()));
            let [first, last, min, mean, max] = [value; 5];
            (
                Counter {
                    name,
                    unit,
                    source,
                    cpu,
                    process,
                    samples: 0,
                    first,
                    last,
                    min,
                    mean,
                    max,
                    is_memory: track.is_memory,
                },
                0.0,
            )
        });
        counter.samples += 1;
        (counter.last, counter.min, counter.max) = (value, counter.min.min(value), counter.max.max(value));
        let held = range.clip(sample.ts, sample.dur).map_or(0, TimeRange::duration) as f64;
        *covered += held;
        counter.mean += (value - counter.mean) * held / covered.max(1.0);
    }
    counters.into_iter().flatten().map(|(counter, _)| counter).collect()
}

pub fn write(counters: &[Counter], top: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut resident: Vec<_> = counters.iter().filter(|rss| rss.is_memory && rss.name == "mem.rss").collect();
    resident.sort_by(|a, b| b.max.total_cmp(&a.max));
    write_resident("Resident memory by process", &resident, top, out)?;
    resident.retain(|rss| rss.last > rss.first);
    resident.sort_by(|a, b| (b.last - b.first).total_cmp(&(a.last - a.first)));
    write_resident("Processes whose resident memory grew", &resident, top, out)?;

    let mut others: Vec<_> = counters.iter().filter(|counter| !counter.is_memory).collect();
    // What moved most, for its size, is the likeliest to matter.
    let movement = |counter: &Counter| (counter.max - counter.min) / counter.max.abs().max(counter.min.abs()).max(1e-9);
    others.sort_by(|a, b| a.source.cmp(&b.source).then(movement(b).total_cmp(&movement(a))));
    for alike in others.chunk_by(|a, b| a.source == b.source) {
        let rows = alike.iter().take(top).map(|counter| {
            let mut row = Vec::from(
                [counter.min, counter.mean, counter.max, counter.last].map(|value| figure(value, &counter.unit)),
            );
            let owner = counter.process.as_ref().map(Task::to_string).or(counter.cpu.map(|cpu| format!("cpu{cpu}")));
            row.extend([layout::name(&counter.name), owner.unwrap_or_default()]);
            row
        });
        let title = layout::titled(&format!("Counters from {}", layout::name(&alike[0].source)), top, alike.len());
        layout::table(&title, ">Least|>Mean|>Most|>Last|Name|", rows, out)?;
    }
    Ok(())
}

fn write_resident(title: &str, resident: &[&Counter], top: usize, out: &mut dyn Write) -> io::Result<()> {
    let rows = resident.iter().take(top).map(|rss| {
        let mut row = Vec::from([rss.max, rss.last, rss.last - rss.first].map(|value| figure(value, &rss.unit)));
        row.extend(rss.process.as_ref().map(Task::to_string));
        row
    });
    layout::table(&layout::titled(title, top, resident.len()), ">Peak|>Last|>Growth|Process", rows, out)
}

pub fn figure(value: f64, unit: &str) -> String {
    let (base, rate) = unit.strip_suffix("/s").map_or((unit, ""), |base| (base, "/s"));
    let sized = |bytes: f64| {
        format!("{}{}{rate}", if bytes < 0.0 { "-" } else { "" }, hiprofiler_text::size(bytes.abs() as u64))
    };
    match base {
        "kB" => sized(value * 1024.0),
        "bytes" => sized(value),
        _ => {
            let digits = if value.fract() == 0.0 || value.abs() >= 1000.0 { 0 } else { 2 };
            format!("{value:.digits$} {}", layout::name(unit)).trim_end().into()
        }
    }
}
