//! Files that `perf record` made.

use std::fs;

use super::*;
use crate::support::{Signal, assert_contains, repository, require_program, require_root, wait_until, workload};

fn site_with_spin() -> Site {
    let site = Site::new();
    fs::copy(workload("spin"), site.path("spin")).unwrap();
    site
}

#[test]
fn dwarf_stacks_are_unwound_as_perf_unwinds_them_from_a_file_a_pipe_or_gzip() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -e cpu-clock -F 999 --call-graph dwarf,4096 -o perf.data ./spin 300");
    let ours = table(&site, "perf.data", &["--no-inline"]);
    assert_agree(&shares(&ours), &perf_shares(&site, "perf.data"), &SPIN_FUNCTIONS);
    let count = perf(&site, "script -F tid -G -i perf.data").lines().count();
    assert!(count > 50 && ours["total_count"] == count, "{count} and {}", ours["total_count"]);

    site.command("sh").args(["-ec", "gzip -k perf.data; perf inject -i perf.data -o - > piped"]).run().ok();
    assert_eq!(table(&site, "perf.data.gz", &["--no-inline"]), ours);
    assert_agree(&shares(&table(&site, "piped", &["--no-inline"])), &shares(&ours), &SPIN_FUNCTIONS);
    assert_contains(&site.hiprofiler(&["report", "perf.data", "--sort=symbol,line"]).run().ok().stdout, "spin.c:");

    let whole = fs::read(site.path("perf.data")).unwrap();
    fs::write(site.path("cut"), &whole[..whole.len() / 2]).unwrap();
    let cut = site.hiprofiler(&["report", "cut"]).run().ok();
    assert_contains(&cut.stderr, "cut short");
    assert_contains(&cut.stdout, "burn");
    fs::write(site.path("stub"), &whole[..50]).unwrap();
    site.hiprofiler(&["report", "stub"]).run().fails_with("header is damaged");
}

#[test]
fn each_event_has_its_table_and_the_kernel_its_names() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -e page-faults/period=1/,cpu-clock -g -o perf.data ./spin 50");
    let events = json(&site, "report", "perf.data", &[])["samples"]["events"].take();
    assert_eq!([&events[0]["unit"], &events[1]["unit"]], ["count", "nanoseconds"]);
    assert_eq!(table(&site, "perf.data", &["-e", "cpu-clock"])["total_weight"], events[1]["total_weight"]);
    site.hiprofiler(&["report", "perf.data", "-e", "cycles"]).run().fails_with("it has page-faults");
    site.hiprofiler(&["report", "perf.data", "--weight=wall"]).run().fails_with("--trace-offcpu");

    perf(&site, "record -q -e sched:sched_switch -g -o switches sleep 0.01");
    let ours = shares(&table(&site, "switches", &[]));
    assert_agree(&ours, &perf_shares(&site, "switches"), &["do_nanosleep"]);
    export(&site, "switches", "perf", &[]);
    assert_agree(&ours, &perf_shares(&site, "exported.perf"), &["do_nanosleep"]);
}

#[test]
fn gathered_binaries_name_a_recording_after_the_program_is_rebuilt() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -e cpu-clock:u -o perf.data ./spin 100");
    site.hiprofiler(&["report", "perf.data", "--gather-binaries", "binaries"]).run().ok();
    fs::copy(workload("nap"), site.path("spin")).unwrap();
    // Another name, so that it is imported anew.
    fs::rename(site.path("perf.data"), site.path("moved")).unwrap();
    let unnamed = table(&site, "moved", &["--dsos=spin"]);
    assert!(
        unnamed["total_count"] != 0 && shares(&unnamed).keys().all(|name| name.starts_with("spin+0x")),
        "{unnamed}"
    );
    assert!(shares(&table(&site, "moved", &["--symfs", "binaries"]))["burn"] > 80.0);
}

