use std::fs;

use serde_json::json;

use super::Control;
use crate::support::*;

#[test]
fn a_review_installs_nothing_and_the_grant_is_never_more_than_was_asked_or_given() {
    let site = Site::new();
    let control = Control::start(&site);
    let (file, name) = (fs::read(puppet::file()).unwrap(), ("name", "p.wasm"));
    let reviewed = control.ok("POST plugins/review", &[name], &file);
    assert_eq!(reviewed["digest"], hiprofiler_manifest::digest(&file));
    assert_eq!(entry(&reviewed["asks"], "key", "snapshots")["words"], "ask the flight recorder for snapshots");
    control.refuses("PUT plugins", &[name], &file, "only with a grant");
    control.refuses("PUT plugins", &[name, ("grant", r#"{"files": ["/etc/x"]}"#)], &file, "only under /proc and /sys");
    assert!(!site.home().join("plugins/puppet.toml").exists());

    let grant = json!({"files": ["/proc/loadavg", "/proc/stat"], "kernel_log": true, "cpu_percent": 7}).to_string();
    let allowed =
        json!(["read the files /proc/loadavg", "use 64 MiB of memory", "use 7% of one CPU", "write 8 MiB a second"]);
    assert_eq!(control.ok("POST plugins/review", &[name, ("grant", &grant)], &file)["review"]["allowed"], allowed);
    control.ok("PUT plugins", &[name, ("grant", &grant)], &file);
    let listed = entry(&control.get("plugins", &[])["plugins"], "name", "puppet");
    assert_eq!(listed["allowed"], allowed);
    assert_eq!(entry(&listed["schema"][0], "name", "tag")["help"], "Copied into each record.");

    let upgrade = puppet::variant(&site, &[("snapshots = true", "snapshots = true\nmarkers = true")]);
    let reviewed = control.ok("POST plugins/review", &[name], fs::read(upgrade).unwrap());
    assert_eq!(reviewed["installed_version"], "1.0.0");
    assert_eq!(reviewed["review"]["gained"], json!(["read the trace markers of apps"]));

    control.ok("DELETE plugins", &[("name", "puppet")], "");
    assert!(entries(&control.get("plugins", &[])["plugins"]).iter().all(|plugin| plugin["built_in"] == true));
    control.refuses("DELETE plugins", &[("name", "cpu-plugin")], "", "built");
}

#[test]
fn other_files_and_reserved_names_are_refused() {
    let site = Site::new();
    site.settings("[limits]\nupload_mib = 1");
    let control = Control::start(&site);
    let name = ("name", "p.wasm");
    control.refuses("POST plugins/review", &[name], "text", "p.wasm is not a usable plugin: it is not WebAssembly");
    control.refuses("POST plugins/review", &[name], vec![0; 3 << 20], "over the limit of 1.0 MiB");
    let impostor = fs::read(puppet::variant(&site, &[("name = \"puppet\"", "name = \"cpu-plugin\"")])).unwrap();
    assert_eq!(control.ok("POST plugins/review", &[name], &impostor)["is_reserved"], true);
    control.refuses("PUT plugins", &[name, ("grant", "{}")], &impostor, "name of a built-in");
}

#[test]
fn every_field_of_a_built_in_plugins_config_has_help() {
    let site = Site::new();
    let listed = Control::start(&site).get("plugins", &[]);
    assert!(entries(&listed["plugins"]).len() >= 9);
    for plugin in entries(&listed["plugins"]) {
        for field in entries(&plugin["schema"][0]) {
            assert_ne!(field["help"], "", "{} of {}", field["name"], plugin["name"]);
        }
    }
}
