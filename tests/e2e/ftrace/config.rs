//! What a config may say, and what the user is told.

use super::events::{events, generic_events, in_full, records};
use super::*;

#[test]
fn what_this_kernel_lacks_is_a_warning_and_the_rest_records() {
    require_root!();
    let (_alone, site) = (alone(), Site::new());
    let categories = "hitrace_categories: ['sched', 'grafic', 'schedlt']";
    let capture = site.capture(&config(&["vendor/no_such_event", "sched:sched_process_exec"], categories));
    let mut child = Command::new("sleep").arg("0.001").start();
    child.wait().ok();
    let trace = capture.stop();

    for told in [warnings(&trace), trace.stderr.clone()] {
        assert_contains(&told, "this kernel lacks the events vendor/no_such_event");
        assert_contains(&told, "this kernel has no event of the categories schedlt");
        assert_contains(&told, "unknown hitrace_categories: grafic. The known ones are ability, ");
    }
    let events = events(&trace);
    let own = events.iter().filter(|(head, _)| head.tgid as u32 == child.pid()).map(|(_, event)| in_full(event));
    let own: Vec<_> = own.collect();
    let has = |body: &str| own.iter().any(|event| event.get(body).is_some());
    assert!(has("sched_switch_format") && has("sched_process_exec_format"));
    assert!(!has("sched_waking_format") && !has("task_rename_format"), "the category has more than upstream's");
}

#[test]
fn a_capture_that_could_record_nothing_fails_with_the_remedy() {
    require_root!();
    let attempt =
        |site: Site, events| site.hiprofiler_cmd(&["-c", "-", "-t", "1", "-o", "t"]).input(config(events, "")).run();
    attempt(Site::new(), &["vendor/no_such_event"]).fails_with("name an event that this kernel has");
    attempt(Site::of_user(54_321), &["sched/sched_switch"]).fails_with("run as root");
}

#[test]
fn kernel_symbols_are_those_of_kallsyms_in_one_record_before_the_events() {
    require_root!();
    let site = Site::new();
    let trace = site.capture(&config(&["sched/sched_process_exec"], "parse_ksyms: true")).stop();
    let before_events = records(&trace).take_while(|record| record.cpus.is_empty());
    let with_symbols: Vec<_> = before_events.filter(|record| !record.symbols.is_empty()).collect();
    assert_eq!(with_symbols.len(), 1, "SmartPerf crashes on more");
    let symbols = &with_symbols[0].symbols;
    assert!(symbols.len() > 10_000 && symbols.is_sorted_by_key(|symbol| symbol.address));
    let schedule = symbols.iter().find(|symbol| symbol.name == "schedule").unwrap();
    let line = format!("{:016x} T schedule\n", schedule.address);
    assert!(std::fs::read_to_string("/proc/kallsyms").unwrap().contains(&line));
}

#[test]
fn discarded_events_are_counted() {
    require_root!();
    let (site, mut pingpong) = (Site::new(), held_pingpong(10));
    narrow(&site, &["--processes", &format!("pid:{}", pingpong.pid())]);
    let capture = site.capture(&config(&["syscalls/sys_enter_write", "task/*"], "discard_cache_data: true"));
    release(&mut pingpong);
    pingpong.wait().ok();
    let trace = capture.stop();
    let losses = trace.plugin(PLUGIN).losses;
    let discarded: u64 = losses.iter().filter(|loss| loss.cause.contains("discard")).map(|loss| loss.count).sum();
    assert_eq!((events(&trace).len() + generic_events(&trace).len()) as u64 + discarded, 21 + 5);
}
