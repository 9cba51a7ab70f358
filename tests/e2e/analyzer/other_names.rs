//! Readers go by a record's message, and never by the name of its plugin.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::page::Viewer;
use crate::support::{CommandExt, Site, plugin_config, repository, require_root};

/// Each built-in plugin, and a config in which `PID` stands for the workload's.
const BUILT_IN: [(&str, &str); 9] = [
    ("cpu-plugin", "report_process_info: true"),
    ("diskio-plugin", ""),
    ("ftrace-plugin", "ftrace_events: ['sched/sched_switch', 'timer/tick_stop']"),
    ("hilog-plugin", ""),
    ("hiperf-plugin", "record_args: '-p PID -e sw-cpu-clock -f 100 --call-stack fp'"),
    (
        "memory-plugin",
        "report_sysmem_mem_info: true sys_meminfo_counters: PMEM_MEM_FREE report_process_mem_info: true pid: PID",
    ),
    ("nativehook", "pid: PID"),
    ("network-plugin", ""),
    ("process-plugin", "report_process_tree: true"),
];

/// As long as the name and in the same order, so that one can replace the other anywhere.
fn other(name: &str) -> String {
    format!("{}9", &name[..name.len() - 1])
}

fn replace(bytes: &mut [u8], from: &str, to: &str) {
    let (from, to) = (from.as_bytes(), to.as_bytes());
    for at in 0..bytes.len() {
        if bytes[at] == from[0] && bytes[at..].starts_with(from) {
            bytes[at..at + from.len()].copy_from_slice(to);
        }
    }
}

/// The overview, the page's lanes and a systrace, as one text each.
fn read(site: &Site, trace: &Path) -> [String; 3] {
    let mut report: Value = site.hiprofiler(&["report", "--json"]).arg(trace).run().ok().stdout.parse().unwrap();
    // The tables of a plugin's own fields are named after it.
    report["overview"]["sources"].take();
    let outline = Viewer::start(site.hiprofiler(&["view"]).arg(trace)).get("traces/1");
    let systrace = site.hiprofiler(&["export", "--format", "systrace", "-o", "-"]).arg(trace).run().ok().stdout;
    [report.to_string(), outline["lanes"].to_string(), systrace]
}

#[test]
fn the_built_in_plugins_under_other_names_give_the_same_reports_and_pages() {
    require_root!();
    let site = Site::new();
    let script = "import time\nwhile True: [bytearray(9999) for _ in range(999)]; time.sleep(0.01)";
    let app = site.command("python3").args(["-c", script]).start();
    let mut config = String::new();
    for (name, own_config) in BUILT_IN {
        let mut file = fs::read(repository(&format!("plugins-wasm/dist/{name}.wasm"))).unwrap();
        replace(&mut file, &format!("name = {name:?}"), &format!("name = {:?}", other(name)));
        // Only upstream's own may name a file in a field that does not say so.
        replace(&mut file, "field = \"file_name\"", "default = \"events1\"");
        replace(&mut file, "\ncopy_field", "\n#opy_field");
        replace(&mut file, "\nsplit_copy_field", "\n#plit_copy_field");
        fs::write(site.path("plugin.wasm"), file).unwrap();
        site.install(&site.path("plugin.wasm"), &[]);
        config += &plugin_config(&other(name), 100, &own_config.replace("PID", &app.pid().to_string()));
    }
    let capture = site.capture(&config);
    crate::kernel_log::provoke_lines(&site, "renamed0");
    BUILT_IN.iter().for_each(|(name, _)| capture.wait_for_records(&other(name), 1));
    capture.wait_for_records(&other("cpu-plugin"), 5);
    let renamed = capture.stop().path;
    drop(app);

    let as_built_in = |mut bytes: Vec<u8>| {
        BUILT_IN.iter().for_each(|(name, _)| replace(&mut bytes, &other(name), name));
        bytes
    };
    let found = read(&site, &renamed).map(|text| String::from_utf8(as_built_in(text.into())).unwrap());
    fs::write(site.path("usual"), as_built_in(fs::read(&renamed).unwrap())).unwrap();
    for (found, expected) in found.iter().zip(read(&site, &site.path("usual"))) {
        let differs =
            found.split([',', '\n']).zip(expected.split([',', '\n'])).find(|(found, expected)| found != expected);
        assert_eq!((differs, found.len()), (None, expected.len()));
    }
    let lanes: Vec<Value> = serde_json::from_str(&found[1]).unwrap();
    for kind in ["cpu", "state", "samples", "heap", "log"] {
        assert!(lanes.iter().any(|lane| lane["kind"] == kind), "no lane of {kind}");
    }
    for name in ["cpu.total_load", "disk.read", "network.sent", "mem.rss", "sys.mem.free"] {
        assert!(lanes.iter().any(|lane| lane["name"] == name), "no lane called {name}");
    }
    assert_ne!(super::rows(&site, &renamed, "SELECT count(*) FROM live_process"), ["0"]);
}

#[test]
fn the_analyzer_names_no_built_in_plugin() {
    let mut waiting = vec![repository("analyzer")];
    let mut checked = 0;
    while let Some(path) = waiting.pop() {
        // The benchmark writes one of upstream's traces, and the control page is no reader.
        if ["bench", "control", "dist", "node_modules", "tests"].iter().any(|name| path.ends_with(name)) {
            continue;
        } else if path.is_dir() {
            waiting.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if let Ok(text) = fs::read_to_string(&path) {
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let naming: Vec<_> = code.filter(|line| BUILT_IN.iter().any(|(name, _)| line.contains(name))).collect();
            assert!(naming.is_empty(), "{}: {naming:?}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 100);
}
