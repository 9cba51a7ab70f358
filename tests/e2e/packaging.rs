//! What goes into the packages: the systemd unit, the man pages and the completions.

use std::fs;
use std::os::unix::process::CommandExt as _;

use crate::support::markers::{Held, demo};
use crate::support::*;

const UNIT: &str = "xtask/packaging/hiprofilerd.service";
const APP_USER: u32 = 61_140;

/// The words of every line of the unit that has this key.
fn setting(key: &str) -> Vec<String> {
    let unit = fs::read_to_string(repository(UNIT)).unwrap();
    let values = unit.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    values.flat_map(str::split_whitespace).map(Into::into).collect()
}

/// The daemon under the unit's capabilities and read-only file systems, set up as systemd would.
fn daemon_as_in_the_unit(site: &Site) -> Daemon {
    let capabilities = setting("CapabilityBoundingSet").join(",").replace("CAP_", "+").to_lowercase();
    assert_eq!([setting("ProtectSystem"), setting("NoNewPrivileges")].concat(), ["strict", "yes"]);
    let script = format!(
        r#"for kept in "$HIPROFILER_HOME" "$(realpath "$HIPROFILER_HOME/cache/machine-code")"; do
               mount --bind "$kept" "$kept" && spared+=(-e "$kept")
           done
           for place in $(findmnt --list --noheadings --output TARGET | grep -vE '^/(dev|proc)(/|$)' | grep -vxF "${{spared[@]}}"); do
               mount -o remount,bind,ro "$place" || true
           done
           for place in {}; do
               place=${{place#-}}
               if [ -w "$place" ]; then mount --rbind -o ro "$place" "$place"; fi
           done
           test ! -w /etc -a ! -w /tmp -a ! -w /sys/kernel
           exec setpriv --no-new-privs --bounding-set=-all,{capabilities} "$0" --listen 127.0.0.1:0"#,
        setting("ReadOnlyPaths").join(" ")
    );
    let mut command = site.command("unshare");
    let mut process = command.args(["--mount", "bash", "-ec", &script]).arg(site.program("hiprofilerd")).start();
    process.wait_for_text("listening on");
    let kept = u64::from_str_radix(&proc_status(process.pid(), "CapEff").unwrap(), 16).unwrap();
    assert_eq!(kept.count_ones() as usize, setting("CapabilityBoundingSet").len());
    Daemon { process, port: 0 }
}

#[test]
fn every_probe_records_another_users_process_under_the_units_restrictions() {
    require_root!();
    let site = Site::new();
    site.settings(&format!("group = {APP_USER}"));
    let daemon = daemon_as_in_the_unit(&site);
    let mut app = Held::demo(
        site.command(site.share(&demo())).args(["--late", "5:compute", "--frames", "20"]).uid(APP_USER).gid(APP_USER),
    );
    let pid = app.0.pid().to_string();
    let mut server = site.command(site.share(&workload("leaky_server")));
    let mut server = server.args(["go", "20"]).uid(APP_USER).gid(APP_USER).start();
    server.wait_for_text("ready");
    let both = format!("{pid},{}", server.pid());
    let capture = site.record(&["--frames", "--heap", "--memory", "--plugin", "hilog-plugin", "-p", &both]);

    let workers = daemon.process.children();
    assert!(workers.len() >= 5, "the capture runs in another daemon");
    assert!(workers.iter().any(|&worker| proc_status(worker, "Uid").is_some_and(|ids| ids.starts_with("65534"))));
    let trace = capture.path.to_str().unwrap().to_owned();
    app.release();
    fs::write(site.path("go"), "").unwrap();
    let recorded = capture.finish();
    for plugin in ["ftrace-plugin", "hiperf-plugin", "nativehook", "memory-plugin", "hilog-plugin"] {
        assert_eq!(recorded.plugin(plugin).failure, "", "{plugin}");
    }
    for rows in [
        format!("slices WHERE name = 'FlushVsync' AND pid = {pid}"),
        format!("running WHERE pid = {pid}"),
        format!("counters WHERE pid = {pid} AND source = 'memory-plugin'"),
        "native_hook WHERE heap_size = 48".into(),
    ] {
        let query = format!("SELECT count(*) > 0 FROM {rows}");
        assert!(
            site.hiprofiler(&["query", &trace, &query, "--format", "csv"]).run().ok().stdout.ends_with("\n1\n"),
            "{rows}"
        );
    }
    assert_contains(&site.hiprofiler(&["report", &trace, "--children"]).run().ok().stdout, "measure_long_text");
    wait_until("the workers to end", || workers.iter().all(|&worker| is_gone(worker)));
}

#[test]
fn systemd_accepts_the_unit_and_gives_it_no_seccomp_filter() {
    require_program!("systemd-analyze");
    let site = Site::new();
    let start = format!("ExecStart={}", site.program("hiprofilerd").display());
    let unit = fs::read_to_string(repository(UNIT)).unwrap().replace("ExecStart=hiprofilerd", &start);
    fs::write(site.path("hiprofilerd.service"), unit).unwrap();
    let verified = site.command("systemd-analyze").args(["verify", "--man=no", "./hiprofilerd.service"]).run().ok();
    assert!(!verified.stderr.contains("hiprofilerd.service"), "{}", verified.stderr);

    let filtering = "SystemCallFilter SystemCallArchitectures RestrictAddressFamilies RestrictNamespaces RestrictRealtime \
        RestrictSUIDSGID LockPersonality MemoryDenyWriteExecute PrivateDevices ProtectClock ProtectHostname \
        ProtectKernelLogs ProtectKernelModules ProtectKernelTunables";
    assert_eq!(filtering.split(' ').find(|key| !setting(key).is_empty()), None, "the unit says why not");
}

#[test]
fn man_pages_and_completions_cover_the_commands_and_their_options() {
    let site = Site::new();
    site.hiprofiler(&["generate", "share"]).run().ok();
    let read = |path: &str| fs::read_to_string(site.path("share").join(path)).unwrap().replace('\\', "");
    for (file, part) in [
        ("man/man1/hiprofiler.1", "hiprofiler-record(1)"),
        ("man/man1/hiprofiler-plugin-install.1", "--reset-grant"),
        ("man/man1/hiprofiler_cmd.1", "--nonblock"),
        ("man/man1/hiprofilerd.1", "--no-auth"),
        ("zsh/site-functions/_hiprofiler", "--trace-offcpu"),
        ("fish/vendor_completions.d/hiprofilerd.fish", "no-auth"),
    ] {
        assert_contains(&read(file), part);
    }
    let complete = ". share/bash-completion/completions/hiprofiler
        COMP_WORDS=(hiprofiler record --tr) COMP_CWORD=2
        _hiprofiler hiprofiler --tr record
        echo ${COMPREPLY[*]}";
    assert_eq!(site.shell(complete).run().ok().stdout, "--trace-offcpu\n");
}