fn answer(site: &Site, file: &str, sql: &str) -> String {
    let rows = site.hiprofiler(&["query", "--format=csv", file, sql]).run().ok().stdout;
    rows.lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_common_option_gives_the_samples_that_perf_script_prints() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    let choices = [
        "-z",
        "-z --call-graph dwarf,2048",
        "-g -d -W -T -P --sample-cpu",
        "--buildid-mmap --switch-events --namespaces",
        "-k mono -s --no-buildid",
        "-e task-clock/period=700000/ -e sched:sched_process_exit",
        "--threads=cpu -z",
        "-e sched:sched_process_exec -o -",
    ];
    for options in choices {
        let (events, program) = ("-q -N -F 999 -e cpu-clock", "./spin 30 >/dev/null");
        let line = match options.ends_with("-o -") {
            true => format!("perf record {events} {options} sh -c '{program}' >perf.data"),
            false => format!("perf record {events} {options} -o perf.data {program}"),
        };
        site.command("unshare").args(["-m", "sh", "-ec", &format!("rm -rf perf.data; {line}")]).run().ok();
        let printed = perf(&site, "script -f -G -F period,ip,sym -i perf.data");
        let periods = || printed.lines().filter_map(|line| line.split_whitespace().next()?.parse::<u64>().ok());
        let sql = "SELECT count(*), sum(weight), (SELECT count(*) FROM loss) FROM samples";
        assert_eq!(
            answer(&site, "perf.data", sql),
            format!("{},{},0", periods().count(), periods().sum::<u64>()),
            "{options}"
        );
        assert!(shares(&table(&site, "perf.data", &[])).contains_key("burn"), "{options}");
    }
}

#[test]
fn a_groups_members_have_their_counts_under_the_leaders_stacks() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -N -F 999 -g -e {cpu-clock,page-faults,task-clock}:S -o perf.data ./spin 50");
    let printed = perf(&site, "script -G -F period,event -i perf.data");
    let sum = |event| {
        let periods = printed.lines().filter(|line| line.contains(event));
        periods.map(|line| line.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum::<u64>().to_string()
    };
    let ours = answer(&site, "perf.data", "SELECT sum(weight) FROM samples GROUP BY measure ORDER BY measure");
    assert_eq!(ours, ["cpu-clock", "page-faults", "task-clock"].map(sum).join(" "));
    assert!(shares(&table(&site, "perf.data", &["-e", "task-clock"]))["burn"] > 50.0);
}

#[test]
fn a_killed_recorders_file_gives_each_events_samples_and_says_that_it_is_unfinished() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    let spin = site.command("./spin").arg("1000000").start();
    let options = format!("record -q -N -F 999 -m 8 -g -e page-faults,cpu-clock -o perf.data -p {}", spin.pid());
    let mut recorder = site.linux_perf().args(options.split(' ')).start();
    wait_until("samples", || site.path("perf.data").metadata().is_ok_and(|file| file.len() > 30_000));
    recorder.signal(Signal::KILL);
    recorder.wait();
    let report = site.hiprofiler(&["report", "perf.data", "-e", "cpu-clock"]).run().ok();
    assert_contains(&report.stdout, "unfinished");
    assert_contains(&report.stdout, "burn");
}

#[test]
fn with_no_build_id_a_file_whose_code_comes_first_as_on_arm_is_taken() {
    require_root!();
    require_program!("perf");
    let site = Site::new();
    let build = "cc -O2 -Wl,-z,noseparate-code -o spin \"$0\"; mkdir same; cp spin same";
    site.command("sh").args(["-ec", build]).arg(repository("tests/workloads/spin.c")).run().ok();
    perf(&site, "record -q -N -B -e cpu-clock:u -o perf.data ./spin 50");
    fs::remove_file(site.path("spin")).unwrap();
    assert_contains(&site.hiprofiler(&["report", "perf.data", "--symfs", "same"]).run().ok().stdout, "burn");
}

#[test]
fn with_no_build_id_a_file_in_symfs_must_have_code_of_the_recorded_size() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -N -B -e cpu-clock:u -o perf.data ./spin 50");
    for (folder, program) in [("same", site.path("spin")), ("other", workload("steps"))] {
        fs::create_dir(site.path(folder)).unwrap();
        fs::copy(program, site.path(folder).join("spin")).unwrap();
    }
    fs::remove_file(site.path("spin")).unwrap();
    let report = |folder| site.hiprofiler(&["report", "perf.data", "--dsos=spin", "--symfs", folder]).run().ok();
    assert_contains(&report("same").stdout, "burn");
    assert_contains(&report("same").stderr, "could only be checked by the size");
    assert_contains(&report("other").stderr, "has code of another size");
    let rows = report("other").stdout;
    assert!(
        rows.contains("spin+0x") && rows.lines().filter(|it| it.contains("%  ")).all(|it| it.contains("spin+0x")),
        "{rows}"
    );
}
