//! What is recorded, and what each field of the config does.

use super::*;

#[test]
fn a_launch_finds_each_leak_and_each_allocation_with_one_thread_and_with_eight() {
    let site = Site::new();
    for (pairs, threads) in [("2000", "1"), ("250", "8")] {
        let trace = launch(&site, &["--heap"], &[text(&workload("churn")), pairs, threads]);
        Blocks::of(&trace).assert_churn(2000);
        assert_eq!((&*trace.stdout, trace.plugin(PLUGIN).losses), ("done\n", vec![]));
    }
}

#[test]
fn so_does_an_attach_by_pid_or_by_name_even_through_a_tiny_ring() {
    require_root!();
    let site = Site::new();
    let (program, name) = renamed(&site, &workload("churn"));
    let mut churns = [held_churn(&site, &program, "3000", "1"), held_churn(&site, &workload("churn"), "375", "8")];
    let config = format!("process_name: '{name}' expand_pids: {} smb_pages: 1 {EXACT}", churns[1].pid());
    let capture = site.capture(&plugin_config(PLUGIN, 0, &config));
    churns.iter().for_each(|churn| churn.signal(Signal::CONT));
    churns.iter_mut().for_each(|churn| assert_eq!(churn.wait().ok().stdout, "done\n"));
    let (first, second) =
        Blocks::of(&capture.stop()).0.into_iter().partition(|block| block.pid == u64::from(churns[0].pid()));
    Blocks(first).assert_churn(3000);
    Blocks(second).assert_churn(3000);
}

#[test]
fn a_musl_program_is_recorded_by_launch_and_by_attach() {
    require_root!();
    require_program!("musl-gcc");
    let site = Site::new();
    let program = compile(&site, "musl-gcc", "churn.c", &["-Wl,--eh-frame-hdr"]);
    Blocks::of(&launch(&site, &["--heap"], &[text(&program), "100", "2"])).assert_churn(200);
    let churn = held_churn(&site, &program, "100", "2");
    let capture = attach(&site, churn.pid());
    churn.signal(Signal::CONT);
    Blocks::of(&capture.finish()).assert_churn(200);
}

#[test]
fn each_form_of_allocation_is_seen_once_and_constructors_too() {
    let blocks = Blocks::of(&launch(&Site::new(), &["--heap"], &[text(&workload("heap_hazards")), "forms"]));
    let mut found = BTreeMap::new();
    blocks.from("forms").for_each(|block| *found.entry((block.size, block.left)).or_insert(0) += 1);
    let kept = [101, 102, 104, 105, 106, 107, 128].map(|size| (size, size));
    let expected = kept.into_iter().chain([(5, 0), (4 << 12, 0), (8 << 12, 7 << 12)]).map(|block| (block, 80));
    assert_eq!(found, expected.collect());
    assert_eq!(blocks.leaked_by("in_constructor"), 1111);
}

#[test]
fn a_wrapper_is_followed_through_exec_and_sees_nothing_in_its_environment() {
    require_root!();
    let site = Site::new();
    let trace = launch(&site, &["--heap"], &["env", "sh", "-c", &format!("exec {} 50", text(&workload("churn")))]);
    Blocks::of(&trace).assert_churn(50);
    assert_eq!(launch(&site, &["--heap"], &["env"]).stdout, site.command("env").run().stdout);
}

fn churn_with(site: &Site, config: &str) -> Trace {
    launch(site, &["--heap", "--plugin", &format!("{PLUGIN}:{config}")], &[text(&workload("churn")), "1000"])
}

#[test]
fn the_filters_choose_blocks_and_frames() {
    let site = Site::new();
    let blocks = Blocks::of(&churn_with(&site, "filter_size: 500 max_stack_depth: 6 mmap_disable: true"));
    assert_eq!((blocks.from("pair").count(), blocks.leaked_by("pair"), blocks.leaked_by("leak_mmap")), (32, 0, 0));
    assert!(blocks.from("pair").all(|block| block.size >= 500 && block.functions.len() == 6));
    let blocks = Blocks::of(&churn_with(&site, "malloc_disable: true"));
    assert_eq!((blocks.leaked_by("leak_malloc"), blocks.leaked_by("leak_mmap")), (0, 1 << 20));
    let blocks = Blocks::of(&churn_with(&site, "target_so_name: 'ld-linux'"));
    assert!(!blocks.0.is_empty() && blocks.from("pair").count() == 0);
}

