//! Where the samples end up, however a capture ends.

use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE};
use hiprofiler_perf_data::{Assembler, Composer, Dialect, PieceError};

use super::*;
use crate::support::grpc::Grpc;

/// Everything that a part needs is in it: the thread's name, the mappings and the symbols.
#[track_caller]
fn assert_stands_alone(profile: &Profile) {
    assert!(profile.count("burn") > 0, "{profile:?}");
    assert!(profile.samples.iter().all(|sample| sample.thread == "spin" && sample.has("main")), "{profile:?}");
}

/// The perf.data that a writer would have made of these records.
fn compose<'a>(records: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut composer, mut assembler, mut data) = (Composer::new(Dialect::Hiperf), Assembler::default(), Vec::new());
    for record in records {
        composer.add::<PieceError>(record, |piece| assembler.join(piece).map(|records| data.extend(records))).unwrap();
    }
    [assembler.head(), data, assembler.tail()].concat()
}

fn spin_config(spinner: &Running, more: &str) -> String {
    let_run(spinner, 20);
    hiperf_config(&format!("-p {} -f 500 -e sw-cpu-clock:u -s dwarf", spinner.pid()), more)
}

#[test]
fn the_manuals_example_gives_a_section_and_the_same_bytes_as_outfile() {
    require_root!();
    let (site, spinner) = (Site::new(), spinner(&workload("spin")));
    let arguments = "-f 1000 -a --cpu-limit 100 -e hw-cpu-cycles,sched:sched_waking --call-stack dwarf \
                     --clockid monotonic --offcpu -m 256";
    let config = hiperf_config(arguments, "is_root: false outfile_name: \"new/perf.data\"");
    let capture = site.capture(&format!("session_config {{ buffers {{ pages: 16384 }} }} {config}"));
    let_run(&spinner, 100);
    let trace = capture.stop();
    assert!(trace.perf_data == std::fs::read(site.path("new/perf.data")).ok());
    assert_eq!(trace.envelopes().last().unwrap().name, "hiprofiler.receipt");
    assert_contains(&trace.stderr, "--cpu-limit has no effect");
    let profile = Profile::of(&trace);
    assert!(profile.samples.iter().any(|it| it.pid == spinner.pid() && it.has("heavy") && it.has("main")));
    assert!(profile.samples.iter().any(|it| it.event == "sched:sched_waking" && it.has("try_to_wake_up[k]")));
    assert!(profile.samples.iter().any(|it| it.asleep_ns > 0));
    let has_fallen_back = profile.samples.iter().any(|sample| sample.event == "sw-cpu-clock");
    assert_eq!(has_fallen_back, trace.stderr.contains("sw-cpu-clock is sampled in its place"));
}

#[test]
fn a_killed_capture_keeps_its_samples_with_their_names() {
    require_root!();
    let (site, spinner) = (Site::new(), spinner(&workload("spin")));
    let mut capture = site.capture(&spin_config(&spinner, ""));
    capture.wait_for_records("hiperf-plugin", 3);
    capture.process.signal(Signal::KILL);
    capture.process.wait();
    let bytes = std::fs::read(&capture.path).unwrap();
    let records = Frames::new(&bytes[HEADER_SIZE..]).filter_map(Envelope::parse);
    let pieces = records.filter(|record| record.name == "hiperf-plugin").map(|record| record.data);
    assert_stands_alone(&Profile::read(&compose(pieces)));
    assert_contains(&site.hiprofiler(&["report"]).arg(&capture.path).run().ok().stdout, "burn");
}

#[test]
fn the_section_counts_towards_the_size_of_a_file() {
    require_root!();
    let (site, mut caller) = (Site::new(), caller(20_000));
    let config = hiperf_config(&format!("-p {} -e {GETPPID} -s fp -m 1024", caller.pid()), "");
    let mut capture = site.capture(&format!("session_config {{ result_max_size: 512 }} {config}"));
    caller.signal(Signal::USR1);
    caller.wait().ok();
    capture.process.wait();
    let size = capture.path.metadata().unwrap().len();
    assert!((256 << 10..=512 << 10).contains(&size), "{size} bytes");
}

