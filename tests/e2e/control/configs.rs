use std::fs;

use serde_json::{Value, json};

use super::{Control, site_with_showcase};
use crate::support::*;

#[test]
fn a_check_gives_errors_and_warnings_with_their_places() {
    let site = site_with_showcase();
    let control = Control::start(&site);
    let check = |text: &str| control.ok("POST config/check", &[], text);

    let wrong = check("plugin_configs {\n  plugin_name: 'puppet'\n  config_data { padding: 'x' }\n}");
    let finding = &wrong["findings"][0];
    assert!(wrong["entries"].is_null() && finding["is_error"] == true, "{wrong}");
    assert_eq!([&finding["line"], &finding["column"]], [3, 26]);

    let misspelt = check(&plugin_config("puppet", 0, r"tagg: 'a' big: 0xffffffffffffffff blob: '\377'"));
    assert_contains(misspelt["findings"][0]["message"].as_str().unwrap(), "did you mean `tag`?");
    let read = json!([{"name": "big", "word": "18446744073709551615"}, {"name": "blob", "word": r#""\xff""#}]);
    assert_eq!(entry(&misspelt["entries"][0]["block"], "name", "config_data")["block"], read);

    let twice = check(&plugin_config("puppet", 10, "").repeat(2));
    assert!(twice["findings"][0]["is_error"] == true && twice["findings"][0]["line"].is_null(), "{twice}");
}

#[test]
fn presets_are_the_configs_of_record_for_the_target() {
    let site = Site::new();
    let control = Control::start(&site);
    let field = |configs: &Value, index: usize, name: &str| {
        entry(&entry(&configs[index]["block"], "name", "config_data")["block"], "name", name)
    };
    let wish = json!({"presets": ["heap", "samples"], "pids": [41]});
    let configs = control.ok("POST config/preset", &[], wish.to_string());
    let sampling = field(&configs, 0, "sampling");
    assert_eq!(
        ["pids", "call_graph"].map(|name| entry(&sampling["block"], "name", name)["word"].clone()),
        ["41", "DWARF"]
    );
    assert_eq!(field(&configs, 1, "expand_pids")["word"], "41");

    let configs = control.ok("POST config/preset", &[], json!({"presets": ["syscalls"], "pids": [41]}).to_string());
    assert_eq!(field(&configs, 0, "pids")["word"], "41");

    let wish = json!({"presets": ["scheduling", "frames", "markers", "memory", "load"]});
    let configs = control.ok("POST config/preset", &[], wish.to_string());
    let names: Vec<_> = entries(&configs).iter().map(|config| config["block"][0]["text"].as_str().unwrap()).collect();
    assert_eq!(names, ["hiperf", "ftrace", "memory", "cpu", "diskio", "network"].map(|name| format!("{name}-plugin")));
    control.refuses("POST config/preset", &[], r#"{"presets": ["heap"]}"#, "pick a process");

    site.install(&puppet::variant(&site, &[("[capabilities]", "[presets.heap]\ntitle = 'Heap'\n[capabilities]")]), &[]);
    let presets = control.get("plugins", &[])["presets"].take();
    assert_eq!(entry(&presets, "id", "frames")["plugins"], json!(["ftrace-plugin", "hiperf-plugin"]));
    assert_eq!(entry(&presets, "id", "heap")["plugins"], json!(["nativehook"]));
    assert_eq!(entry(&presets, "id", "puppet/heap")["title"], "Heap (puppet)");
    let configs = control.ok("POST config/preset", &[], r#"{"presets": ["puppet/heap"]}"#);
    assert_eq!(configs[0]["block"][0]["text"], "puppet");
}

#[test]
fn a_saved_config_is_a_file_for_hiprofiler_cmd_and_is_replaced_only_when_asked() {
    let site = Site::new();
    let control = Control::start(&site);
    let text = format!("# 内存\n{}", meminfo_config());
    let saved = control.ok("PUT configs/file", &[("name", "my config")], &text);
    let path = site.home().join("configs/my config.pbtxt");
    assert_eq!(control.get("configs", &[]), json!([{"name": "my config.pbtxt", "path": path}]));
    site.hiprofiler_cmd(&["--check", "-c", saved["path"].as_str().unwrap()]).run().ok();

    control.refuses("PUT configs/file", &[("name", "my config")], "other", "already a config");
    control.refuses("PUT configs/file", &[("name", "big")], vec![b' '; 5 << 20], "hardly a config");
    for name in ["../settings.toml", ".hidden", "", "a\nb"] {
        control.refuses("PUT configs/file", &[("name", name)], "x", "cannot name a file");
        control.refuses("GET configs/file", &[("name", name)], "", "cannot name a file");
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    control.ok("PUT configs/file", &[("name", "my config"), ("replace", "true")], "unfinished {");
    assert_eq!(control.get("configs/file", &[("name", "my config.pbtxt")]), "unfinished {");
    control.ok("DELETE configs/file", &[("name", "my config.pbtxt")], "");
    assert_eq!(fs::read_dir(site.home().join("configs")).unwrap().count(), 0);

    let of_notepad = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    fs::write(path.with_file_name("a.txt"), Vec::from_iter(of_notepad.encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    assert_eq!(control.get("configs/file", &[("name", "a.txt")]), text);
    fs::write(path.with_file_name("b.txt"), b"plugin_configs { plugin_name: 'caf\xe9' }").unwrap();
    control.refuses("GET configs/file", &[("name", "b.txt")], "", "b.txt: line 1");
}
