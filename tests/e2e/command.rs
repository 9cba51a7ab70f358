//! `hiprofiler_cmd`, as upstream's users and its IDE drive it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt as _;

use hiprofiler_protos::v1::plugin_receipt::State;

use crate::support::*;

#[test]
fn a_timed_capture_prints_the_lines_that_the_ide_looks_for() {
    let site = Site::new();
    let arguments = ["-c", "-", "-o", "made/on/demand.htrace", "-t", "1", "-s", "-k"];
    let finished = site.hiprofiler_cmd(&arguments).input(meminfo_config()).run().ok();
    assert_eq!(finished.stdout, "keepSecond: 1s\ntracing 1000 ms....\nStopSession done!\nDestroySession done!\nDONE\n");
    for trouble in ["FAIL", "failed", "Signal"] {
        assert!(!finished.stderr.contains(trouble), "{}", finished.stderr);
    }
    let trace = Trace::open(&site.path("made/on/demand.htrace"));
    assert!(trace.header.duration_ns >= 1_000_000_000 && trace.receipt().is_final);
    assert_eq!(trace.plugin("memory-plugin").records as usize, trace.records("memory-plugin").len());
    assert_contains(&finished.stderr, "memory-plugin");
    assert!(!site.home().join("hiprofilerd.sock").exists());
}

#[test]
fn ctrl_c_to_the_whole_group_ends_with_a_complete_file_and_no_process_left() {
    let site = Site::new();
    let mut command = site.hiprofiler_cmd(&["-c", "-", "-o", "t", "-t", "3600"]);
    let mut command = command.input(meminfo_config()).process_group(0).start();
    command.wait_for_text("tracing ");
    let daemon = command.children()[0];
    let worker = children_of(daemon)[0];
    rustix::process::kill_process_group(rustix::process::Pid::from_child(&command.child), Signal::INT).unwrap();
    assert_contains(&command.wait().ok().stdout, "DestroySession done");
    assert_eq!(Trace::open(&site.path("t")).plugin("memory-plugin").state(), State::Finished);
    assert!(is_gone(daemon) && is_gone(worker));
}

#[test]
fn the_config_gives_the_file_and_the_duration_unless_the_flags_do() {
    let site = Site::new();
    let config = format!("session_config {{ result_file: 'from-config' sample_duration: 300 }} {}", meminfo_config());
    fs::write(site.path("config"), config).unwrap();
    assert_contains(&site.hiprofiler_cmd(&["-c", "config", "-t", "0"]).run().ok().stdout, "tracing 300 ms");
    assert_contains(
        &site.hiprofiler_cmd(&["--config=config", "-t0.2", "--out", "x"]).run().ok().stdout,
        "tracing 200 ms",
    );
    assert!(site.path("from-config").exists() && site.path("x").exists());
}

#[test]
fn a_missing_plugin_is_a_warning_until_none_is_left_and_an_old_file_survives() {
    let site = Site::new();
    let missing = plugin_config("xpower-plugin", 0, "bundle_name: 'x' message_type: REAL_BATTERY");
    let trace = site.capture(&(missing.clone() + &meminfo_config())).stop();
    assert_contains(&trace.stderr, "not available here: xpower-plugin. The plugins here are ");
    assert!(!trace.records("memory-plugin").is_empty());

    fs::write(site.path("old"), "precious").unwrap();
    let cannot_start = plugin_config("cpu-plugin", 0, "pid: -1");
    for (config, cause) in [(&missing, "memory-plugin"), (&cannot_start, "cpu-plugin cannot start")] {
        let finished = site.hiprofiler_cmd(&["-c", "-", "-o", "old"]).input(config).run().fails_with(cause);
        assert_eq!(finished.stdout, "CreateSession FAIL\n");
        assert_eq!(fs::read_to_string(site.path("old")).unwrap(), "precious");
    }
    assert!(
        fs::read_dir(site.path("")).unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with('.'))
    );
    site.hiprofiler_cmd(&["-c", "-", "--check"]).input(missing).run().ok();
}

#[test]
fn no_plugin_gives_a_warning_and_a_valid_empty_trace() {
    let trace = Site::new().capture("request_id: 1").stop();
    assert_contains(&trace.stderr, "names no plugin");
    assert!(trace.receipt().is_final && trace.envelopes().all(|record| record.name == "hiprofiler.receipt"));
}

#[test]
fn check_names_each_mistake_and_records_nothing() {
    let site = Site::new();
    let check = |config: &str| site.hiprofiler_cmd(&["-c", "-", "--check", "-o", "t"]).input(config).run();
    let misspelt = check(&plugin_config("memory-plugin", 1, "\n report_proces_tree: true")).ok();
    assert_contains(&misspelt.stderr, "line 2");
    assert_contains(&misspelt.stderr, "report_process_tree");
    check(&plugin_config("memory-plugin", 1, "\n pid: maybe")).fails_with("line 2, column 7");
    check("").fails_with("is empty");
    check(&meminfo_config().repeat(2)).fails_with("twice");
    check("session_config { buffers { pages: 200000 } }").fails_with("the limit is 131072");
    assert!(!site.path("t").exists());
}