#[test]
fn a_snapshot_stands_alone_after_the_first_segments_have_gone() {
    require_root!();
    let (site, spinner) = (Site::new(), spinner(&workload("spin")));
    let_run(&spinner, 20);
    let capture =
        site.record(&["-g", "-f", "500", "-e", "cpu-clock:u", "--keep-last", "1", "-p", &spinner.pid().to_string()]);
    let id = site.sessions()[0]["id"].to_string();
    let snapshot = wait_for("records to expire", || {
        let taken = site.hiprofiler(&["session", "snapshot", &id, "-o", "snapshot"]).run().status.success();
        let snapshot = taken.then(|| Trace::open(&site.path("snapshot")))?;
        let has_samples = !Profile::of(&snapshot).samples.is_empty();
        (has_samples && snapshot.plugin("hiperf-plugin").expired_records > 0).then_some(snapshot)
    });
    assert_stands_alone(&Profile::of(&snapshot));
    assert!(capture.stop().perf_data.is_some());
}

#[test]
fn each_split_file_stands_alone_and_together_they_have_every_sample() {
    require_root!();
    const CALLS: usize = 12_000;
    let (site, mut callers) = (Site::new(), [(); 2].map(|()| caller(CALLS as u64)));
    let arguments = format!("-p {},{} -e {GETPPID} -s fp -m 1024", callers[0].pid(), callers[1].pid());
    let config = hiperf_config(&arguments, "outfile_name: \"all.data\" split_outfile_name: \"all.htrace\"");
    let mut capture =
        site.capture(&format!("session_config {{ split_file: true split_file_max_size_mb: 1 }} {config}"));
    let parts = || {
        let paths = std::fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("trace0_")))
    };
    for caller in &mut callers {
        caller.signal(Signal::USR1);
        caller.wait().ok();
        wait_until("a second file", || parts().len() >= 2);
    }
    capture.process.signal(Signal::INT);
    capture.process.wait().ok();
    let samples: Vec<_> = parts().iter().flat_map(|part| Profile::of(&Trace::open(part)).samples).collect();
    assert_eq!(samples.iter().filter(|it| it.thread == "sampled" && it.has("syscall")).count(), 2 * CALLS);
    let whole = std::fs::read(site.path("all.data")).unwrap();
    assert_eq!(Profile::read(&whole).samples.len(), 2 * CALLS);
    assert!(Trace::open(&site.path("all.htrace")).perf_data == Some(whole));
}

#[test]
fn upstreams_clients_get_samples_online_and_files_only_in_the_output_folder() {
    require_root!();
    let (site, spinner) = (Site::new(), spinner(&workload("spin")));
    let daemon = site.daemon(&[]);
    let grpc = Grpc::new(&site, &daemon);
    let online = grpc.run(&format!("session_config {{ session_mode: ONLINE }} {}", spin_config(&spinner, "")));
    let (mut stream, mut pieces) = (grpc.fetch(online).unwrap(), Vec::new());
    while pieces.len() < 3 {
        pieces.extend(grpc.next(&mut stream).unwrap().plugin_data.into_iter().filter(|it| it.name == "hiperf-plugin"));
    }
    drop(stream);
    grpc.destroy(online).unwrap();
    assert_stands_alone(&Profile::read(&compose(pieces.iter().map(|piece| &piece.data[..]))));

    let outside = site.path("outside.data");
    for outfile in [Path::new("/data/local/tmp/perf.data"), &outside] {
        let config = spin_config(&spinner, &format!("outfile_name: {outfile:?}"));
        let offline = grpc.run(&format!("session_config {{ result_file: \"t\" }} {config}"));
        let_run(&spinner, 50);
        grpc.destroy(offline).unwrap();
        let trace = Trace::open(&site.home().join("output/t"));
        assert_stands_alone(&Profile::of(&trace));
        let is_refused = trace.receipt().warnings.iter().any(|it| it.contains("outside the daemon's output folder"));
        let is_copied = trace.perf_data == std::fs::read(site.home().join("output/perf.data")).ok();
        assert_eq!((is_refused, is_copied), (outfile == outside, outfile != outside));
    }
    assert!(!outside.exists());
}
