//! Plugins that misbehave. Each is stopped and named, the daemon lives, and a quiet plugin beside it loses nothing.

use std::fs;

use hiprofiler_protos::v1::PluginReceipt;
use hiprofiler_protos::v1::plugin_receipt::State;

use crate::support::*;

struct Stage {
    // Dropped before its site.
    daemon: Daemon,
    site: Site,
}

impl Stage {
    fn new(limits: &str) -> Self {
        let site = puppet::site();
        site.settings(&format!("[limits]\n{limits}"));
        site.install(&puppet::variant(&site, &[("\"puppet\"", "\"quiet\"")]), &[]);
        Self { daemon: site.daemon(&[]), site }
    }

    /// Runs a plugin beside the quiet one, and returns its receipt once `act` has returned.
    #[track_caller]
    fn run(&self, name: &str, config: &str, act: impl FnOnce(&Capture)) -> (PluginReceipt, Trace) {
        // A buffer so small that each record ends a segment, which is what calls `checkpoint`.
        let buffers = "session_config { buffers { pages: 1 } buffers { pages: 1024 } }";
        let capture = self.site.capture(&format!(
            "{buffers} {} {}",
            plugin_config(name, 20, config),
            plugin_config("quiet", 5, "")
        ));
        act(&capture);
        capture.wait_for_records("quiet", Trace::count_records(&capture.path, "quiet") + 3);
        let trace = capture.stop();
        puppet::assert_complete(&trace, "quiet");
        assert_eq!(trace.plugin("quiet").state(), State::Finished);
        assert_eq!(self.daemon.process.children(), [0; 0]);
        (trace.plugin(name), trace)
    }

    #[track_caller]
    fn assert_stopped(&self, name: &str, config: &str, failure: &str, frame: &str) -> Trace {
        let (receipt, trace) = self.run(name, config, |_| {
            wait_until("the plugin to be stopped", || config.contains("STOP") || self.worker(name).is_none());
        });
        assert_eq!(receipt.state(), State::Failed, "{config}");
        assert_contains(&receipt.failure, failure);
        assert_contains(&receipt.backtrace.join("\n"), frame);
        assert_contains(&trace.stderr, name);
        trace
    }

    fn worker(&self, plugin: &str) -> Option<u32> {
        let is_its = |pid: &u32| {
            fs::read(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.ends_with(format!("\0{plugin}\0").as_bytes()))
        };
        self.daemon.process.children().into_iter().find(is_its)
    }
}

#[test]
fn an_endless_loop_in_any_callback_or_in_initialisation() {
    let stage = Stage::new("call_cpu_ms = 200");
    for callback in ["START", "REPORT", "CHECKPOINT", "STOP"] {
        let config = format!("trick: LOOP in: {callback} padding: 1000");
        stage.assert_stopped("puppet", &config, "limit of 200 ms of CPU time", "puppet::tricks::spin");
    }
    stage.assert_stopped("puppet", "trick: LOOP_OF_REQUESTS", "limit of 200 ms of CPU time", "perform");
    let looping = puppet::bare_component("", "(func $forever (loop br 0)) (start $forever)");
    stage.site.install(&puppet::with_code(&stage.site, looping, &[("\"puppet\"", "\"stuck\"")]), &[]);
    stage.assert_stopped("stuck", "", "limit of 200 ms of CPU time", "forever");
}