#[test]
fn frame_pointers_give_the_same_stacks_and_releases_can_have_them() {
    let site = Site::new();
    let program =
        compile(&site, "cc", "churn.c", &["-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables", "-no-pie"]);
    let config = "nativehook:fp_unwind: true free_stack_report: true";
    let trace = launch(&site, &["--heap", "--plugin", config], &[text(&program), "30"]);
    Blocks::of(&trace).assert_churn(30);
    assert!(events(&trace).filter(|event| number(&event["free_event"]["stack_id"]) > 0).count() >= 30);
}

#[test]
fn matching_drops_the_pairs_and_writes_the_rest_at_the_end() {
    Blocks::of(&churn_with(&Site::new(), "malloc_free_matching_interval: 1000")).assert_churn(0);
}

#[test]
fn save_file_takes_the_events_as_text() {
    let site = Site::new();
    let trace = churn_with(&site, "save_file: true file_name: 'events.txt'");
    let saved = std::fs::read_to_string(site.path("events.txt")).unwrap();
    assert_eq!((saved.matches(";leak_calloc;").count(), saved.matches(";65536\n").count()), (10, 10));
    assert_eq!(trace.records(PLUGIN).len(), 0);
}

#[test]
fn dump_nmd_has_the_statistics_of_the_allocator_in_use_even_if_the_process_only_sleeps() {
    require_root!();
    require!(jemalloc().is_some(), "it needs libjemalloc2");
    let site = Site::new();
    let (program, name) = renamed(&site, &workload("heap_hazards"));
    let cases =
        [("sleeps", jemalloc(), "Begin jemalloc statistics"), ("sleeps", None, "uordblks"), ("busy", None, "uordblks")];
    for (hazard, preloaded, expected) in cases {
        let hazard =
            Hazard::start(&site, site.command(&program).env("LD_PRELOAD", preloaded.unwrap_or_default()), hazard, "");
        let config = format!("smb_pages: 16384 process_name: '{name}' dump_nmd: true filter_size: 4096");
        let trace = site.capture(&plugin_config(PLUGIN, 0, &config)).stop();
        let path = format!("/data/local/tmp/nmd_{name}.txt");
        let statistics = std::fs::read_to_string(&path).expect(&trace.stderr);
        std::fs::remove_file(path).unwrap();
        assert_contains(&statistics, expected);
        hazard.ends_well();
    }
}

#[test]
fn an_uploaded_plugin_makes_a_histogram_of_sizes_only_if_it_is_granted_the_heap() {
    require_root!();
    let site = Site::new();
    let (_daemon, plugin) = (site.daemon(&[]), built_plugin("plugins-wasm/examples/heap-sizes"));
    let churn = held_churn(&site, &workload("churn"), "512", "1");
    let arguments = ["record", "--plugin", &format!("heap-sizes:pid: {}", churn.pid()), "-p", &churn.pid().to_string()];
    site.install(&plugin, &["--deny", "heap"]);
    site.hiprofiler(&arguments).run().fails_with("not granted the hooking of heaps");
    site.hiprofiler(&["plugin", "remove", "heap-sizes"]).run().ok();
    site.install(&plugin, &[]);
    let capture = site.record(&arguments[1..]);
    churn.signal(Signal::CONT);
    let trace = capture.finish();
    let buckets = || trace.records("heap-sizes").into_iter().flat_map(|record| record["buckets"].as_array().unwrap());
    let blocks =
        |size: u64| buckets().filter(|it| it["up_to_bytes"] == size).map(|it| number(&it["blocks"])).sum::<u64>();
    assert_eq!([64, 256, 8192, 65536].map(blocks), [32, 128, 100, 10]);
}
