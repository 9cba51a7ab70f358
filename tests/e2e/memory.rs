//! memory-plugin's figures against /proc's own.

use serde_json::{Value, json};

use crate::support::*;

const NAME: &str = "memory-plugin";

/// tests/workloads/mappings.c once it has stopped, and where its two mappings begin.
fn stopped_child(site: &Site, file: &str) -> (Running, String, String) {
    let child = site.command(site.share(&workload("mappings"))).arg(file).start();
    wait_for_state(child.pid(), 'T');
    let addresses = child.stdout();
    let (anonymous, of_file) = addresses.trim().split_once(' ').unwrap();
    (child, anonymous.into(), of_file.into())
}

fn only_process(site: &Site, config: &str) -> Value {
    let trace = sample_around(site, &[(NAME, config)], || ());
    assert_eq!(trace.plugin(NAME).losses, []);
    let [process] = entries(&trace.records(NAME)[0]["processesinfo"]) else { panic!("{:?}", trace.records(NAME)) };
    process.clone()
}

#[test]
fn a_processs_figures_equal_its_status() {
    let site = Site::new();
    let (child, ..) = stopped_child(&site, "file");
    let pid = child.pid();
    std::fs::write(format!("/proc/{pid}/oom_score_adj"), "321").unwrap();
    let process = only_process(&site, &format!("report_process_mem_info: true pid: {pid}"));

    let status = read_proc(&format!("{pid}/status"));
    let fields = "vm_size_kb vm_rss_kb rss_anon_kb rss_file_kb rss_shmem_kb vm_swap_kb vm_locked_kb vm_hwm_kb";
    for (field, key) in fields.split(' ').zip("VmSize VmRSS RssAnon RssFile RssShmem VmSwap VmLck VmHWM".split(' ')) {
        assert_eq!(number(&process[field]), proc_counter(&status, key), "{field}");
    }
    assert_eq!([&process["pid"], &process["vm_locked_kb"], &process["oom_score_adj"]], [pid, 64, 321]);
    assert_eq!(process["name"], site.path("bin/mappings").to_str().unwrap());
}

#[test]
fn mappings_equal_smaps_and_what_the_process_made() {
    let site = Site::new();
    let (child, anonymous, of_file) = stopped_child(&site, "a (b) c.db");
    let pid = child.pid();
    let process = only_process(&site, &format!("report_smaps_mem_info: true report_app_mem_info: true pid: {pid}"));
    let mappings = &process["smapinfo"];

    let end = format!("{:x}", u64::from_str_radix(&anonymous, 16).unwrap() + (4 << 20));
    let expected = json!({
        "start_addr": anonymous, "end_addr": end, "permission": "rw-", "category": "AnonPage other",
        "size": 4096, "rss": 1024, "pss": 1024, "reside": 25.0, "dirty": 1024, "private_dirty": 1024,
    });
    assert_eq!(entry(mappings, "start_addr", anonymous), expected);
    let of_file = entry(mappings, "start_addr", of_file);
    assert_eq!([&of_file["path"], &of_file["category"]], [site.path("a (b) c.db").to_str().unwrap(), ".db"]);
    assert_eq!([&of_file["size"], &of_file["private_dirty"]], [512, 512]);

    let smaps = read_proc(&format!("{pid}/smaps"));
    for (field, key) in [("size", "Size:"), ("rss", "Rss:")] {
        let in_proc = smaps.lines().filter(|line| line.starts_with(key));
        let in_proc: Vec<u64> = in_proc.map(|line| proc_counter(line, key.trim_end_matches(':'))).collect();
        assert_eq!(entries(mappings).iter().map(|mapping| number(&mapping[field])).collect::<Vec<_>>(), in_proc);
    }
    let summary = process["memsummary"].as_object().unwrap();
    let pss = entries(mappings).iter().map(|mapping| number(&mapping["pss"]));
    assert_eq!(summary.values().map(number).sum::<u64>(), pss.sum::<u64>());
    assert_eq!(summary["stack"], entry(mappings, "path", "[stack]")["private_dirty"]);
    assert_eq!(summary["native_heap"], entry(mappings, "path", "[heap]")["private_dirty"]);
}

#[test]
fn a_rollup_is_one_entry_with_the_totals() {
    let site = Site::new();
    let (child, ..) = stopped_child(&site, "file");
    let config = format!("report_smaps_mem_info: true parse_smaps_rollup: true pid: {}", child.pid());
    let process = only_process(&site, &config);
    let [rollup] = entries(&process["smapinfo"]) else { panic!("{process}") };
    assert_eq!(rollup["rss"], proc_counter(&read_proc(&format!("{}/smaps_rollup", child.pid())), "Rss"));
    assert!(number(&rollup["private_dirty"]) >= 1024 + 64 + 512 && rollup["reside"].is_null(), "{rollup}");
}

#[test]
fn the_listed_counters_equal_meminfo_and_vmstat_and_what_is_missing_is_one_warning() {
    let config = "report_sysmem_mem_info: true report_sysmem_vmem_info: true report_gpu_dump_info: true
        sys_meminfo_counters: [PMEM_VMALLOC_TOTAL, PMEM_PINED_PURG, PMEM_MEM_TOTAL]
        sys_vmeminfo_counters: [VMEMINFO_UNSPECIFIED, VMEMINFO_PGFAULT, VMEMINFO_PSWPOUT, VMEMINFO_NR_FASTRPC]";
    let (site, before) = (Site::new(), read_proc("vmstat"));
    let trace = sample_around(&site, &[(NAME, config)], || ());
    let (meminfo, after, record) = (read_proc("meminfo"), read_proc("vmstat"), trace.records(NAME)[1]);

    let expected = [("PMEM_MEM_TOTAL", "MemTotal"), ("PMEM_VMALLOC_TOTAL", "VmallocTotal")];
    let expected = expected.map(|(counter, key)| json!({"key": counter, "value": proc_counter(&meminfo, key)}));
    assert_eq!(entries(&record["meminfo"]), expected);
    assert_eq!(entries(&record["vmeminfo"]).len(), 2);
    for (counter, key) in [("VMEMINFO_PGFAULT", "pgfault"), ("VMEMINFO_PSWPOUT", "pswpout")] {
        let value = number(&entry(&record["vmeminfo"], "key", counter)["value"]);
        assert!((proc_counter(&before, key)..=proc_counter(&after, key)).contains(&value), "{counter}");
    }
    for missing in ["PMEM_PINED_PURG, VMEMINFO_NR_FASTRPC", "report_gpu_dump_info"] {
        assert_eq!(trace.stderr.matches(missing).count(), 1, "{}", trace.stderr);
    }
}

#[test]
fn a_pid_that_does_not_exist_fails_only_a_capture_that_has_nothing_else() {
    let site = Site::new();
    for (name, more) in [
        (NAME, "report_process_mem_info: true report_sysmem_mem_info: true"),
        ("cpu-plugin", "report_process_info: true"),
    ] {
        for pid in [-1, i32::MAX] {
            let alone = plugin_config(name, 1000, &format!("pid: {pid}"));
            let mut command = site.hiprofiler_cmd(&["-c", "-", "-t", "1", "-o", "none.htrace"]);
            command.input(alone).run().fails_with(&format!("there is no process {pid}"));
        }
        let trace = sample_around(&site, &[(name, &format!("pid: -1 {more}"))], || ());
        assert_contains(&trace.stderr, "there is no process -1");
    }
}
