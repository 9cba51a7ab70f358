//! Reports, diffs and exports of samples, held against known answers and against Linux perf and pprof.

mod linux_perf;
mod own;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::support::{CommandExt, Site};

/// Percentages by function.
type Shares = BTreeMap<String, f64>;

#[track_caller]
fn json(site: &Site, command: &str, file: impl AsRef<Path>, arguments: &[&str]) -> Value {
    serde_json::from_str(&site.hiprofiler(&[command, "--json"]).arg(file.as_ref()).args(arguments).run().ok().stdout)
        .unwrap()
}

/// The first table of a report by function, with children.
#[track_caller]
fn table(site: &Site, file: impl AsRef<Path>, arguments: &[&str]) -> Value {
    let arguments = [&["--children", "--sort=symbol", "--top=9999"], arguments].concat();
    json(site, "report", file, &arguments)["samples"]["events"][0].take()
}

fn shares(table: &Value) -> Shares {
    let share =
        |row: &Value| 100.0 * row["children_weight"].as_f64().unwrap() / table["total_weight"].as_f64().unwrap();
    table["rows"].as_array().unwrap().iter().map(|row| (row["symbol"].as_str().unwrap().into(), share(row))).collect()
}

#[track_caller]
fn export(site: &Site, file: impl AsRef<Path>, format: &str, arguments: &[&str]) -> String {
    let name = format!("exported.{format}");
    site.hiprofiler(&["export", "--format", format, "-o", &name]).arg(file.as_ref()).args(arguments).run().ok();
    String::from_utf8_lossy(&std::fs::read(site.path(&name)).unwrap()).into()
}

#[track_caller]
fn perf(site: &Site, arguments: &str) -> String {
    site.linux_perf().env("HOME", site.path("")).args(arguments.split(' ')).run().ok().stdout
}

/// What `perf report` says of a file.
#[track_caller]
fn perf_shares(site: &Site, file: &str) -> Shares {
    let text = perf(site, &format!("report -f --stdio --children --no-inline -g none --sort=symbol -i {file}"));
    let row = |line: &str| {
        Some((line.split_once("] ")?.1.split_whitespace().next()?.into(), line.split_once('%')?.0.trim().parse().ok()?))
    };
    text.lines().filter_map(row).collect()
}

/// To the two decimals that the tools print.
#[track_caller]
fn assert_agree(ours: &Shares, theirs: &Shares, functions: &[&str]) {
    for &function in functions {
        let difference = ours.get(function).zip(theirs.get(function)).map(|(ours, theirs)| (ours - theirs).abs());
        assert!(difference.is_some_and(|it| it < 0.06), "{function}: we say {ours:?}, and they say {theirs:?}");
    }
}

const SPIN_FUNCTIONS: [&str; 6] = ["main", "run", "heavy", "medium", "light", "burn"];