#[test]
fn a_plugin_that_hangs_in_start_or_in_a_split_costs_a_busy_one_with_a_small_buffer_nothing() {
    let stage = Stage::new("call_cpu_ms = 2500");
    let busy = plugin_config("quiet", 20, "padding: 40000");
    for (callback, split) in
        [("START", ""), ("CHECKPOINT", "split_file: true split_file_max_size_mb: 1 split_file_max_num: 1000")]
    {
        let hanging = plugin_config("puppet", 20, &format!("trick: LOOP in: {callback}"));
        let mut capture =
            stage.site.capture(&format!("session_config {{ buffers {{ pages: 256 }} {split} }} {hanging} {busy}"));
        wait_until("the plugin to be stopped", || stage.worker("puppet").is_none());
        capture.process.signal(Signal::INT);
        let said = capture.process.wait().ok().stderr;
        let written = said.lines().filter_map(|line| line.strip_prefix("Wrote ")?.split(" (").next());
        let parts: Vec<_> = written.map(|path| Trace::open(path.as_ref())).collect();
        let records: Vec<_> = parts.iter().map(|part| puppet::records(part, "quiet")).collect();
        assert!(records.iter().all(|part| part.first().is_none_or(|first| first.begins_segment)));
        let receipt = parts.last().unwrap().plugin("quiet");
        assert!(records.concat().iter().map(|record| record.sequence).eq(1..receipt.records), "{said}");
    }
}

#[test]
fn exhaustion_traps_and_failures() {
    let stage = Stage::new("");
    stage.assert_stopped("puppet", "trick: EAT_MEMORY", "over its limit of 64.0 MiB", "perform");
    stage.assert_stopped("puppet", "trick: RECURSE", "exhausted its stack", "puppet::tricks::recurse");
    stage.assert_stopped("puppet", "trick: TRAP", "unreachable", "perform");
    stage.assert_stopped("puppet", "trick: FAIL in: START", "the puppet declines", "");
    let panicked = stage.assert_stopped("puppet", "trick: PANIC", "the puppet's strings are", "perform");
    assert_contains(&panicked.plugin("puppet").failure, "tricks.rs");
    let info = stage.site.hiprofiler(&["info"]).arg(&panicked.path).run().ok().stdout;
    assert_contains(&info, "puppet::tricks::perform");
    assert!(!(info + &panicked.stderr + &stage.daemon.process.stderr()).contains('\x1b'));
}

#[test]
fn floods_oversized_requests_and_ungranted_calls() {
    let stage = Stage::new("");
    stage.assert_stopped("puppet", "trick: HUGE_RECORD", "a record of 17825792 bytes, over the limit", "perform");
    stage.assert_stopped("puppet", "trick: HUGE_REQUEST", "over the limit of 262144", "files");
    stage.assert_stopped(
        "puppet",
        "trick: UNDECLARED_FILE",
        "read \"/proc/meminfo\", which its manifest does not",
        "files",
    );
    stage.assert_stopped("puppet", "trick: UNDECLARED_OUTPUT", "opened the output \"../quiet\"", "perform");
    stage.assert_stopped("puppet", "trick: HOARD_HANDLES", "limit of 32 handles", "perform");
    stage.assert_stopped("puppet", "trick: FLOOD_PREAMBLE", "its preamble is over the limit of 64 MiB", "");
    stage.site.install(&puppet::file(), &["--output-mib-per-s", "1"]);
    let flooded = stage.assert_stopped("puppet", "trick: FLOOD", "faster than its limit of 1 MiB a second", "");
    assert!(flooded.plugin("puppet").bytes > 15 << 20);
}

