//! hilog-plugin, against the real log. The kernel itself writes the lines, about an interface of the test's own.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::support::*;

/// Makes the kernel log two lines of level info that name `interface`.
pub fn provoke_lines(site: &Site, interface: &str) {
    let script = "ip link set lo name $0 && ip link set $0 promisc on && ip link set $0 promisc off";
    site.command("unshare").args(["--net", "sh", "-c", script, interface]).run().ok();
}

fn lines_about<'a>(trace: &'a Trace, interface: &str) -> Vec<&'a Value> {
    let lines = trace.records("hilog-plugin").into_iter().flat_map(|record| record["info"].as_array().unwrap());
    let is_about = |text: &str| text.contains(interface) && text.contains("promiscuous");
    lines.filter(|line| is_about(line["context"].as_str().unwrap_or_default())).collect()
}

fn real_time() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[test]
fn the_lines_of_the_capture_are_recorded_and_the_log_is_left_as_it_was() {
    require_root!();
    require_program!("ip");
    require_program!("dmesg");
    let site = Site::new();
    let [earlier, during] = ["hpa", "hpb"].map(|prefix| format!("{prefix}{}x", std::process::id()));
    provoke_lines(&site, &earlier);
    let everything = site.capture(&plugin_config("hilog-plugin", 0, "log_level: INFO need_clear: true"));
    let warnings = site.capture(&plugin_config("hilog-plugin", 0, "log_level: WARN"));
    let began = real_time();
    provoke_lines(&site, &during);
    // With no interval, only the probe can have woken it.
    everything.wait_for_records("hilog-plugin", 1);
    let (everything, warnings, ended) = (everything.stop(), warnings.stop(), real_time());

    let [entered, left] = lines_about(&everything, &during)[..] else { panic!("{:?}", everything.receipt()) };
    assert_contains(entered["context"].as_str().unwrap(), "entered promiscuous mode");
    assert!(entered["id"].as_u64() < left["id"].as_u64());
    for detail in [&entered["detail"], &left["detail"]] {
        assert_eq!((&detail["level"], &detail["tag"]), (&b'I'.into(), &"kernel".into()));
        let time = detail["tv_sec"].as_f64().unwrap() + detail["tv_nsec"].as_f64().unwrap_or(0.0) / 1e9;
        assert!((began..ended).contains(&time), "{time} is outside {began} to {ended}");
    }
    assert!(lines_about(&everything, &earlier).is_empty() && lines_about(&warnings, &during).is_empty());
    assert_eq!(everything.plugin("hilog-plugin").losses, []);
    assert!(site.command("dmesg").run().ok().stdout.contains(&earlier), "the log was cleared");
}
