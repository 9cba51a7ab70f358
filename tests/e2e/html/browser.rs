//! The report's page, opened from disk.

use std::fs;

use serde_json::json;

use super::made_up::{self, Program};
use super::*;
use crate::page::{browse, require_browser, scripts};
use crate::support::require_root;

#[test]
fn each_view_shows_the_shares_of_spin() {
    require_root!();
    require_browser!();
    let site = Site::new();
    let trace = record(&site, &["-e", "cpu-clock", "-g", "-f", "3989", "--trace-offcpu", "--heap"], "spin", "600");
    let spin = report(&site, &trace, &["--add-disassembly", "--source-dirs", &workloads_folder()]);
    let share = |function| 100.0 * spin.weight("cpu", function) as f64 / spin.total("cpu") as f64;
    browse("report", &spin.url, &json!({ "heavy": share("heavy"), "burn": share("burn") }));
}

#[test]
fn hostile_names_stay_text_and_a_deep_stack_can_be_read() {
    require_browser!();
    let site = Site::uncached();
    let markup = "</script><!--<img src=x onerror=\"document.body.id='ran'\">&amp;";
    fs::write(site.path("<b>.c"), markup).unwrap();
    let symbols = [(markup, "<b>.c"), ("a\u{2028}b\u{202e}c", ""), ("recurse", ""), ("__proto__", "")];
    let program = Program { path: "/<i>/lib.so", symbols: &symbols, lost_samples: 9, ..Program::default() };
    let deep: Vec<u64> = [64].into_iter().chain([49; 5000]).collect();
    let name = "<u>.data";
    made_up::write(&site, name, &program, &[("<s>&x=#", &[16, 33], 6), ("deep", &deep, 3), ("deep", &[32], 1)]);
    let url = report(&site, name, &["--add-source-code", "--add-disassembly"]).url;
    browse("report-names", &url, &json!({ "markup": markup, "file": name }));
}

#[test]
fn the_search_of_an_svg_counts_the_frames_that_are_too_narrow_to_draw() {
    require_browser!();
    let site = Site::uncached();
    let names = Vec::from_iter((0..200).map(|number| format!("caller_{number}")));
    let symbols =
        Vec::from_iter(["leaf", "other"].into_iter().chain(names.iter().map(String::as_str)).map(|name| (name, "")));
    // 30,000 paths lead to the leaf, each with less than the narrowest frame.
    let paths = Vec::from_iter((0..30_000).map(|path| [16, 49 + 16 * (path % 200), 49 + 16 * (path / 200)]));
    let stacks = Vec::from_iter(paths.iter().map(|path| ("app", &path[..], 1)).chain([("app", &[32][..], 10_000)]));
    made_up::write(&site, "wide.data", &Program { path: "/app", symbols: &symbols, ..Program::default() }, &stacks);
    site.hiprofiler(&["export", "wide.data", "--format", "flamegraph", "-o", "wide.svg"]).run().ok();
    let said =
        browse("flame-search", &format!("file://{}", site.path("wide.svg").display()), &json!(["leaf", "other"]));
    assert_eq!(said, json!([r#"Search: 75.00% is in "leaf""#, r#"Search: 25.00% is in "other""#]));
}

#[test]
fn a_worker_is_charged_for_its_heap_and_an_inlined_loop_adds_up() {
    require_root!();
    require_browser!();
    let site = Site::new();
    let trace = record(&site, &["-e", "cpu-clock", "-g", "--heap"], "inlined_worker", "");
    browse("inlined-worker", &report(&site, &trace, &["--add-disassembly"]).url, &json!({}));
}

#[test]
fn scripts_have_their_source_names_are_readable_at_any_width_and_two_traces_are_compared() {
    require_browser!();
    let site = Site::uncached();
    browse("scripts-report", &scripts::report(&site), &json!("report"));
    fs::write(site.path("after"), scripts::trace(&[150, 150])).unwrap();
    site.hiprofiler(&["diff", "before", "after", "--html=before"]).run().fails_with("is the trace itself");
    site.hiprofiler(&["diff", "before", "after", "--html=diff.html"]).run().ok();
    browse("scripts-report", &format!("file://{}", site.path("diff.html").display()), &json!("diff"));
}
