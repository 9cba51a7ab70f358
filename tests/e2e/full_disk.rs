//! Every way of writing a trace ends it whole, while the disk still has its reserve.

use std::path::PathBuf;

use tonic::Code;

use crate::support::grpc::{Grpc, assert_refused};
use crate::support::*;

const NEARLY_FULL: &str = "is whole, but ends early because its disk is nearly full";
const FORMATS: [&str; 2] = ["t", "t.hiprof"];

/// A small file system, mounted where only a process of the test's sees it.
struct Disk {
    path: PathBuf,
    bytes: u64,
    _holder: Running,
}

impl Disk {
    fn new(site: &Site, kib: u64) -> Self {
        let script =
            format!("mkdir -p disk && mount -t tmpfs -o size={kib}k tmpfs disk && echo mounted && exec sleep 600");
        let mut holder = site.command("unshare").args(["-m", "sh", "-c", &script]).start();
        holder.wait_for_text("mounted");
        Self { path: format!("/proc/{}/cwd/disk", holder.pid()).into(), bytes: kib << 10, _holder: holder }
    }

    fn file(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    /// Its traces in order of time. Asserts that they took much of it, and that a twentieth is free but for a receipt.
    #[track_caller]
    fn traces(&self) -> Vec<Trace> {
        let disk = rustix::fs::statvfs(&self.path).unwrap();
        let free = disk.f_bavail * disk.f_frsize;
        assert!((self.bytes / 20 - 8192..self.bytes * 2 / 3).contains(&free), "{free} bytes are free");
        let files = std::fs::read_dir(&self.path).unwrap().map(|entry| Trace::open(&entry.unwrap().path()));
        let mut traces: Vec<_> = files.collect();
        traces.sort_by_key(|trace| trace.header.clocks.boot);
        traces
    }
}

/// Asserts that every record is there or is counted, and returns how many are counted.
#[track_caller]
fn assert_accounted_for(parts: &[Trace]) -> u64 {
    let last = parts.last().unwrap();
    let records: Vec<_> = parts.iter().flat_map(|part| puppet::records(part, "puppet")).collect();
    assert!(records.iter().map(|record| record.sequence).eq(1..=records.len() as u64));
    let receipt = last.plugin("puppet");
    let lost: u64 = receipt.losses.iter().filter(|loss| loss.unit == "records").map(|loss| loss.count).sum();
    assert_eq!(1 + records.len() as u64 + lost, receipt.records, "{receipt:?}");
    assert_eq!(last.gaps().iter().map(|gap| gap.records).sum::<u64>(), lost);
    assert_contains(&last.receipt().warnings.concat(), "the disk was nearly full");
    lost
}

#[test]
fn a_capture_with_no_limit_ends_whole_and_so_does_a_split_one() {
    require_root!();
    let site = puppet::site();
    let cases = [("", 10_000), ("", 300_000), ("split_file: true split_file_max_size_mb: 1", 100_000)];
    for (name, (session, padding)) in FORMATS.into_iter().flat_map(|name| cases.map(|case| (name, case))) {
        let disk = Disk::new(&site, 3000);
        let config = plugin_config("puppet", 1, &format!("noisy: true padding: {padding}"));
        let mut command = site.hiprofiler_cmd(&["-c", "-", "-t", "3600", "-o", &disk.file(name)]);
        command.input(format!("session_config {{ {session} }} {config}")).run().fails_with(NEARLY_FULL);
        let parts = disk.traces();
        assert!(parts.last().unwrap().receipt().is_final && (parts.len() > 1) != session.is_empty());
        assert_accounted_for(&parts);
    }
}

#[test]
fn the_daemon_ends_an_offline_session_in_the_same_way() {
    require_root!();
    let site = puppet::site();
    let disk = Disk::new(&site, 1000);
    site.settings(&format!("output_folder = {:?}", disk.path));
    let daemon = site.daemon(&[]);
    let grpc = Grpc::new(&site, &daemon);
    let id =
        grpc.run(&format!("session_config {{ result_file: 't' }} {}", plugin_config("puppet", 1, "padding: 9000")));
    wait_until("the session to stop", || site.sessions()[0]["state"] == "stopped");
    assert_refused(grpc.stop(id), Code::ResourceExhausted, NEARLY_FULL);
    assert_accounted_for(&disk.traces());
}

#[test]
fn a_snapshot_and_a_flight_recorder_count_what_does_not_fit() {
    require_root!();
    let site = puppet::site();
    FORMATS.into_iter().for_each(|name| fill_with_snapshots(&site, name));
}

fn fill_with_snapshots(site: &Site, name: &str) {
    let (disk, snapshot) = (Disk::new(site, 1000), format!("s{name}"));
    let arguments = ["record", "--plugin", "puppet:noisy: true padding: 50000 records: 40", "--keep-last", "600", "-o"];
    let mut recorder = site.hiprofiler(&arguments).arg(disk.file(name)).start();
    wait_until("the records", || site.sessions().first().is_some_and(|it| it["bytes"].as_u64() > Some(2_000_000)));
    let id = site.sessions()[0]["id"].to_string();
    site.hiprofiler(&["session", "snapshot", &id, "-o", &disk.file(&snapshot)]).run().fails_with(NEARLY_FULL);
    assert!(assert_accounted_for(&disk.traces()) > 20);
    std::fs::remove_file(disk.file(&snapshot)).unwrap();
    recorder.signal(Signal::INT);
    recorder.wait().fails_with(NEARLY_FULL);
    assert!(assert_accounted_for(&disk.traces()) > 20);
}

#[test]
fn samples_leave_room_for_the_copy_that_makes_them_a_section() {
    require_root!();
    let site = Site::new();
    let disk = Disk::new(&site, 2000);
    let mut record = site.hiprofiler(&["record", "-e", "cpu-clock", "-f", "5000", "-o", &disk.file("t")]);
    record.args(["--", "sh", "-c", "while :; do :; done"]).run().fails_with(NEARLY_FULL);
    let trace = Trace::open(disk.file("t").as_ref());
    assert!(trace.receipt().is_final && trace.perf_data.is_some());
}

#[test]
fn a_disk_with_no_room_is_refused_and_keeps_its_old_trace() {
    require_root!();
    let site = Site::new();
    let disk = Disk::new(&site, 100);
    std::fs::write(disk.file("t"), vec![7; 96 << 10]).unwrap();
    let refused = site.hiprofiler(&["record", "--memory", "-o", &disk.file("t"), "true"]).run();
    refused.fails_with("its disk is nearly full. Free some space");
    assert_eq!(std::fs::read(disk.file("t")).unwrap(), vec![7; 96 << 10]);
}

#[test]
fn a_write_that_fails_leaves_whole_records() {
    let site = puppet::site();
    let _daemon = site.daemon(&[]);
    for name in FORMATS {
        let mut command = site.command("prlimit");
        command.arg("--fsize=300000").arg(site.program("hiprofiler_cmd")).args(["-c", "-", "-o", name, "-t", "3600"]);
        command.input(plugin_config("puppet", 1, "noisy: true padding: 10000")).run().fails_with("File too large");
        let trace = Trace::open(&site.path(name));
        let records = puppet::records(&trace, "puppet").len();
        assert!((25..30).contains(&records) && !trace.receipt().is_final, "{records}");
    }
}
