//! Reports, exports and tables, and agreement with heaptrack on real programs.

use serde_json::json;

use super::*;

pub fn report(site: &Site, trace: &Trace) -> Value {
    let output = site.hiprofiler(&["report", text(&trace.path), "--heap", "--json", "--top", "1000"]).run().ok();
    serde_json::from_str::<Value>(&output.stdout).unwrap()["heap"].take()
}

/// The bytes and the count of the stacks of a section whose innermost function this is.
pub fn amount(section: &Value, function: &str) -> [u64; 2] {
    let rows = || section["stacks"].as_array().unwrap().iter().filter(|row| row["functions"][0] == function);
    ["bytes", "count"].map(|field| rows().map(|row| number(&row[field])).sum())
}

fn pair_bytes(pairs: u64) -> u64 {
    (0..pairs).map(|pair| 16 + pair % 512).sum()
}

#[test]
fn each_encoding_and_the_sums_give_the_same_report() {
    require_root!();
    let site = Site::new();
    let configs = [
        "",
        "string_compressed: true",
        "callframe_compress: true",
        "offline_symbolization: true",
        "statistics_interval: 1",
    ];
    let start = |config| {
        let churn = held_churn(&site, &workload("churn"), "300", "2");
        let capture = site.capture(&plugin_config(PLUGIN, 0, &format!("pid: {} blocked: true {config}", churn.pid())));
        churn.signal(Signal::CONT);
        (config, churn, capture)
    };
    for (config, mut churn, capture) in configs.map(start) {
        churn.wait().ok();
        let heap = report(&site, &capture.stop());
        for section in ["leaked", "peak"] {
            let found =
                ["leak_malloc", "leak_calloc", "leak_mmap", "pair"].map(|function| amount(&heap[section], function));
            assert_eq!(found, [[819_200, 100], [655_360, 10], [1 << 20, 1], [0, 0]], "{section} with {config}");
        }
        assert_eq!(amount(&heap["allocated"], "pair"), [2 * pair_bytes(300), 600], "{config}");
        assert_eq!(heap["short_lived"]["stacks"][0]["functions"][0] == "pair", !config.contains("statistics"));
    }
}

#[test]
fn the_text_the_weights_the_diff_and_the_tables_agree() {
    let site = Site::new();
    let [before, after] = ["10", "1010"].map(|pairs| launch(&site, &["--heap"], &[text(&workload("churn")), pairs]));
    let (before, after) = (text(&before.path), text(&after.path));
    let run = |arguments: &[&str]| site.hiprofiler(arguments).run().ok().stdout;
    let shown = run(&["report", after, "--heap"]);
    assert!(shown.lines().any(|line| line.contains(" 819200 ") && line.contains("leak_malloc < main")), "{shown}");
    assert_contains(&shown, "pair < descend x9 < churn");
    let allocated = format!(";pair {}\n", pair_bytes(1010));
    let lines = [";main;leak_malloc 819200\n", ";main;leak_mmap 1048576\n", &allocated, ";pair 1010\n"];
    for (weight, line) in ["leaked", "peak", "allocated", "allocations"].into_iter().zip(lines) {
        assert_contains(&run(&["export", after, "--format", "folded", "--weight", weight, "-o", "-"]), line);
    }
    assert_contains(&run(&["export", after, "--format", "flamegraph", "-o", "-"]), "leak_calloc");
    run(&["export", after, "--format", "pprof", "--weight", "allocated", "-o", "heap.pb.gz"]);
    assert_contains(&site.command("zcat").args(["heap.pb.gz"]).run().ok().stdout, "leak_calloc");
    assert_contains(&run(&["report", after, "--weight", "allocated", "-g", "--under", "descend"]), "pair");
    let diff = run(&["diff", before, after, "--weight", "allocations"]);
    assert!(diff.lines().any(|line| line.contains("+1000") && line.contains("pair")), "{diff}");
    let sql = "select sum(heap_size) as bytes from native_hook join data_dict on data_dict.id = last_symbol_id \
        where event_type = 'AllocEvent' and end_ts is null and data = 'leak_calloc'";
    let rows: Value = serde_json::from_str(&run(&["query", after, sql, "--format", "json"])).unwrap();
    assert_eq!(rows, json!([{ "bytes": 655_360 }]));
}

#[test]
fn sampled_sizes_are_scaled_up() {
    let site = Site::new();
    for sums in [&[][..], &["--heap-interval", "1"]] {
        let trace = launch(&site, &[&["--heap-sample", "32768"], sums].concat(), &[text(&workload("churn")), "400000"]);
        let heap = report(&site, &trace);
        // About 3,300 samples, so 10% is over five standard deviations.
        let ratio = amount(&heap["allocated"], "pair")[0] as f64 / pair_bytes(400_000) as f64;
        assert!((0.9..1.1).contains(&ratio), "{ratio}");
        assert_eq!(["leak_calloc", "pair"].map(|function| amount(&heap["leaked"], function)), [[655_360, 10], [0, 0]]);
    }
}

