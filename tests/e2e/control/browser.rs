use std::os::unix::process::CommandExt as _;

use serde_json::json;

use super::{Control, MARKUP, site_with_showcase};
use crate::page::{browse, require_browser};
use crate::support::*;

#[test]
fn a_plugin_is_uploaded_narrowed_and_recorded_with_and_its_track_is_in_the_timeline() {
    require_browser!();
    require!(std::fs::read("/proc/pressure/cpu").is_ok(), "it needs /proc/pressure");
    let site = Site::new();
    let control = Control::start(&site);
    browse("control-plugin", &control.0.url, &json!({"plugin": built_plugin("plugins-wasm/examples/psi")}));

    let id = control.get("captures", &[])["finished"][0]["id"].take();
    let grants = control.trace(id.as_str().unwrap()).plugin("psi").grants;
    assert_eq!(grants[..3], ["read the files /proc/pressure/*", "use 16 MiB of memory", "use 4% of one CPU"]);
}

#[test]
fn what_is_entered_in_the_form_reaches_the_plugin_and_names_stay_text() {
    require_browser!();
    let site = site_with_showcase();
    let sleeper = site.command("sleep").arg0(MARKUP).arg("3600").start();
    let control = Control::start(&site);
    let tag = format!("{MARKUP} \"quoted\" \\ # 渲染\u{a0}");
    browse("control-form", &control.0.url, &json!({"markup": MARKUP, "tag": tag, "pid": sleeper.pid()}));

    let id = control.get("captures", &[])["finished"][0]["id"].take();
    let entered = json!({
        "tag": tag, "big": u64::MAX, "ratio": 0.25, "maybe": false, "pids": [7, 8, sleeper.pid()], "tricks": ["PANIC"],
        "rules": [{"pattern": "outer", "unless": {"pattern": "inner"}}], "limits": {"cpu": 3}, "right": "r",
    });
    assert_eq!(*control.trace(id.as_str().unwrap()).records("puppet_config")[0], entered);
    site.hiprofiler_cmd(&["--check", "-c", "home/configs/mine.pbtxt"]).run().ok();
}
