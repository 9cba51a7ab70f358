//! What the two programs make of the same traces.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};

use super::site::{Site, System};

/// Both systems must give the same bytes, which have this text in them.
fn same(what: &str, wanted: &str, mut make: impl FnMut(System) -> Result<Vec<u8>>) -> Result<()> {
    let (linux, windows) = (make(System::Linux)?, make(System::Windows)?);
    let texts = [&linux, &windows].map(|bytes| String::from_utf8_lossy(bytes));
    if linux != windows {
        let at = texts[0].chars().zip(texts[1].chars()).take_while(|(one, other)| one == other).count();
        let [linux, windows] = texts.map(|text| String::from_iter(text.chars().skip(at.saturating_sub(60)).take(160)));
        bail!("`{what}` gives {linux:?} on Linux, and {windows:?} on Windows");
    }
    ensure!(!linux.is_empty() && texts[0].contains(wanted), "`{what}` lacks {wanted:?} on both");
    Ok(())
}

pub fn reports(site: &Site) -> Result<()> {
    site.output(System::Linux, "export spin.hiprof --format perf -o perf.data")?;
    site.output(System::Linux, "report spin.hiprof --gather-binaries symfs")?;
    for (line, wanted) in [
        ("info spin.hiprof", "hiperf-plugin"),
        ("info --json früher.htrace", "plugins"),
        ("dump heap.htrace", "nativehook"),
        ("report spin.hiprof", "burn"),
        ("report spin.hiprof --json", "burn"),
        ("report spin.hiprof -g --from 10ms --to 200ms", "heavy"),
        ("report spin.hiprof --sched", "spin"),
        ("report heap.htrace --heap", "Leaked"),
        ("report früher.htrace", ""),
        ("report perf.data --symfs symfs --dsos spin --sort symbol,line", "spin.c"),
        ("query spin.hiprof --format rows SELECT~*~FROM~samples~JOIN~stacks~USING~(stack_id)", "medium"),
        ("diff spin.hiprof heap.htrace --weight cpu", ""),
        ("list probes spin", "uprobe:./spin:light"),
    ] {
        same(line, wanted, |system| site.output(system, line))?;
    }
    let profile = fs::read_dir(site.path("wine/drive_c/users"))?.flatten();
    let caches = profile.flat_map(|user| fs::read_dir(user.path().join("AppData/Local/hiprofiler/cache/analyzer")));
    let has_tables = caches.flatten().flatten().any(|entry| entry.path().extension().is_some_and(|it| it == "tables"));
    ensure!(has_tables, "Windows has cached no tables");
    // Wine's Z: is this machine, where the trace's paths would lead to the program.
    let unaided = site.text(System::Windows, "report perf.data --sort symbol,line")?;
    ensure!(!unaided.contains("spin.c"), "Windows has opened a path that the trace names");
    Ok(())
}

pub fn exports(site: &Site) -> Result<()> {
    let formats = "hiprof htrace sqlite perfetto systrace perf script pprof folded flamegraph parquet otlp".split(' ');
    let exports = formats.map(|format| format!("export spin.hiprof --format {format} -o out/file"));
    for line in exports.chain(["report spin.hiprof --html out/file".into()]) {
        same(&line, "", |system| {
            fs::create_dir_all(site.path("out")).and_then(|()| fs::write(site.path("out/file"), "earlier"))?;
            site.output(system, &line)?;
            let bytes = fs::read(site.path("out/file"))?;
            ensure!(bytes != b"earlier", "`{line}` wrote nothing");
            Ok(bytes)
        })?;
    }
    ensure!(fs::read_dir(site.path("out"))?.count() == 1, "a draft was left behind");
    let line = "export spin.hiprof --format pprof -o -";
    same(line, "", |system| site.output(system, line))?;
    site.refuses(r"export spin.hiprof --format folded -o out\..\SPIN.hiprof", "is the trace itself")
}

pub fn timeline(site: &Site) -> Result<()> {
    let view = |system| site.start(system, "view spin.hiprof", "http://");
    let servers = [view(System::Linux)?, view(System::Windows)?];
    let get = |system: System, path: &str, has_token: bool| -> Result<Vec<u8>> {
        let url = servers[system as usize].1.trim_start_matches("http://");
        let (address, rest) = url.split_once("/?token=").context("the address has no token")?;
        let (token, id) = rest.split_once("#/trace/").context("the address names no trace")?;
        let mut socket = TcpStream::connect(address)?;
        let (path, shown) = (path.replace("ID", id), if has_token { token } else { "" });
        write!(socket, "GET {path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {shown}\r\n\r\n")?;
        let answer = io::read_to_string(socket)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no body")?;
        ensure!(head.starts_with(if has_token { "HTTP/1.0 200" } else { "HTTP/1.0 403" }), "{path}: {answer}");
        Ok(body.replace(token, "TOKEN").into())
    };
    let outline: serde_json::Value = serde_json::from_slice(&get(System::Linux, "/api/traces/ID", true)?)?;
    let (duration, lanes) = outline["duration"].as_i64().zip(outline["lanes"].as_array()).context("no outline")?;
    let lanes = Vec::from_iter((0..lanes.len().min(100)).map(|lane| lane.to_string())).join(",");
    let range = format!("from=0&to={duration}");
    for (path, wanted) in [
        (String::new(), "spin"),
        (format!("/window?{range}&step={}&lanes={lanes}", duration / 1000), "spin"),
        (format!("/threads?{range}"), "spin"),
        (format!("/flame?{range}"), "heavy"),
        ("/search?text=spin".into(), "total"),
        ("/capture".into(), "ftrace-plugin"),
    ] {
        same(&path, wanted, |system| get(system, &format!("/api/traces/ID{path}"), true))?;
    }
    same("the page", "<script", |system| get(system, "/", true))?;
    same("no token", "the token is missing", |system| get(system, "/api/traces/ID", false))?;
    servers.into_iter().try_for_each(|(server, _)| server.interrupt())
}

pub fn refusals(site: &Site) -> Result<()> {
    for (name, rest) in [
        ("record", " -- spin"),
        ("stat", " -a"),
        ("top", ""),
        ("stacks", " -p 1"),
        ("list", ""),
        ("session", " list"),
        ("agent", " --parquet out"),
        ("doctor", ""),
        ("plugin test", " mine.wasm --quiet"),
    ] {
        site.refuses(&format!("{name}{rest}"), &format!("`{name}` needs Linux"))?;
    }
    site.refuses("plugin list", "name a Linux machine with --target")
}