#[test]
fn a_small_steady_leak_ranks_above_a_large_cache() {
    require_root!();
    let site = Site::new();
    let mut server = site.command(workload("leaky_server")).args(["go", "700"]).start();
    server.wait_for_text("ready");
    let capture = attach(&site, server.pid());
    std::fs::write(site.path("go"), "").unwrap();
    let heap = report(&site, &capture.finish());
    assert_eq!(amount(&heap["leaked"], "fill_cache"), [16 << 20, 64]);
    assert_eq!(heap["leaked"]["stacks"][0]["functions"][0], "leak_session");
    assert_eq!(
        (amount(&heap["growing"], "leak_session"), &heap["growing"]["stack_count"]),
        ([700 * 48, 700], &json!(1))
    );
}

#[test]
fn programs_that_ran_in_turn_leak_together_and_peak_apart() {
    require_root!();
    let (site, churn) = (Site::new(), workload("churn"));
    let heap = |script| report(&site, &launch(&site, &["--heap"], &["sh", "-c", script, text(&churn)]));
    let [once, thrice] = ["\"$0\" 10; :", "\"$0\" 10; \"$0\" 10; \"$0\" 10; :"].map(heap);
    let of_churn = |heap: &Value, section: &str| {
        let rows = heap[section]["stacks"].as_array().unwrap().iter();
        let is_leak = |row: &&Value| row["functions"][0].as_str().is_some_and(|name| name.starts_with("leak"));
        rows.filter(is_leak).map(|row| number(&row["bytes"])).sum::<u64>()
    };
    assert!(of_churn(&once, "peak") > 0);
    assert_eq!(of_churn(&thrice, "peak"), of_churn(&once, "peak"));
    assert_eq!(of_churn(&thrice, "leaked"), 3 * of_churn(&once, "leaked"));
}

#[test]
fn real_programs_give_the_same_output_and_as_many_allocations_as_under_heaptrack() {
    for program in ["heaptrack", "heaptrack_print", "git", "sqlite3", "/usr/bin/python3", "bash"] {
        require_program!(program);
    }
    let site = Site::new();
    std::fs::write(site.path("a"), String::from_iter((0..3000).map(|line| format!("{line}\n")))).unwrap();
    std::fs::write(site.path("b"), String::from_iter((0..3000).map(|line| format!("{}\n", line * 3)))).unwrap();
    let sql =
        "with recursive n(i) as (select 1 union select i + 1 from n where i < 2000) select sum(length(hex(i))) from n";
    let commands: [&[&str]; 4] = [
        &["/usr/bin/python3", "-S", "-c", "import zlib; print(sum(len(bytes(1000 + i)) for i in range(5000)))"],
        &["git", "diff", "--no-index", "--patience", "--stat", "a", "b"],
        &["sqlite3", ":memory:", sql],
        &["bash", "-c", "for i in {1..300}; do x=$x$i; done; echo $x | tr 1 '\\n' | sort | tail -3; exit 3"],
    ];
    for command in commands {
        let plain = site.command(command[0]).args(&command[1..]).run();
        let flags = ["--heap", "--plugin", "nativehook:mmap_disable: true", "--"];
        let mut capture = site.record(&[&flags, command].concat());
        let hooked = capture.process.wait();
        assert_eq!((hooked.status, hooked.stdout), (plain.status, plain.stdout), "{}", hooked.stderr);
        let trace = Trace::open(&capture.path);
        // heaptrack does not follow children. The first process to allocate is the command's own.
        let pid = events(&trace).find_map(|event| event["alloc_event"]["pid"].as_u64()).unwrap();
        let ours = events(&trace).filter(|event| event["alloc_event"]["pid"] == pid).count() as u64;

        let folder = tempfile::tempdir().unwrap();
        site.command("heaptrack").arg("-o").arg(folder.path().join("data")).args(command).run();
        let data = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        let (mut print, histogram) = (site.command("heaptrack_print"), folder.path().join("histogram"));
        let summary = print.args(["-p0", "-a0", "-T0", "-H"]).arg(&histogram).arg("-f").arg(data).run().ok().stdout;
        let theirs = summary.split("calls to allocation functions: ").nth(1).unwrap().split(' ').next().unwrap();
        // heaptrack adds libraries and variables of its own to the process.
        let theirs: u64 = theirs.parse().unwrap();
        eprintln!("{}: {ours} allocations, and {theirs} under heaptrack", command[0]);
        assert!(ours > 1000 && ours.abs_diff(theirs) <= 20 + theirs / 100, "{command:?}: {ours} and {theirs}");

        // heaptrack's histogram has a line for each size, with its count.
        let of_line = |line: &str| line.split('\t').map(|cell| cell.parse::<u64>().unwrap()).product::<u64>();
        let theirs: u64 = std::fs::read_to_string(histogram).unwrap().lines().map(of_line).sum();
        let own = events(&trace).filter(|event| event["alloc_event"]["pid"] == pid);
        let ours: u64 = own.map(|event| number(&event["alloc_event"]["size"])).sum();
        eprintln!("{}: {ours} bytes, and {theirs} under heaptrack", command[0]);
        // libstdc++, which heaptrack brings in, takes a pool of 73 KB.
        assert!(ours.abs_diff(theirs) <= 80_000 + theirs / 100, "{command:?}: {ours} and {theirs} bytes");
    }
}