#[test]
fn s_leaves_a_daemon_that_q_finds_and_k_spares_it_while_it_records() {
    let site = Site::new();
    site.settings("listen = '127.0.0.1:0'");
    let getport = || site.hiprofiler_cmd(&["-q"]).run();
    assert_eq!((getport().stdout.as_str(), getport().status.code()), ("Service not started\n", Some(1)));
    assert_eq!(site.hiprofiler_cmd(&["-s"]).run().ok().stdout, "");
    let address = getport().ok().stdout;
    assert!(address.strip_prefix("OK\nip:127.0.0.1\nport:").unwrap().trim_end().parse::<u16>().is_ok());
    let list = site.hiprofiler_cmd(&["-l"]).run().ok().stdout;
    assert!(list.starts_with("support plugin list:\ncapabilities {\n") && list.contains("  name: \"memory-plugin\"\n"));

    let other = site.capture(&meminfo_config());
    let ours = site.hiprofiler_cmd(&["-c", "-", "-o", "t", "-t", "0.1", "-s", "-k"]).input(meminfo_config()).run().ok();
    assert_contains(&ours.stderr, "the daemon stays on");
    assert_eq!(getport().ok().stdout, address);
    assert!(other.stop().receipt().warnings.is_empty());
    site.hiprofiler_cmd(&["-k"]).run().ok();
    assert_eq!(getport().stdout, "Service not started\n");
}

#[test]
fn start_and_nonblock_return_at_once_and_stop_completes_their_files() {
    let site = Site::new();
    for arguments in [&["start", "-o", "a"][..], &["--nonblock", "-t", "3600", "-o", "b"]] {
        // Through pipes, which a background process that kept them would hold open.
        let output = site.hiprofiler_cmd(arguments).args(["-c", "-"]).input(meminfo_config()).output().unwrap();
        assert!(output.status.success());
        assert_contains(&String::from_utf8_lossy(&output.stdout), "tracing in the background");
    }
    site.hiprofiler_cmd(&["start", "-c", "-", "-o", "c"])
        .input(plugin_config("absent", 0, ""))
        .run()
        .fails_with("not available");
    assert_eq!(site.sessions().len(), 2);
    assert_contains(&site.hiprofiler_cmd(&["stop"]).run().ok().stdout, "DestroySession done");
    assert!(["a", "b"].iter().all(|name| Trace::open(&site.path(name)).receipt().is_final));
    assert!(site.sessions().is_empty());
}

#[test]
fn an_unwritable_path_is_refused_with_its_remedy() {
    require_root!();
    let site = Site::of_user(40_001);
    let mut command = site.hiprofiler_cmd(&["-c", "-", "-o", "bin/t"]);
    command
        .input(meminfo_config())
        .run()
        .fails_with("Permission denied (os error 13). Choose a path that you may write to");
}

#[test]
fn a_plugin_is_compiled_once_and_a_damaged_cache_is_not_used() {
    let site = Site::uncached();
    let cached = || {
        site.capture(&meminfo_config()).stop();
        let entries: Vec<_> = fs::read_dir(site.home().join("cache/machine-code")).unwrap().collect();
        let [Ok(entry)] = &entries[..] else { panic!("{entries:?}") };
        (entry.path(), entry.metadata().unwrap().modified().unwrap(), fs::read(entry.path()).unwrap())
    };
    let first = cached();
    assert!(cached() == first);
    fs::write(&first.0, &first.2[..first.2.len() / 2]).unwrap();
    assert!(cached().2 == first.2);
}

#[test]
fn a_home_that_others_can_write_is_refused() {
    let site = Site::uncached();
    fs::set_permissions(site.home(), fs::Permissions::from_mode(0o777)).unwrap();
    site.hiprofiler_cmd(&["-l"]).run().fails_with("chmod go-w");
}

#[test]
fn split_files_are_each_self_contained_and_only_the_newest_are_kept() {
    let site = puppet::site();
    let split = "session_config { split_file: true split_file_max_size_mb: 1 split_file_max_num: 3 }";
    let config = format!("{split} {} {}", plugin_config("puppet", 10, "padding: 100000 records: 70"), meminfo_config());
    let mut capture = site.capture(&config);
    wait_until("the last record", || site.sessions()[0]["bytes"].as_u64() > Some(7_000_000));
    capture.process.signal(Signal::INT);
    capture.process.wait().ok();

    let files = fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path());
    let mut parts: Vec<_> = files.filter(|path| path.is_file()).map(|path| Trace::open(&path)).collect();
    parts.sort_by_key(|part| part.header.clocks.boot);
    assert!(!capture.path.exists() && parts.len() == 3, "{} parts", parts.len());
    let mut sequences = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        assert_eq!((part.records("puppet.side").len(), part.records("memory-plugin_config").len()), (1, 1));
        assert_eq!(part.receipt().is_final, index == 2);
        assert_contains(&site.hiprofiler(&["info"]).arg(&part.path).run().ok().stdout, "Capture    complete");
        let records = puppet::records(part, "puppet");
        assert!(records.first().is_none_or(|first| first.begins_segment));
        sequences.extend(records.iter().map(|record| record.sequence));
    }
    assert!(sequences[0] > 1 && sequences.iter().copied().eq(sequences[0]..=70), "{sequences:?}");
}

#[test]
fn result_max_size_ends_the_capture_and_is_not_exceeded() {
    let site = puppet::site();
    let config = format!("session_config {{ result_max_size: 200 }} {}", plugin_config("puppet", 1, "padding: 9000"));
    let trace = site.capture(&config).finish();
    assert!((180 << 10..=200 << 10).contains(&trace.path.metadata().unwrap().len()));
    assert_contains(&trace.stderr, "the trace reached result_max_size");
    let (receipt, kept) = (trace.plugin("puppet"), puppet::records(&trace, "puppet").len() as u64);
    let lost: u64 = receipt.losses.iter().filter(|loss| loss.unit == "records").map(|loss| loss.count).sum();
    assert_eq!((1 + kept + lost, trace.gaps().iter().map(|gap| gap.records).sum()), (receipt.records, lost));
}
