//! The example page-faults, which nothing outside its folder knows of, gets this report and every other view of stacks.

use std::io::Write;
use std::process::Stdio;

use super::*;
use crate::page::Viewer;
use crate::support::{assert_contains, built_plugin, require_program};

/// A trace in which one process touched this many pages.
fn touch(site: &Site, pages: u64) -> String {
    let mut toucher = site.command(workload("toucher")).arg(pages.to_string()).stdin(Stdio::piped()).start();
    toucher.wait_for_text("ready");
    let capture = site.record(&["--plugin", "page-faults"]);
    toucher.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    toucher.wait_for_text("done");
    capture.stop().path.display().to_string()
}

#[test]
fn a_plugins_own_weight_gets_every_report_export_and_page() {
    require_program!("go");
    let site = Site::new();
    site.install(&built_plugin("plugins-wasm/examples/page-faults"), &[]);
    let [before, after] = &[1000, 3000].map(|pages| touch(&site, pages));
    let run = |arguments: &[&str]| site.hiprofiler(arguments).arg("--comms=toucher").run().ok().stdout;
    let json = |arguments: &[&str]| run(arguments).parse::<Value>().unwrap();

    let faults = json(&["report", after, "--json"])["samples"]["events"][0]["total_weight"].as_u64().unwrap();
    // Its own code may take a few more.
    assert!((3000..3020).contains(&faults), "{faults}");
    let text = run(&["report", after, "--weight=faults"]);
    assert!(text.lines().any(|line| line.contains("100.00%") && line.contains("toucher")), "{text}");

    let parent = std::fs::read_to_string("/proc/self/comm").unwrap();
    let folded = run(&["export", after, "--format=folded", "-o-"]);
    assert!(folded.ends_with(&format!("{};toucher {faults}\n", parent.trim_end())), "{folded}");
    assert_contains(&run(&["export", after, "--format=flamegraph", "-o-"]), &format!("toucher ({faults}, 100.00%)"));

    let diff = json(&["diff", before, after, "--absolute", "--json"]);
    let change = list(&diff["changes"]).iter().find(|change| change["symbol"] == "toucher").unwrap();
    assert!((1980.0..2020.0).contains(&change["children_change"].as_f64().unwrap()), "{diff}");

    run(&["export", after, "--format=pprof", "-o", "faults.pb.gz"]);
    let top =
        std::process::Command::new("go").args(["tool", "pprof", "-top"]).arg(site.path("faults.pb.gz")).run().ok();
    assert_contains(&top.stdout, "Type: faults\n");
    assert_contains(&top.stdout, &format!("100% of {faults} total"));

    assert_eq!(report(&site, after, &[]).weight("faults", "toucher"), faults);

    let outline = Viewer::start(&mut site.hiprofiler(&["view", after])).get("traces/1");
    let is_its_lane = |lane: &Value| lane["kind"] == "samples" && lane["name"] == "toucher faults";
    assert!(list(&outline["lanes"]).iter().any(is_its_lane), "{outline}");
}
