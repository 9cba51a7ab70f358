//! `hiprofiler stat` and `hiprofiler list`.

use serde_json::Value;

use super::*;

fn counts(finished: &Finished) -> Vec<Value> {
    finished.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
fn stat_counts_exactly_and_gives_no_number_for_what_the_machine_lacks() {
    require_root!();
    let (site, caller) = (Site::new(), caller(1234));
    let events = format!("{GETPPID},cycles,sched:no_such_event");
    let mut stat = site.hiprofiler(&["stat", "--json", "-e", &events, "-p", &caller.pid().to_string()]).start();
    stat.wait_for_text("Counting");
    caller.signal(Signal::USR1);
    let counts = counts(&stat.wait().ok());
    assert_eq!(counts[0]["count"], 1234);
    let has_cycles = site.hiprofiler(&["list", "hw"]).run().ok().stdout.contains("cpu-cycles");
    assert_eq!(counts[1]["state"], if has_cycles { "counted" } else { "not supported" });
    assert_eq!((&counts[2]["state"], &counts[2]["count"]), (&"not supported".into(), &Value::Null));
}

#[test]
fn stat_of_a_command_includes_its_threads_and_children() {
    require_root!();
    let site = Site::new();
    let stat = |options: &[&str]| site.hiprofiler(options).arg("--").arg(workload("sampled")).arg("family").run().ok();
    // Three parts burn 100 ms each.
    assert!(counts(&stat(&["stat", "--json", "-e", "task-clock"]))[0]["count"].as_u64().unwrap() >= 290_000_000);
    assert_contains(&stat(&["stat"]).stdout, "CPUs used");
    site.hiprofiler(&["stat", "-e", "sched:no_such_event", "--", "true"]).run().fails_with("nothing can be counted");
}

#[test]
fn list_names_what_works() {
    require_root!();
    let site = Site::new();
    let events = site.hiprofiler(&["list"]).run().ok().stdout;
    for event in ["sw-cpu-clock", "page-faults", "sched:sched_switch"] {
        assert_contains(&events, event);
    }
    assert_eq!(
        site.hiprofiler(&["list", "--show-features"]).run().ok().stdout,
        "dwarf-based-call-graph\ntrace-offcpu\n"
    );
}

#[test]
fn stat_counts_each_thread_or_cpu_by_itself_and_as_it_goes() {
    require_root!();
    let (site, (pair, tids)) = (Site::new(), choices::pair());
    let arguments = ["stat", "--json", "--per-thread", "--group", "task-clock,cs", "--interval", "50", "-p"];
    let mut stat = site.hiprofiler(&arguments).arg(pair.pid().to_string()).start();
    stat.wait_for_text("task-clock");
    let_run(&pair, 200);
    stat.signal(Signal::INT);
    let rows = counts(&stat.wait().ok());
    let clock = |tid: String| {
        let is_wanted = |row: &&Value| row["tid"].as_u64() == tid.parse().ok() && row["event"] == "task-clock";
        Vec::from_iter(rows.iter().filter(is_wanted).map(|row| row["count"].as_u64().unwrap()))
    };
    assert!(tids.map(clock).iter().all(|ns| ns.is_sorted() && ns.first() < ns.last()), "{rows:?}");
    assert_eq!(clock(pair.pid().to_string()).last(), Some(&0));

    let launched = counts(&site.hiprofiler(&["stat", "--json", "--per-thread", "-e", "cs", "true"]).run().ok());
    assert_eq!(launched[0]["thread"], "true");

    std::os::unix::fs::symlink("precious", site.path("link")).unwrap();
    site.hiprofiler(&["stat", "-o", "link", "touch", "ran"]).run().fails_with("it is a symbolic link");
    assert!(!site.path("precious").exists() && !site.path("ran").exists());

    site.hiprofiler(&["stat", "--per-core", "-e", "cpu-clock", "--duration", "0.05", "--csv", "-o", "csv"]).run().ok();
    let csv = std::fs::read_to_string(site.path("csv")).unwrap();
    let cpus = read_proc_cpus();
    assert_eq!(Vec::from_iter(csv.lines().skip(1).map(|line| line.split(',').nth(5).unwrap())), cpus, "{csv}");
}

fn read_proc_cpus() -> Vec<String> {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    stat.lines().skip(1).filter_map(|line| Some(line.strip_prefix("cpu")?.split(' ').next()?.into())).collect()
}
