//! Every built-in plugin and example is recorded on this machine, and must replay to the same bytes.
//! Under `cargo xtask cross-check` it must do so on aarch64 and armv7 too.

use std::ffi::OsStr;
use std::fs;

use hiprofiler_manifest::{MANIFEST_FILE, Manifest};

use super::{plugin_test, run_until};
use crate::support::*;

/// Those with a test of their own below.
const COVERED: [&str; 16] = [
    "calls-plugin",
    "cpu-plugin",
    "diskio-plugin",
    "ftrace-plugin",
    "heap-sizes",
    "hilog-plugin",
    "interrupts",
    "memory-plugin",
    "nativehook",
    "network-plugin",
    "page-faults",
    "process-plugin",
    "psi",
    "runqueue-latency",
    "slow-slice",
    "threads-plugin",
];
const RECORD: [&str; 6] = ["--record", "cassette", "--raw", "live", "--interval", "50"];

/// Records until `wanted` is among the records, with `provoke` run over and over meanwhile.
#[track_caller]
fn check(plugin: impl AsRef<OsStr>, config: &str, wanted: &str, provoke: impl Fn(&Site)) {
    let site = Site::new();
    let mut running = plugin_test(&site, &plugin, &RECORD).args(["--duration", "1h", "--config", config]).start();
    wait_until(wanted, || {
        provoke(&site);
        running.stdout().contains(wanted) || running.child.try_wait().unwrap().is_some()
    });
    assert!(running.child.try_wait().unwrap().is_none(), "it ended by itself: {}", running.stderr());
    running.signal(Signal::INT);
    assert_replays(&site, plugin.as_ref(), &running.wait().ok());
}

#[track_caller]
fn assert_replays(site: &Site, plugin: &OsStr, live: &Finished) {
    let bytes = fs::read(site.path("live")).unwrap();
    let assert_same_with = |arguments: &[&str]| {
        let replayed = plugin_test(site, plugin, &["--replay", "cassette", "--raw", "again"]).args(arguments).run();
        assert_eq!(replayed.status, live.status, "{}", replayed.stderr);
        // Not `assert_eq!`, which would print megabytes.
        assert!(fs::read(site.path("again")).unwrap() == bytes, "the bytes differ: {}", replayed.stderr);
        assert_eq!(replayed.stdout.lines().count(), live.stdout.lines().count());
        fs::remove_file(site.path("again")).unwrap();
    };
    assert_same_with(&[]);
    for arch in ["aarch64", "arm"] {
        let Ok(worker) = std::env::var(format!("HIPROFILER_WORKER_{arch}")) else { continue };
        let emulator = hiprofiler_skip::find_program(&format!("qemu-{arch}")).unwrap();
        assert_same_with(&["--internal-worker-command", emulator.to_str().unwrap(), &worker]);
        let (name, records) = (plugin.to_str().unwrap().rsplit('/').next().unwrap(), live.stdout.lines().count());
        eprintln!("{name}: {records} records, {} bytes, the same on {arch}", bytes.len());
    }
}

fn nothing(_: &Site) {}

fn own_pid() -> String {
    format!("pid: {}", std::process::id())
}

fn render_frames(site: &Site) {
    site.command(markers::demo()).args(["--frames", "5"]).run().ok();
}

#[test]
fn memory() {
    let config = "report_sysmem_mem_info: true sys_meminfo_counters: PMEM_MEM_TOTAL report_sysmem_vmem_info: true \
                  sys_vmeminfo_counters: VMEMINFO_PGFAULT report_process_mem_info: true report_smaps_mem_info: true";
    check("memory-plugin", &format!("{config} {}", own_pid()), "smapinfo", nothing);
}

#[test]
fn cpu() {
    check("cpu-plugin", &own_pid(), "thread_info", nothing);
}

#[test]
fn process() {
    check("process-plugin", "report_process_tree: true report_cpu: true", "cpu_usage", nothing);
}

#[test]
fn diskio() {
    check("diskio-plugin", "report_io_stats: IO_REPORT_EX", "timestamp", nothing);
}

#[test]
fn network() {
    check("network-plugin", "", "network_system_info", nothing);
}

#[test]
fn ftrace() {
    require_root!();
    let config = r#"ftrace_events: ["sched/sched_switch", "sched/sched_process_exec", "syscalls/sys_enter_exit_group"]
                    hitrace_categories: "ace" hitrace_apps: "frames_demo""#;
    check("ftrace-plugin", config, "FlushVsync", render_frames);
}

#[test]
fn heap() {
    require_root!();
    let site = Site::new();
    let mut busy = site.command(workload("heap_hazards")).args(["threads", "never"]).start();
    busy.wait_for_text("ready");
    let config = format!("pid: {}", busy.pid());
    check("nativehook", &format!("{config} callframe_compress: true blocked: true"), "free_event", nothing);
    check(built_plugin("plugins-wasm/examples/heap-sizes"), &config, "buckets", nothing);
}

#[test]
fn calls() {
    require_root!();
    let site = Site::new();
    let sleeper = site.command("sh").args(["-c", "while sleep 0.05; do :; done"]).start();
    check("calls-plugin", &format!("syscalls: true pids: {}", sleeper.pid()), "nanosleep", nothing);
}

