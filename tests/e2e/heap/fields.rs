//! The fields of the config that choose what an event has.

use super::*;

fn sql(site: &Site, trace: &Trace, query: &str) -> Value {
    let rows = site.hiprofiler(&["query", text(&trace.path), query, "--format", "json"]).run().ok().stdout;
    serde_json::from_str(&rows).unwrap()
}

#[test]
fn unmappings_have_stacks_only_when_they_are_asked_for() {
    let site = Site::new();
    for is_asked in [false, true] {
        let config = format!("{PLUGIN}:munmap_stack_report: {is_asked}");
        let trace = launch(&site, &["--heap", "--plugin", &config], &[text(&workload("heap_hazards")), "forms"]);
        let query = "select count(*) as named from native_hook join data_dict on data_dict.id = last_symbol_id \
            where event_type = 'MunmapEvent' and data = 'forms'";
        // An mremap and a munmap in each of 80 rounds.
        assert_eq!(sql(&site, &trace, query)[0]["named"], if is_asked { 160 } else { 0 });
    }
}

#[test]
fn response_library_mode_keeps_the_one_frame_that_is_outside_the_runtime() {
    let site = Site::new();
    let config = "nativehook:response_library_mode: true";
    let trace = launch(&site, &["--heap", "--plugin", config], &[text(&workload("churn")), "10"]);
    let stacks = site.hiprofiler(&["export", text(&trace.path), "--format", "folded", "-o", "-"]).run().ok().stdout;
    let deepest = sql(&site, &trace, "select max(depth) as depth from native_hook_frame");
    assert_eq!(deepest[0]["depth"], 0);
    assert_contains(&stacks, "leak_malloc 819200\n");
    // The buffer of standard output, which libc allocates for `puts`.
    assert!(stacks.contains("main ") && !stacks.contains("_IO_"), "{stacks}");
}

#[test]
fn events_are_of_the_configs_clock_and_land_at_the_right_place_on_the_timeline() {
    use rustix::time::{ClockId, clock_gettime};
    let now = |clock| std::time::Duration::try_from(clock_gettime(clock)).unwrap().as_nanos() as u64;
    let site = Site::new();
    for (name, clock) in [("", ClockId::Realtime), ("boot", ClockId::Boottime), ("mono", ClockId::Monotonic)] {
        let (config, began) = (format!("{PLUGIN}:clock: '{name}'"), [clock, ClockId::Boottime].map(now));
        let trace = launch(&site, &["--heap", "--plugin", &config], &[text(&workload("churn")), "10", "1", "1"]);
        let ended = [clock, ClockId::Boottime].map(now);
        let allocations = events(&trace).filter(|event| event["alloc_event"].is_object());
        let times =
            Vec::from_iter(allocations.map(|it| number(&it["tv_sec"]) * 1_000_000_000 + number(&it["tv_nsec"])));
        let rows = sql(&site, &trace, "select min(start_ts) as first, max(start_ts) as last from native_hook");
        // churn sleeps for a second first.
        assert!(
            times.is_sorted() && began[0] + 1_000_000_000 < times[0] && times[times.len() - 1] < ended[0],
            "{name}"
        );
        assert!(began[1] + 1_000_000_000 < number(&rows[0]["first"]) && number(&rows[0]["last"]) < ended[1], "{name}");
    }
}

#[test]
fn the_manuals_way_of_tracking_large_blocks_works_on_a_running_process() {
    require_root!();
    let site = Site::new();
    let (program, name) = renamed(&site, &workload("churn"));
    let mut churn = held_churn(&site, &program, "1000", "1");
    let config = format!(
        "process_name: '{name}' filter_size: 4096 smb_pages: 16384 max_stack_depth: 10 fp_unwind: true \
         string_compressed: true malloc_free_matching_interval: 1000 malloc_free_matching_cnt: 1000"
    );
    let capture = site.capture(&plugin_config(PLUGIN, 5000, &config));
    churn.signal(Signal::CONT);
    churn.wait().ok();
    let query = "select data as function, sum(heap_size) as bytes from native_hook \
        join data_dict on data_dict.id = last_symbol_id where data like 'leak%' or data = 'pair' group by 1 order by 1";
    let rows = sql(&site, &capture.stop(), query);
    assert_eq!(
        Vec::from_iter(rows.as_array().unwrap().iter().map(|row| number(&row["bytes"]))),
        [655_360, 819_200, 1 << 20]
    );
}
