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

/// `CONFIG_SAMPLES` may name a folder of further configs to try.
#[test]
fn the_form_presets_and_targets_change_only_their_own_values_in_a_configs_text() {
    require_browser!();
    let site = Site::new();
    let (sleeper, control) = (site.command("sleep").arg("3600").start(), Control::start(&site));
    let more = std::env::var_os("CONFIG_SAMPLES").into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let files =
        more.map(|it| it.unwrap().path()).chain([repository("tests/fixtures/release-0.1/home/configs/memory.pbtxt")]);
    let texts = files.map(|file| std::fs::read_to_string(file).unwrap().replace('\r', "")).chain([meminfo_config()]);
    let configs = Vec::from_iter(texts.filter(|text| !control.ok("POST config/check", &[], text)["entries"].is_null()));
    assert!(configs.len() >= 2);
    browse("control-edits", &control.0.url, &json!({"pid": sleeper.pid(), "configs": configs}));
}

#[test]
fn a_unit_and_a_probe_are_recorded_and_a_capture_says_what_it_lacks() {
    require_root!();
    require_browser!();
    let root = Cgroup::root_with("cgroup.controllers").or(Cgroup::root_with("tasks"));
    require!(root.is_some(), "it needs cgroups");
    let (site, unit, app) = (Site::new(), format!("hiprofiler-page-{}", std::process::id()), workload("requests"));
    let cgroup = Cgroup::new(root.unwrap().join(format!("{unit}.service")));
    let [member, _outsider] =
        [cgroup.command(&site, &app), site.command(&app)].map(|mut it| it.args(["serve", "1000000"]).start());
    let (sleeper, control) = (site.command("sleep").arg("3600").start(), Control::start(&site));
    let probe = format!("uprobe:{}:handle", app.display());
    browse("control-captures", &control.0.url, &json!({"unit": unit, "probe": probe, "idle": sleeper.pid()}));

    let of_unit = control.trace(control.get("captures", &[])["finished"][1]["id"].as_str().unwrap()).path;
    for view in ["track_slices", "samples"] {
        let pids = crate::analyzer::rows(&site, &of_unit, &format!("SELECT DISTINCT pid FROM {view}"));
        assert_eq!(pids, [member.pid().to_string()], "{view}");
    }
}
