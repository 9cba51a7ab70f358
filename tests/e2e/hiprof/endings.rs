//! Kills, damage, splits and losses.

use super::{convert, csv};
use crate::support::*;

fn start(site: &Site, session: &str, config: &str) -> Running {
    let config = format!("session_config {{ {session} }} {}", plugin_config("puppet", 1, config));
    site.hiprofiler_cmd(&["-c", "-", "-t", "3600", "-o", "out/t.hiprof"]).input(config).start()
}

fn recorded(site: &Site, records: usize) -> Trace {
    let (mut command, path) = (start(site, "", "noisy: true padding: 3000"), site.path("out/t.hiprof"));
    wait_until("records", || Trace::count_records(&path, "puppet") > records);
    command.signal(Signal::INT);
    command.wait().ok();
    Trace::open(&path)
}

#[test]
fn a_killed_command_leaves_all_that_it_had_and_says_that_the_rest_is_missing() {
    let site = puppet::site();
    let (mut command, path) = (start(&site, "", ""), site.path("out/t.hiprof"));
    wait_until("records", || Trace::count_records(&path, "puppet") > 100);
    command.signal(Signal::KILL);
    command.wait();
    let records = puppet::records(&Trace::so_far(&path), "puppet");
    assert!(records.len() >= 100 && records.iter().map(|record| record.sequence).eq(1..=records.len() as u64));
    convert(&site, "out/t.hiprof", "t.htrace");
    for name in ["out/t.hiprof", "t.htrace"] {
        assert_contains(&csv(&site, name, "SELECT cause FROM loss"), "no final receipt");
    }
}

#[test]
fn damage_costs_one_run_of_blocks_and_is_counted_also_after_a_conversion() {
    let site = puppet::site();
    let whole = recorded(&site, 500);
    let (bytes, count) = (std::fs::read(&whole.path).unwrap(), Trace::count_records(&whole.path, "puppet"));
    let (middle, mut changed) = (bytes.len() / 2, bytes.clone());
    changed[middle] ^= 1;
    for spoilt in [changed, [&bytes[..middle], &bytes[middle + 5000..]].concat()] {
        std::fs::write(site.path("spoilt.hiprof"), spoilt).unwrap();
        let left = Trace::count_records(&site.path("spoilt.hiprof"), "puppet");
        assert!((count - 200..count).contains(&left), "{left} of {count}");
        assert_contains(&convert(&site, "spoilt.hiprof", "t.htrace").stderr, "of spoilt.hiprof");
        for name in ["spoilt.hiprof", "t.htrace"] {
            let sql = "SELECT count > 3000 FROM loss WHERE source = 'file' AND unit = 'bytes'";
            assert_eq!(csv(&site, name, sql), "1");
            assert_contains(&site.hiprofiler(&["info", name]).run().ok().stdout, "incomplete");
        }
    }
}

#[test]
fn a_later_version_is_refused_by_name() {
    let site = puppet::site();
    let mut bytes = std::fs::read(recorded(&site, 1).path).unwrap();
    assert!(bytes.starts_with(b"\x89HIPROF\n\x01\0\0\0"));
    bytes[8] = 2;
    std::fs::write(site.path("later"), bytes).unwrap();
    site.hiprofiler(&["report", "later"]).run().fails_with("version 2 of .hiprof, and this release reads 1: upgrade");
}

#[test]
fn the_parts_of_a_split_capture_are_read_and_converted_as_one() {
    let site = puppet::site();
    let mut command =
        start(&site, "split_file: true split_file_max_size_mb: 1 split_file_max_num: 1000", "padding: 50000");
    wait_until("three parts", || std::fs::read_dir(site.path("out")).is_ok_and(|parts| parts.count() >= 3));
    command.signal(Signal::INT);
    command.wait().ok();
    convert(&site, "out", "whole.htrace");
    puppet::assert_complete(&Trace::open(&site.path("whole.htrace")), "puppet");
    assert_eq!(csv(&site, "out", "SELECT count(*) FROM loss WHERE unit != 'samples'"), "0");

    let mut parts = Vec::from_iter(std::fs::read_dir(site.path("out")).unwrap().map(|part| part.unwrap().path()));
    parts.sort_by_key(|part| part.to_str().unwrap().rsplit(['_', '.']).nth(1).unwrap().parse::<u32>().unwrap());
    let info = |name: &str| site.hiprofiler(&["info", name]).run().ok();
    assert_contains(&info(parts[0].to_str().unwrap()).stdout, "complete");
    std::fs::remove_file(&parts[0]).unwrap();
    assert_contains(&site.hiprofiler(&["report", "out"]).run().ok().stderr, "from its part 2 on");
    std::fs::remove_file(parts.last().unwrap()).unwrap();
    convert(&site, "out", "short.hiprof");
    for name in ["out", "short.hiprof"] {
        assert_contains(&info(name).stdout, "it has no final receipt");
        assert_eq!(csv(&site, name, "SELECT count(*) FROM loss WHERE cause LIKE 'no final receipt%'"), "1");
    }
}

#[test]
fn what_a_full_buffer_drops_is_counted() {
    let site = puppet::site();
    let _daemon = site.daemon(&[]);
    let mut command = start(&site, "buffers { pages: 64 }", "padding: 4000");
    command.wait_for_text("tracing ");
    command.signal(Signal::STOP);
    let bytes = || site.sessions()[0]["bytes"].as_u64().unwrap();
    wait_until("more than every buffer holds", || bytes() > 30_000_000);
    command.signal(Signal::CONT);
    command.signal(Signal::INT);
    command.wait().ok();
    let trace = Trace::open(&site.path("out/t.hiprof"));
    let lost = trace.gaps().iter().map(|gap| gap.records).sum::<u64>();
    assert_eq!(Trace::count_records(&trace.path, "puppet") as u64 + 1 + lost, trace.plugin("puppet").records);
    assert!(lost > 0);
    assert_eq!(csv(&site, "out/t.hiprof", "SELECT sum(count) FROM loss WHERE unit = 'records'"), lost.to_string());
}

#[test]
fn a_flight_recorders_heap_says_that_earlier_blocks_are_left_out() {
    let site = Site::new();
    let (record, script) = (["record", "--heap", "--keep-last", "0.1", "--"], "for i in $(seq 30); do sleep 0.1; done");
    site.hiprofiler(&record).args(["sh", "-c", script]).run().ok();
    assert_contains(&site.hiprofiler(&["report", "--heap"]).run().ok().stdout, "allocated before it are left out");
}
