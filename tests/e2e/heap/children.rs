//! Children, and programs that start later.

use std::collections::HashSet;

use super::*;

fn child_leaks(trace: &Trace) -> Vec<u64> {
    let mut sizes = Vec::from_iter(Blocks::of(trace).from("leak_in_child").map(|block| block.left));
    sizes.sort_unstable();
    sizes
}

#[test]
fn each_way_to_make_a_child_is_followed_also_into_a_pid_namespace() {
    require_root!();
    require_program!("unshare");
    let (site, family) = (Site::new(), workload("heap_family"));
    for wrapper in [&[][..], &["unshare", "--pid", "--fork"]] {
        let trace = launch(&site, &["--heap"], &[wrapper, &[text(&family)]].concat());
        assert_eq!((&*trace.stdout, child_leaks(&trace)), ("done\n", Vec::from_iter(1001..=1009)), "{}", trace.stderr);
        let blocks = Blocks::of(&trace);
        assert_eq!(HashSet::<u64>::from_iter(blocks.from("leak_in_child").map(|block| block.pid)).len(), 9);
        assert!(blocks.from("leak_in_child").any(|block| block.functions[1] == "fork_from_thread"));
        assert_eq!(trace.plugin(PLUGIN).losses, []);
    }
}

#[test]
fn children_past_the_limit_are_counted_and_unharmed() {
    require_root!();
    let site = Site::new();
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_family")), "crowd"]);
    let losses = &trace.plugin(PLUGIN).losses;
    let missed: u64 = losses.iter().filter(|loss| loss.unit == "processes").map(|loss| loss.count).sum();
    assert_eq!((&*trace.stdout, child_leaks(&trace).len(), missed), ("done\n", 255, 45), "{losses:?}");
}

#[test]
fn children_are_left_alone_unless_they_are_asked_for() {
    let site = Site::new();
    let trace = launch(&site, &["--heap-no-children"], &[text(&workload("heap_family"))]);
    assert_eq!((&*trace.stdout, child_leaks(&trace)), ("done\n", vec![]));
}

#[test]
fn each_program_of_a_pipeline_is_recorded_from_its_start() {
    require_root!();
    let script = "\"$0\" 100 | tr a-z A-Z; \"$0\" 100 | cat";
    let site = Site::new();
    let trace = launch(&site, &["--heap"], &["sh", "-c", script, text(&workload("churn"))]);
    assert_eq!(trace.stdout, "DONE\ndone\n");
    let blocks = Blocks::of(&trace);
    let first = blocks.from("pair").next().unwrap().pid;
    let (one, others) = blocks.0.into_iter().partition(|block| block.pid == first);
    [one, others].into_iter().for_each(|blocks| Blocks(blocks).assert_churn(100));
}

#[test]
fn startup_mode_takes_the_next_launch_from_its_constructors_on_or_says_that_it_was_late() {
    require_root!();
    let site = Site::new();
    let (program, name) = renamed(&site, &workload("heap_hazards"));
    let earlier = Hazard::start(&site, &mut site.command(&program), "sleeps", "");
    // It is a race, which a loaded machine may lose now and then.
    wait_until("a launch to be caught before its constructors", || {
        let config = format!("process_name: '{name}' startup_mode: true {EXACT}");
        let capture = site.capture(&plugin_config(PLUGIN, 0, &config));
        let later = Hazard::start(&site, &mut site.command(&program), "threads", "");
        capture.wait_for_records(PLUGIN, 1);
        later.ends_well();
        let trace = capture.stop();
        let (blocks, was_late) = (Blocks::of(&trace), trace.stderr.contains("its first allocations may be missing"));
        assert_eq!(blocks.leaked_by("last_leak"), 4242);
        assert!(was_late || blocks.leaked_by("in_constructor") == 1111, "{}", trace.stderr);
        !was_late
    });
    assert!(!earlier.maps().contains("hiprofiler"));
    earlier.ends_well();
}
