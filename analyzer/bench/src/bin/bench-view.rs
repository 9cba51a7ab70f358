//! Measures the page's server on a generated trace. Run it with `cargo xtask bench-view`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hiprofiler_import::{Options, Trace, tables};
use hiprofiler_import_bench::generate::{self, Mix, Size};
use hiprofiler_import_bench::{cpu_seconds, peak_memory_mb, timed};
use hiprofiler_web::{Server, Traces};
use serde_json::Value;

const MOST_MS: f64 = 100.0;
/// The lanes of a full-screen window on a 2560 x 1440 monitor, with those that the page fetches above and below them.
const WIDTH: f64 = 2300.0;
const HEIGHT: u64 = 1600;
/// As in the page's loader.
const MARGIN: f64 = 0.25;
const PANS: u32 = 4;

fn main() -> Result<()> {
    let events: u64 = std::env::args().nth(1).context("give the number of events")?.parse()?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("generated.htrace");
    let written = generate::trace(&File::create(&path)?, Size::Events(events), Mix::WithMarkers)?;
    println!("{} events in {} MB, of which {} markers", written.events, written.bytes / 1_000_000, written.markers);

    let (trace, _) = timed("import", || Trace::open(&path, Options::default()))?;
    ensure!(trace.rows::<tables::KernelEvent>() as u64 == written.events, "the import lost events");
    let turns = trace.rows::<tables::SchedSlice>() as u64;
    let traces = Traces::new(move |_| Ok(trace.clone()));
    let (id, _) = timed("lay out the lanes", || traces.open(&path))?;
    let server = Server::bind(0, traces)?;
    let url = server.url(None);
    let (address, token) = url.trim_start_matches("http://").split_once("/?token=").context("a URL has a token")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || runtime.block_on(server.run()));

    let client = Client { address, prefix: format!("/api/traces/{id}"), token };
    let outline: Value = serde_json::from_slice(&client.get("?")?.body)?;
    let (lanes, duration) =
        (outline["lanes"].as_array().context("no lanes")?, outline["duration"].as_f64().context("no duration")?);
    check_nothing_is_left_out(&client, lanes, duration, turns)?;
    let mut worst_ms = 0.0;
    println!("{:36}{:>9}{:>17}{:>17}{:>10}", "Screen", "Requests", "CPU ms: median", "wall ms: median", "most MB");
    for (name, ids) in screens(lanes) {
        let answers = wander(&client, &ids, duration)?;
        let figures = |of: fn(&Answer) -> f64| {
            let mut all: Vec<f64> = answers.iter().map(of).collect();
            all.sort_by(f64::total_cmp);
            (all[all.len() / 2], all[all.len() - 1])
        };
        let (cpu, wall, bytes) =
            (figures(|it| it.cpu_ms), figures(|it| it.wall_ms), figures(|it| it.body.len() as f64));
        let [cpu_text, wall_text] = [cpu, wall].map(|(median, worst)| format!("{median:.1}, worst {worst:.0}"));
        println!("{name:36}{:>9}{cpu_text:>17}{wall_text:>17}{:>10.1}", answers.len(), bytes.1 / 1e6);
        worst_ms = cpu.1.max(worst_ms);
    }
    let whole = format!("from=0&to={duration}&");
    for (label, question) in [("search", "/search?text=decode&".into()), ("CPU by thread", format!("/threads?{whole}"))]
    {
        timed(label, || client.get(&question))?;
    }
    println!("{:.0} MB of memory at the peak, with the mapped tables", peak_memory_mb()?);
    ensure!(worst_ms < MOST_MS, "a pan or zoom took {worst_ms:.0} ms of CPU time, and the bar is {MOST_MS}");
    Ok(())
}

/// The ids of the lanes on each of some screens.
fn screens(lanes: &[Value]) -> [(&'static str, String); 3] {
    let screen = |ids: &mut dyn Iterator<Item = usize>| {
        let mut used = 0;
        let fits = |&id: &usize| {
            used += match lanes[id]["kind"].as_str() {
                Some("slices") => 18 * lanes[id]["depth"].as_u64().unwrap_or(1) - 6,
                Some("counter") => 38,
                _ => 26,
            };
            used <= HEIGHT
        };
        ids.take_while(fits).map(|id| id.to_string()).collect::<Vec<_>>().join(",")
    };
    let is_in_closed_group = |&id: &usize| ["cpu", "activity"].iter().any(|kind| lanes[id]["kind"] == *kind);
    [
        ("CPUs and the processes with slices", screen(&mut (0..lanes.len()))),
        ("CPUs and closed processes", screen(&mut (0..lanes.len()).filter(is_in_closed_group))),
        ("threads never seen before", screen(&mut (lanes.len() / 2..lanes.len()))),
    ]
}

/// Zooms from the whole trace in to a microsecond, and pans across the trace at each zoom.
fn wander(client: &Client<'_>, lanes: &str, duration: f64) -> Result<Vec<Answer>> {
    let (mut answers, mut span) = (Vec::new(), duration);
    while span >= 1000.0 {
        let step = 2f64.powf(((span / WIDTH).log2() + 0.25).round().max(0.0));
        for pan in 0..PANS {
            let left = (duration - span) * f64::from(pan) / f64::from(PANS - 1);
            let (from, to) = ((left - span * MARGIN).floor(), (left + span * (1.0 + MARGIN)).ceil());
            answers.push(client.get(&format!("/window?from={from}&to={to}&step={step}&lanes={lanes}&"))?);
        }
        span /= 2.0;
    }
    Ok(answers)
}

/// A fast answer is worth nothing unless its marks stand for every turn on a CPU.
fn check_nothing_is_left_out(client: &Client<'_>, lanes: &[Value], duration: f64, turns: u64) -> Result<()> {
    let cpus: Vec<_> = (0..lanes.len()).filter(|&id| lanes[id]["kind"] == "cpu").map(|id| id.to_string()).collect();
    let asked = format!("/window?from=0&to={duration}&step={}&lanes={}&", (duration / WIDTH).ceil(), cpus.join(","));
    let window: Value = serde_json::from_slice(&client.get(&asked)?.body)?;
    let marks = window["lanes"].as_array().into_iter().flatten().flat_map(|lane| lane["lines"][0].as_array()).flatten();
    let counted: u64 = marks.filter_map(|mark| mark[4].as_u64()).sum();
    ensure!(counted == turns, "the marks stand for {counted} turns of {turns}");
    Ok(())
}

struct Client<'a> {
    address: &'a str,
    prefix: String,
    token: &'a str,
}

struct Answer {
    body: Vec<u8>,
    /// Of the server and this client together.
    cpu_ms: f64,
    wall_ms: f64,
}

impl Client<'_> {
    /// `question` ends with `?` or `&`.
    fn get(&self, question: &str) -> Result<Answer> {
        let (Self { address, prefix, token }, cpu_before, began) = (self, cpu_seconds(), Instant::now());
        let (mut stream, mut bytes) = (TcpStream::connect(address)?, Vec::new());
        stream
            .write_all(format!("GET {prefix}{question}token={token} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
        stream.read_to_end(&mut bytes)?;
        let (cpu_ms, wall_ms) = ((cpu_seconds() - cpu_before) * 1e3, began.elapsed().as_secs_f64() * 1e3);
        ensure!(bytes.starts_with(b"HTTP/1.0 200"), "the server refused: {}", String::from_utf8_lossy(&bytes));
        let head = bytes.windows(4).position(|end| end == b"\r\n\r\n").context("the answer has no body")?;
        Ok(Answer { body: bytes.split_off(head + 4), cpu_ms, wall_ms })
    }
}
