//! What an installed plugin reaches through the file probe, and the PSI example.

use std::fs;
use std::path::Path;

use crate::support::*;

const DENIED: &str = "ErrorKind::Denied";

/// What tests/plugins/file-reader gets for each path.
fn answers(site: &Site, paths: &[String]) -> (Vec<String>, Trace) {
    let trace = sample_around(site, &[("file-reader", &format!("paths: {paths:?}"))], || ());
    let answers = entries(&trace.records("file-reader")[0]["answers"]).iter();
    (answers.map(|answer| answer.as_str().unwrap().to_owned()).collect(), trace)
}

#[test]
fn the_widest_grant_reaches_no_environment_or_memory_and_escapes_through_no_link() {
    const SECRET: &str = "only-for-the-child";
    let site = Site::new();
    site.install(&built_plugin("tests/plugins/file-reader"), &[]);
    // Under a name that the probe would serve in /proc.
    let bait = site.path("status");
    fs::write(&bait, SECRET).unwrap();
    let child = Loads::from(site.command(workload("loads")).env("KEY", SECRET));
    let pid = child.pid();

    let through_root = format!("root{}", bait.display());
    let leaks = ["environ", "cwd/status", &through_root];
    let others = ["mem", "auxv", "pagemap", "stack", "exe", "fd/1", "fdinfo/1/x"];
    let mut paths = Vec::new();
    for folder in [format!("{pid}"), format!("{pid}/task/{pid}")] {
        leaks.iter().for_each(|name| assert_contains(&read_proc(&format!("{folder}/{name}")), SECRET));
        paths.extend(leaks.iter().chain(&others).map(|name| format!("/proc/{folder}/{name}")));
    }
    paths.extend(["/proc/self/environ", "/proc/thread-self/maps", "/proc/kcore", "/proc/kmsg"].map(String::from));
    let denied = paths.len();
    paths.extend([format!("/proc/{pid}/net/stat/../../environ"), format!("/proc/{pid}/comm")]);

    let (answers, trace) = answers(&site, &paths);
    assert_eq!(answers, [vec![DENIED; denied], vec!["ErrorKind::Invalid", "loads\n"]].concat());
    assert!(!String::from_utf8_lossy(&fs::read(&trace.path).unwrap()).contains(SECRET));
}

#[test]
fn a_narrowed_grant_holds_for_files_and_processes() {
    let site = Site::new();
    let (inside, outside) = (Loads::start(&site), Loads::start(&site));
    let narrowing = ["--files", "/proc/[pid]/comm,/proc/kallsyms", "--deny", "kernel-addresses", "--processes"];
    site.install(
        &built_plugin("tests/plugins/file-reader"),
        &[&narrowing[..], &[&format!("pid:{}", inside.pid())]].concat(),
    );
    let paths = [(inside.pid(), "comm"), (inside.pid(), "status"), (outside.pid(), "comm")];
    let paths = paths.iter().map(|(pid, name)| format!("/proc/{pid}/{name}")).chain(["/proc/kallsyms".into()]);
    assert_eq!(answers(&site, &Vec::from_iter(paths)).0, ["loads\n", DENIED, DENIED, DENIED]);
}

fn stalled_us(file: &Path) -> u64 {
    fs::read_to_string(file).unwrap().lines().next().unwrap().rsplit_once("total=").unwrap().1.parse().unwrap()
}

#[test]
fn the_psi_example_records_the_stalls_of_the_machine_and_of_a_cgroup() {
    require_root!();
    require_program!("taskset");
    let root = Cgroup::root_with("cpu.pressure");
    require!(root.is_some(), "it needs cgroup v2 with pressure stall information");
    let site = Site::new();
    site.install(&built_plugin("plugins-wasm/examples/psi"), &[]);
    let name = format!("hiprofiler test {}", std::process::id());
    let cgroup = Cgroup::new(root.unwrap().join(&name));

    let machine_before = stalled_us(Path::new("/proc/pressure/cpu"));
    let trace = sample_around(&site, &[("psi", &format!("cgroups: ['/{name}', 'no such group']"))], || {
        // Two spinners on one CPU: each waits while the other runs.
        let script = r#"echo $$ > "$0/cgroup.procs"; for n in 1 2; do echo spin 100 | taskset -c $1 "$2" & done; wait"#;
        let cpu = rustix::thread::sched_getcpu().to_string();
        site.command("sh").args(["-c", script]).arg(&cgroup.0).arg(cpu).arg(workload("loads")).run().ok();
    });

    let total_us = |cgroup: &str| {
        let is_it =
            |line: &&serde_json::Value| [&line["cgroup"], &line["resource"], &line["kind"]] == [cgroup, "cpu", "some"];
        let samples = trace.records("psi").into_iter();
        Vec::from_iter(
            samples.map(|sample| number(&entries(&sample["pressures"]).iter().find(is_it).unwrap()["total_us"])),
        )
    };
    let in_cgroup = stalled_us(&cgroup.0.join("cpu.pressure"));
    assert!(in_cgroup > 0);
    assert_eq!(total_us(&format!("/{name}")), [0, in_cgroup]);
    let machine = total_us("/");
    assert!(
        machine_before <= machine[0]
            && machine[0] < machine[1]
            && machine[1] <= stalled_us(Path::new("/proc/pressure/cpu"))
    );
    assert_contains(&trace.stderr, "leaving out the cgroup /no such group");
}
