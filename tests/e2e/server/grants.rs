//! What a grant keeps from a plugin that probes, and what a killed daemon leaves.

use std::os::unix::fs::FileExt;

use super::*;

#[test]
fn a_plugin_gets_only_the_probes_arguments_and_processes_of_its_grant() {
    require_root!();
    let site = site();
    let install = |narrowing: &[&str]| {
        site.install(&repository("plugins-wasm/dist/calls-plugin.wasm"), &[&["--replace-built-in"], narrowing].concat())
    };
    let record =
        |function: &str| hiprofiler(&site, &format!("record --probe uprobe:./app:{function} -- ./app serve 3")).run();
    install(&["--deny", "probes"]);
    record("handle").fails_with("not among the probes that the plugin was granted");

    install(&["--probes", &format!("uprobe:{}:ser*", site.path("app").display()), "--deny", "arguments"]);
    record("handle").fails_with("not among the probes that the plugin was granted");
    record("serve").ok();
    assert_eq!(rows(&site, "SELECT name, coalesce(args, '') FROM track_slices"), ["serve|"]);

    install(&["--processes", "cgroup:/no-such-group"]);
    record("handle").fails_with("may observe");
}

#[test]
fn plugin_test_asks_before_it_lets_a_strangers_plugin_probe() {
    let site = Site::new();
    let plugin = puppet::variant(&site, &[("snapshots = true", "probes = ['uprobe:*:SSL_write']\narguments = true")]);
    let test = || {
        let mut test = hiprofiler(&site, "plugin test --duration 0.1");
        test.arg(&plugin);
        test
    };
    assert_contains(&test().run().fails_with("pass --yes").stderr, "SSL_write");
    test().arg("--yes").run().ok();
}

/// Of its own file, as they are in its memory.
pub fn code_of(pid: u32) -> Vec<u8> {
    let maps = read_proc(&format!("{pid}/maps"));
    let range = maps.lines().find(|line| line.contains("r-xp") && line.ends_with("/app")).unwrap();
    let [from, to] = [0, 1].map(|at| u64::from_str_radix(range.split(['-', ' ']).nth(at).unwrap(), 16).unwrap());
    let mut code = vec![0; (to - from) as usize];
    std::fs::File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, from).unwrap();
    code
}

#[test]
fn a_killed_daemon_leaves_no_probe_in_the_kernel_or_in_the_target() {
    require_root!();
    let site = site();
    let daemon = site.daemon(&[]);
    let [mut target, other] = [(); 2].map(|()| held(&mut site.command("./app"), "serve 3"));
    let (pid, tracefs) = (target.0.pid(), hiprofiler_ftrace_probe::Tracefs::open().unwrap());
    let (code, own) = (code_of(pid), format!("_{}_", daemon.process.pid()));
    let is_defined = || tracefs.read("dynamic_events").unwrap().contains(&own);
    let _record = begin(&site, &format!("--probe uprobe:./app:handle -p {pid}"));
    assert!(is_defined() && code_of(pid) != code && code_of(other.0.pid()) == code);
    daemon.process.signal(Signal::KILL);
    wait_until("the probes to go", || !is_defined() && code_of(pid) == code);
    assert_eq!(target.play().stdout, "ready\ndone\n");
}
