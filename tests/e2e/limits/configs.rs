//! The limits of a capture's config.

use super::{capped, joined};
use crate::support::*;

fn check(site: &Site, config: &str) -> Finished {
    capped(site, "hiprofiler_cmd", &["-c", "-", "--check"]).input(config).run()
}

#[test]
fn a_config_that_is_too_large_deep_or_wide_is_refused() {
    let site = Site::new();
    capped(&site, "hiprofiler_cmd", &["-c", "/dev/zero", "--check"]).run().fails_with("is over 4 MiB");
    for (config, message) in [
        ("a {".repeat(1 << 20), "nested more than 100 deep"),
        ("a: [{".repeat(500_000), "nested more than 100 deep"),
        (format!("a: {}", "[".repeat(1 << 20)), "line 1, column 5"),
        (format!("request_id: {}", "9".repeat(1 << 20)), "line 1, column 13"),
        (joined(257, |number| plugin_config(&format!("p{number}"), 1, "")), "257 plugins, and the limit is 256"),
        ("session_config { buffers { pages: 131073 } }".into(), "the limit is 131072"),
    ] {
        assert!(check(&site, &config).fails_with(message).stderr.len() < 1000);
    }
}

#[test]
fn a_config_of_nothing_but_mistakes_gives_a_hundred_warnings() {
    let said = check(&Site::new(), &joined(100_000, |number| format!("f{number}: 1\n"))).ok().stderr;
    assert_contains(&said, "99900 more warnings");
}

#[test]
fn a_probes_settings_past_their_limits_are_refused() {
    require_root!();
    let site = Site::new();
    let pids = format!("expand_pids: {:?}", Vec::from_iter(5_000_000..5_000_065));
    let sampling = |options: &str| format!("record_args: '-p {} {options}'", std::process::id());
    for (plugin, config, message) in [
        ("nativehook", pids, "at most 64 processes"),
        ("hiperf-plugin", sampling("-s dwarf,65536"), "65528"),
        ("hiperf-plugin", sampling("-f 100001"), "100000"),
    ] {
        let mut capture = capped(&site, "hiprofiler_cmd", &["-c", "-", "-t", "1", "-o", "trace"]);
        capture.input(plugin_config(plugin, 0, &config)).run().fails_with(message);
    }
}