#[test]
fn threads() {
    require_root!();
    let site = Site::new();
    let sleeper = site.command("sleep").arg("3600").start();
    check("threads-plugin", &format!("pids: {}", sleeper.pid()), "nanosleep", nothing);
}

#[test]
fn kernel_log() {
    require_root!();
    require_program!("ip");
    check("hilog-plugin", "", "hpreplay", |site| crate::kernel_log::provoke_lines(site, "hpreplay"));
}

#[test]
fn every_streaming_probe_from_c() {
    require_root!();
    require_program!("clang-19");
    require_program!("ip");
    let (site, plugin) = (Site::new(), &built_plugin("tests/plugins/c-probes"));
    let exit = |site: &Site| _ = site.command("/bin/sh").args(["-c", "exit 42"]).run();
    for wanted in ["\"/bin/sh\"", "\"exit 42\""] {
        check(plugin, "probe: PROBE_TRACEPOINTS", wanted, exit);
    }
    check(plugin, "probe: PROBE_MARKERS", "H:FlushVsync", render_frames);
    check(plugin, "probe: PROBE_KERNEL_LOG", "hpfromc", |site| crate::kernel_log::provoke_lines(site, "hpfromc"));
    let busy = site.command(workload("steps")).arg("100000").start();
    check(plugin, &format!("probe: PROBE_SAMPLES pid: {}", busy.pid()), "\"compute\"", nothing);
    check(plugin, &format!("probe: PROBE_HEAP pid: {}", busy.pid()), "\"leak_a_block\"", nothing);
}

#[test]
fn page_faults() {
    let start_one = |site: &Site| _ = site.command("sleep").arg("0.2").run();
    check(built_plugin("plugins-wasm/examples/page-faults"), "", "\"sleep\"", start_one);
}

#[test]
fn pressure() {
    require!(fs::read("/proc/pressure/cpu").is_ok(), "this kernel has no pressure stall information");
    check(built_plugin("plugins-wasm/examples/psi"), "", "\"cpu\"", nothing);
}

#[test]
fn runqueue_latency() {
    require_root!();
    check(built_plugin("plugins-wasm/examples/runqueue-latency"), "", "buckets", nothing);
}

#[test]
fn slow_slice() {
    require_root!();
    check(
        built_plugin("plugins-wasm/examples/slow-slice"),
        "budget_ms: 0.0001 apps: 'frames_demo'",
        "overruns",
        render_frames,
    );
}

#[test]
fn interrupts() {
    require_program!("clang-19");
    check(built_plugin("plugins-wasm/examples/interrupts"), "", "TIMER", nothing);
}

#[test]
fn floats_and_a_trap_in_c() {
    require_program!("clang-19");
    let plugin = built_plugin("tests/plugins/c-sdk");
    check(&plugin, "values { real: nan single: 1e-40 }", "NaN", nothing);
    let site = Site::new();
    let live = plugin_test(&site, &plugin, &RECORD).args(["--config", "fault: FAULT_ASSERT"]).run();
    assert_replays(&site, plugin.as_ref(), &live.fails_with("Assertion failed"));
}

/// Such a plugin may write nothing, or refuse the empty config. Its replay must do the same.
#[test]
fn any_other_plugin_with_an_empty_config() {
    let mut found = Vec::new();
    for parent in ["plugins-wasm/builtin", "plugins-wasm/examples"] {
        for folder in fs::read_dir(repository(parent)).unwrap().map(Result::unwrap) {
            let Ok(manifest) = fs::read_to_string(folder.path().join(MANIFEST_FILE)) else { continue };
            let Manifest { name, unwinder, .. } = Manifest::parse(&manifest).unwrap();
            // An unwinder needs its program: see `runtimes::`.
            if unwinder.is_none() && !COVERED.contains(&name.as_str()) {
                let source = format!("{parent}/{}", folder.file_name().display());
                let plugin = if parent.ends_with("builtin") { name.clone().into() } else { built_plugin(&source) };
                let site = Site::new();
                let live = plugin_test(&site, &plugin, &RECORD).args(["--duration", "0.2"]).run();
                assert_replays(&site, plugin.as_ref(), &live);
            }
            found.push(name);
        }
    }
    assert!(COVERED.iter().all(|name| found.iter().any(|found| found == name)), "{found:?}");
}

#[test]
fn what_root_recorded_replays_for_the_user_who_ran_sudo() {
    require_root!();
    const USER: u32 = 61_203;
    let (roots, users) = (Site::new(), Site::of_user(USER));
    let plugin = users.share(&built_plugin("plugins-wasm/examples/runqueue-latency"));
    plugin_test(&users, &plugin, &[]).run().fails_with("root");

    let mut record = plugin_test(&roots, &plugin, &["--interval", "50", "--record"]);
    record.arg(users.path("cassette")).envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, USER.to_string())));
    let live = run_until(&mut record, "buckets").ok();
    assert_eq!(plugin_test(&users, &plugin, &["--replay", "cassette"]).run().ok().stdout, live.stdout);
}
