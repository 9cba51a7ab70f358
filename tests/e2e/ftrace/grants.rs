//! A plugin gets the tracepoints, the processes and the addresses that it was granted, and no others.

use hiprofiler_manifest::Package;

use super::events::{events, in_full, records};
use super::*;

const EXAMPLE: &str = "runqueue-latency";

fn example() -> std::path::PathBuf {
    built_plugin("plugins-wasm/examples/runqueue-latency")
}

fn try_example(site: &Site) -> Finished {
    site.hiprofiler(&["record", "--duration", "1", "--plugin", EXAMPLE]).run()
}

#[test]
fn the_example_counts_one_wait_for_each_switch() {
    require_root!();
    let (_alone, site, mut pingpong) = (alone(), Site::new(), held_pingpong(5000));
    site.install(&example(), &["--processes", &format!("pid:{}", pingpong.pid())]);
    let capture = site.capture(&plugin_config(EXAMPLE, 50, "thread_names: ['ping', 'pong']"));
    release(&mut pingpong);
    let output = pingpong.wait().ok().stdout;
    let path = capture.path.clone();
    let trace = capture.stop();

    assert!(trace.plugin(EXAMPLE).losses.iter().all(|loss| loss.unit != "events"));
    let histograms = trace.records(EXAMPLE);
    let buckets = histograms.iter().flat_map(|histogram| histogram["buckets"].as_array().unwrap());
    let waits: u64 = buckets.map(|bucket| bucket["waits"].as_u64().unwrap()).sum();
    let switches: usize = players(&output).iter().map(|player| player.2).sum();
    // A thread may be switched before it has its name, and after it has read its count.
    assert!(waits.abs_diff(switches as u64) < 20, "{waits} waits and {switches} switches");
    let report = site.hiprofiler(&["report", "--json"]).arg(path).run().ok().stdout;
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["overview"]["histograms"][0]["count"],
        waits
    );
}

#[test]
fn an_event_that_was_not_granted_is_an_error_for_the_plugin() {
    require_root!();
    let site = Site::new();
    site.install(&example(), &["--tracepoints", "sched/sched_wak*"]);
    try_example(&site).fails_with("the plugin was not granted the kernel event sched/sched_switch");
    site.install(&example(), &["--deny", "processes"]);
    try_example(&site).fails_with("the plugin may observe no process");
}

#[test]
fn an_event_that_the_manifest_does_not_name_stops_the_plugin() {
    require_root!();
    let (site, mut file) = (Site::new(), std::fs::read(example()).unwrap());
    // The manifest is the file's last section.
    let at = file.windows(12).rposition(|part| part == b"sched_switch").unwrap();
    file[at] = b'x';
    assert!(Package::read(&file).unwrap().manifest.capabilities.tracepoints[0].matches("sched/xched_switch"));
    std::fs::write(site.path("other.wasm"), file).unwrap();
    site.install(&site.path("other.wasm"), &[]);
    try_example(&site)
        .fails_with("enabled the kernel event \"sched/sched_switch\", which its manifest does not ask for");
}

#[test]
fn a_narrowed_plugin_sees_no_other_process_event_or_address() {
    require_root!();
    let (site, mut inside, mut outside) = (Site::new(), held_pingpong(10), held_pingpong(10));
    let scope = format!("pid:{}", inside.pid());
    narrow(&site, &["--processes", &scope, "--tracepoints", "kmem/kmalloc", "--deny", "kernel-addresses"]);
    let capture = site.capture(&config(&["kmem/kmalloc", "sched/sched_switch"], "parse_ksyms: true"));
    let pid = inside.pid() as i32;
    release(&mut outside);
    release(&mut inside);
    outside.wait().ok();
    let [(_, ping, _), (_, pong, _)] = players(&inside.wait().ok().stdout);
    let trace = capture.stop();

    assert_contains(&warnings(&trace), "the plugin was not granted the kernel event sched/sched_switch");
    assert_contains(&warnings(&trace), "the trace has no kernel symbols");
    let events = events(&trace);
    assert!(events.iter().any(|(head, _)| head.tgid == pid));
    for (head, event) in events {
        assert!([pid, ping, pong].contains(&head.common.tid), "{head:?}");
        let allocation = &in_full(&event)["kmalloc_format"];
        assert_eq!(allocation["call_site"].as_u64().unwrap() >> 48, 1, "{allocation}");
        assert!(allocation["ptr"].as_u64().unwrap() >> 48 <= 1, "{allocation}");
    }
    assert!(records(&trace).flat_map(|record| record.names).all(|name| [pid, ping, pong].contains(&name.tid)));
}

#[test]
fn a_plugin_that_is_scoped_by_name_gets_every_event_of_a_brief_command() {
    require_root!();
    let (site, name) = (Site::new(), format!("app{}", std::process::id()));
    std::os::unix::fs::symlink("/bin/sh", site.path(&name)).unwrap();
    std::fs::write(site.path("signals"), "for n in $(seq 300); do kill -0 $$; done").unwrap();
    narrow(&site, &["--processes", &format!("name:{name}")]);
    let (app, plugin) = (format!("./{name}"), "ftrace-plugin: ftrace_events: 'syscalls/sys_enter_kill'");
    let among_others = format!("sh signals; {app} signals; sh signals");
    for command in [&[&app, "signals"][..], &["env", &app, "signals"], &["sh", "-c", &among_others]] {
        let trace = site.record(&[&["--plugin", plugin, "--"], command].concat()).finish();
        let records = trace.records("ftrace-plugin.generic");
        assert_eq!(records.iter().map(|record| entries(&record["events"]).len()).sum::<usize>(), 300, "{command:?}");
        assert_eq!(trace.plugin(PLUGIN).losses, []);
    }
}