#[test]
fn a_wasi_import_is_refused_at_install_and_again_in_a_capture() {
    let stage = Stage::new("");
    let component = puppet::bare_component(r#"(import "wasi:cli/exit@0.2.0" (instance (export "exit" (func))))"#, "");
    let plugin = puppet::with_code(&stage.site, component, &[("\"puppet\"", "\"wasi\"")]);
    stage
        .site
        .hiprofiler(&["plugin", "install", "--yes"])
        .arg(&plugin)
        .run()
        .fails_with("it imports wasi:cli/exit@0.2.0");

    let (store, digest) = (stage.site.home().join("plugins"), hiprofiler_manifest::digest(&fs::read(&plugin).unwrap()));
    fs::copy(&plugin, store.join(format!("wasi.{digest}.wasm"))).unwrap();
    fs::write(store.join("wasi.toml"), format!("digest = '{digest}'\n[granted]")).unwrap();
    stage.assert_stopped("wasi", "", "a plugin has no WASI", "");
}

#[test]
fn a_worker_that_is_killed_or_frozen_from_outside() {
    let stage = Stage::new("call_seconds = 5");
    for (sent, failure) in
        [(Signal::KILL, "its worker was killed by signal 9"), (Signal::STOP, "did not return within its limit of 5 s")]
    {
        let (receipt, _) = stage.run("puppet", "", |_| {
            let worker = stage.worker("puppet").unwrap();
            signal(worker, sent);
            wait_until("the worker to be reaped", || is_gone(worker));
        });
        assert_eq!(receipt.state(), State::Failed);
        assert_contains(&receipt.failure, failure);
    }
}

#[test]
fn a_log_flood_garbage_and_greed_for_cpu_are_counted_and_contained() {
    let stage = Stage::new("log_kib = 4");
    let (receipt, _) = stage.run("puppet", "trick: FLOOD_LOG in: START", |_| {});
    let dropped = receipt.losses.iter().find(|loss| loss.unit == "log lines").unwrap().count;
    assert!(receipt.log.len() < 128 && receipt.log.len() as u64 + dropped == 5001, "{receipt:?}");

    let (_, trace) =
        stage.run("puppet", "trick: WRITE_GARBAGE in: START", |capture| capture.wait_for_records("puppet", 2));
    let dump = stage.site.hiprofiler(&["dump"]).arg(&trace.path).run().ok();
    assert_contains(&dump.stderr, "puppet");
    assert_eq!(trace.records("puppet").len() + 1, Trace::count_records(&trace.path, "puppet"));

    stage.site.install(&puppet::file(), &["--cpu-percent", "1"]);
    let (receipt, trace) = stage.run("puppet", "trick: BURN_CPU", |capture| {
        wait_until("a receipt that shows throttling", || {
            Trace::so_far(&capture.path).plugin("puppet").throttled_ns > 0
        });
    });
    // One second of burst, its share of the time, and the calls that crossed the line and ended the capture.
    let per_call = receipt.cpu_ns / receipt.records;
    assert!(receipt.cpu_ns < 1_000_000_000 + trace.header.duration_ns / 100 + 6 * per_call, "{receipt:?}");
}

#[test]
fn a_worker_has_no_privileges_and_can_open_no_file_or_socket() {
    let stage = Stage::new("");
    stage.run("puppet", "", |_| {
        let worker = stage.worker("puppet").unwrap();
        let status = |key| proc_status(worker, key).unwrap();
        assert_eq!([status("Seccomp"), status("NoNewPrivs"), status("CapPrm")], ["2", "1", "0000000000000000"]);
        assert!(status("Uid").split('\t').all(|uid| uid != "0"));
        // The files of a process that is not dumpable are root's.
        assert_eq!(std::os::unix::fs::MetadataExt::uid(&fs::metadata(format!("/proc/{worker}/status")).unwrap()), 0);
        if hiprofiler_skip::is_root() {
            assert_eq!(fs::read_dir(format!("/proc/{worker}/fd")).unwrap().count(), 3);
            assert_eq!(fs::read(format!("/proc/{worker}/environ")).unwrap(), b"");
        }
    });

    // A worker tries for itself, as one would that a plugin had taken over.
    let (mut channel, theirs) = hiprofiler_seam::Channel::pair().unwrap();
    let mut worker = stage.site.hiprofiler(&[hiprofiler_sandbox::WORKER_FLAG, "268435456"]);
    let mut running = worker.stdin(std::os::fd::OwnedFd::from(theirs)).start();
    drop(worker);
    use hiprofiler_seam::{Call, Done, FromWorker};
    channel.send(&Call::CheckConfinement, &[]).unwrap();
    assert_eq!(channel.receive::<FromWorker>(4096).unwrap().0, FromWorker::Done(Done::default()));
    drop(channel);
    running.wait().ok();
}
