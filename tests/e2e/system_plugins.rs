//! Each counter of the cpu, process, diskio and network plugins, under a known load.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn before_and_after<'a>(trace: &'a Trace, name: &str) -> [&'a Value; 2] {
    trace.records(name).try_into().unwrap()
}

fn assert_close(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap_or(0.0) - expected).abs() < 1e-6, "{found} is not {expected}");
}

#[test]
fn a_spinning_thread_moves_the_cpu_times_by_what_it_used() {
    let site = Site::new();
    let mut loads = Loads::start(&site);
    let pid = loads.pid();
    let config = format!("pid: {pid} report_process_info: true");
    let trace = sample_around(&site, &[("cpu-plugin", &config), ("process-plugin", "")], || loads.run("spin 300"));
    // /proc rounds user and system time down to a tick each.
    let spun_ms = 280..=330;

    let [before, after] = before_and_after(&trace, "cpu-plugin");
    let usage = &after["cpu_usage_info"];
    let growth = |field: &str| {
        assert_eq!(usage[format!("prev_{field}")], before["cpu_usage_info"][field]);
        number(&usage[field]) - number(&usage[format!("prev_{field}")])
    };
    assert!(spun_ms.contains(&growth("process_cpu_time_ms")), "{usage}");
    let spinner = entry(&after["thread_info"], "thread_name", "spinner");
    assert!(spun_ms.contains(&number(&spinner["thread_cpu_time_ms"])), "{spinner}");
    assert!(number(&entry(&after["thread_info"], "tid", pid)["thread_cpu_time_ms"]) <= 20);
    // The machine's times are sampled at each tick, and others load it too.
    assert!(growth("system_cpu_time_ms") >= 200 && after["user_load"].as_f64() > Some(0.0), "{after}");
    assert_close(
        &after["total_load"],
        100.0 * growth("system_cpu_time_ms") as f64 / growth("system_boot_time_ms") as f64,
    );
    assert_eq!(entries(&usage["cores"]).len(), read_proc("stat").matches("cpu").count() - 1);
    assert!(before["total_load"].is_null() && number(&after["process_num"]) >= 4);

    let [before, after] =
        before_and_after(&trace, "process-plugin").map(|record| entry(&record["processesinfo"], "pid", pid));
    assert!(spun_ms.contains(&(number(&after["cpuinfo"]["cpu_time_ms"]) - number(&before["cpuinfo"]["cpu_time_ms"]))));
    assert_eq!([&before["cpuinfo"]["thread_sum"], &after["cpuinfo"]["thread_sum"]], [1, 2]);
    assert!(after["cpuinfo"]["cpu_usage"].as_f64() > Some(0.0));
    assert_eq!(after["ppid"], std::process::id());
}

#[test]
fn a_process_that_exits_keeps_its_last_cpu_time() {
    let site = Site::new();
    let mut loads = Loads::start(&site);
    loads.run("spin 50");
    let trace = sample_around(&site, &[("cpu-plugin", &format!("pid: {}", loads.pid()))], || drop(loads));
    let [before, after] = before_and_after(&trace, "cpu-plugin");
    assert_eq!([before, after].map(|record| entries(&record["thread_info"]).len()), [2, 0]);
    let [before, after] = [before, after].map(|record| number(&record["cpu_usage_info"]["process_cpu_time_ms"]));
    assert!(before >= 30 && after == before, "{before} then {after}");
}

#[test]
fn bytes_written_show_in_the_process_the_machine_and_a_device() {
    const KB: u64 = 4096;
    let site = Site::new();
    // Not the site, which may be in memory.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut loads = Loads::from(site.command(workload("loads")).current_dir(&folder));
    let pid = loads.pid();
    let plugins = [("diskio-plugin", "report_io_stats: IO_REPORT_EX"), ("process-plugin", "report_diskio: true")];
    let paged_out_before = proc_counter(&read_proc("vmstat"), "pgpgout");
    let trace = sample_around(&site, &plugins, || loads.run(&format!("write {KB}")));

    let [before, after] =
        before_and_after(&trace, "process-plugin").map(|record| entry(&record["processesinfo"], "pid", pid));
    let growth = |field: &str| number(&after["diskinfo"][field]) - number(&before["diskinfo"][field]);
    assert_eq!([growth("wchar"), growth("syscw")], [KB * 1024 + "done\n".len() as u64, KB + 1]);
    assert_eq!(number(&after["diskinfo"]["wbytes"]), proc_counter(&read_proc(&format!("{pid}/io")), "write_bytes"));
    assert!(growth("wbytes") >= KB * 1024);

    let [before, after] = before_and_after(&trace, "diskio-plugin");
    let (first, last) = (number(&before["wr_sectors_kb"]), number(&after["wr_sectors_kb"]));
    assert!(paged_out_before <= first && first + KB <= last && last <= proc_counter(&read_proc("vmstat"), "pgpgout"));
    assert_eq!(
        [&after["prev_wr_sectors_kb"], &after["prev_timestamp"]],
        [&before["wr_sectors_kb"], &before["timestamp"]]
    );
    let seconds = |time: &Value| number(&time["tv_sec"]) as f64 + number(&time["tv_nsec"]) as f64 / 1e9;
    let seconds = seconds(&after["timestamp"]) - seconds(&before["timestamp"]);
    let written = |device: &&Value| {
        number(&device["wr_kb"])
            - number(&entry(&before["statsData"]["statsinfo"], "name", device["name"].clone())["wr_kb"])
    };
    let device = entries(&after["statsData"]["statsinfo"]).iter().max_by_key(written).unwrap();
    let rate = device["wr_per_sec"].as_f64().unwrap();
    assert!(
        written(&device) >= KB && (rate * seconds - written(&device) as f64).abs() < 1.0,
        "{device} in {seconds} s"
    );
    let extended = entry(&after["statsData"]["estatsinfo"], "name", device["name"].clone());
    assert_eq!(number(&extended["io_wsectors"]), (rate * 2.0).round() as u64);
}

#[test]
fn datagrams_over_a_private_loopback_are_counted_to_the_byte_and_in_no_total() {
    require_root!();
    require_program!("nsenter");
    let site = Site::new();
    let mut loads = Loads::start(&site);
    loads.run("isolate");
    let pid = loads.pid();
    // The command, and so its private daemon, joins the namespace.
    let mut inside = site.command("nsenter");
    inside.arg(format!("--net=/proc/{pid}/ns/net")).arg(site.program("hiprofiler_cmd"));
    let config = plugin_config("network-plugin", 3_600_000, "");
    let process = inside.args(["-c", "-", "-t", "3600", "-o", "inside.htrace"]).input(config).start();
    let inside = Capture { process, path: site.path("inside.htrace") };
    inside.wait_for_records("network-plugin", 1);
    let outside = sample_around(&site, &[("network-plugin", &format!("pid: {pid}"))], || loads.run("send 100 1000"));
    let inside = inside.stop();
    // With the headers of IP and UDP.
    let bytes = 100 * (1000 + 20 + 8);

    let [before, after] = before_and_after(&inside, "network-plugin").map(|record| &record["network_system_info"]);
    let loopback = entry(&after["details"], "type", "lo");
    for (field, sent) in [("rx_bytes", bytes), ("tx_bytes", bytes), ("rx_packets", 100), ("tx_packets", 100)] {
        assert_eq!([&before[field], &after[field], &loopback[field]].map(number), [0, 0, sent], "{field}");
    }
    let samples = before_and_after(&outside, "network-plugin");
    let of_process = samples.map(|record| entry(&record["networkinfo"], "pid", pid));
    assert_eq!(of_process.each_ref().map(|all| number(&entry(&all["details"], "type", "lo")["tx_bytes"])), [0, bytes]);
    assert_eq!(number(&of_process[1]["tx_bytes"]), 0);
    assert!(samples.iter().all(|record| record["network_system_info"].is_object()));
    assert_contains(&outside.stderr, "whole network namespace");
}

/// Starts a capture of one plugin in mounts of its own, once `script` has run there. Returns after its first sample.
fn capture_after(site: &Site, namespaces: &[&str], script: &str, plugin: &str, config: &str) -> Capture {
    let script = format!(r#"set -e; {script}; exec "$0" -c - -t 3600 -o inside.htrace"#);
    let mut command = site.command("unshare");
    command.arg("--mount").args(namespaces).args(["sh", "-c", &script]).arg(site.program("hiprofiler_cmd"));
    let mut process = command.input(plugin_config(plugin, 3_600_000, config)).start();
    process.wait_for_text("tracing ");
    let capture = Capture { process, path: site.path("inside.htrace") };
    capture.wait_for_records(plugin, 1);
    capture
}

#[test]
fn a_packet_that_crosses_a_stack_of_interfaces_counts_once() {
    require_root!();
    require_program!("ip");
    let site = Site::new();
    let mut far = Loads::start(&site);
    far.run("isolate");
    // As a container has it, with a macvlan on a bridge on the link that leads out. A second pair leads nowhere.
    let script = format!(
        "mount -t sysfs none /sys
         ip link add name out type veth peer name far netns {0}
         nsenter --net=/proc/{0}/ns/net ip link set dev far up
         ip link add name br type bridge
         ip link set dev out master br
         ip link add link br name top type macvlan
         ip link add name a type veth peer name b
         for name in lo out br top a b; do ip link set dev $name up; done
         ip address add 192.0.2.1/24 dev top
         ip address add 198.51.100.1/24 dev a
         ip neighbour add 192.0.2.2 lladdr 2:0:0:0:0:2 dev top
         ip neighbour add 198.51.100.2 lladdr 2:0:0:0:0:3 dev a
         for name in out br a; do until grep -qx up /sys/class/net/$name/operstate; do sleep 0.01; done; done",
        far.pid()
    );
    let capture = capture_after(&site, &["--net"], &script, "network-plugin", "");
    let send = "for to in 192.0.2.2 198.51.100.2 127.0.0.1; do
        for n in {1..100}; do printf %1000s >/dev/udp/$to/9; done
    done";
    let namespace = format!("--net=/proc/{}/ns/net", capture.process.pid());
    site.command("nsenter").args([&namespace, "bash", "-c", send]).run().ok();
    std::thread::sleep(std::time::Duration::from_millis(25));
    let trace = capture.stop();

    let [_, after] = before_and_after(&trace, "network-plugin").map(|record| &record["network_system_info"]);
    let sent = |name| number(&entry(&after["details"], "type", name)["tx_bytes"]);
    assert!(["lo", "out", "br", "top", "a"].into_iter().all(|name| sent(name) >= 100_000), "{after}");
    assert_eq!(number(&after["tx_bytes"]), sent("out"), "{after}");
}

#[test]
fn a_device_that_is_stacked_on_others_counts_in_no_total() {
    require_root!();
    require_program!("losetup");
    const KB: u64 = 8192;
    let site = Site::new();
    let paged_out = || proc_counter(&read_proc("vmstat"), "pgpgout");
    // In memory, so that none of its writes reaches a disk. The kernel takes it apart when the capture ends.
    let script = format!(
        "mkdir memory; mount -t tmpfs none memory; truncate -s {KB}K memory/file
         device=$(losetup -f --show memory/file); exec 9<$device; losetup -d $device; echo $device >device"
    );
    let paged_out_before = paged_out();
    let capture = capture_after(&site, &[], &script, "diskio-plugin", "report_io_stats: IO_REPORT_EX");
    let device = std::fs::read_to_string(site.path("device")).unwrap().trim().to_owned();
    let dd = [&format!("of={device}"), "if=/dev/zero", "oflag=direct", "bs=64K", &format!("count={}", KB / 64)];
    site.command("dd").args(dd).run().ok();
    std::thread::sleep(std::time::Duration::from_millis(25));
    let trace = capture.stop();

    let [before, after] = before_and_after(&trace, "diskio-plugin");
    assert!(number(&after["wr_sectors_kb"]) - number(&before["wr_sectors_kb"]) + KB <= paged_out() - paged_out_before);
    let name = device.trim_start_matches("/dev/");
    assert!(number(&entry(&after["statsData"]["estatsinfo"], "name", name)["io_wsectors"]) > 0);
    let disks = entries(&after["statsData"]["statsinfo"]);
    assert!(disks.iter().all(|disk| disk["name"] != name));

    // A disk that seems to be made of another, as those of LVM and RAID are.
    let disk = disks[0]["name"].as_str().unwrap();
    let site = Site::new();
    let script = format!("mount -t tmpfs none /sys/block/{disk}/slaves; ln -s ../../x /sys/block/{disk}/slaves/x");
    let trace = capture_after(&site, &[], &script, "diskio-plugin", "report_io_stats: IO_REPORT").stop();
    let others = entries(&trace.records("diskio-plugin")[0]["statsData"]["statsinfo"]);
    assert!(others.iter().all(|other| other["name"] != disk) && others.len() == disks.len() - 1);
}

#[test]
fn without_root_they_all_record_and_denied_files_are_counted() {
    require_root!();
    const USER: u32 = 61_101;
    let site = Site::of_user(USER);
    let own = Loads::start(&site);
    let roots = Loads::from(&mut std::process::Command::new(workload("loads")));
    let memory = format!("report_process_tree: true report_smaps_mem_info: true pid: [{}, {}]", own.pid(), roots.pid());
    let plugins = [
        ("memory-plugin", memory.as_str()),
        ("process-plugin", "report_cpu: true report_diskio: true report_pss: true"),
        ("cpu-plugin", ""),
        ("diskio-plugin", "report_io_stats: IO_REPORT"),
        ("network-plugin", ""),
    ];
    let trace = sample_around(&site, &plugins, || ());
    for (name, _) in plugins {
        assert_eq!((trace.plugin(name).failure.as_str(), trace.records(name).len()), ("", 2), "{name}");
    }
    let of_both =
        |name| [own.pid(), roots.pid()].map(|pid| entry(&trace.records(name)[0]["processesinfo"], "pid", pid));

    let [own, roots] = of_both("memory-plugin");
    assert!(!entries(&own["smapinfo"]).is_empty() && roots["smapinfo"].is_null() && number(&roots["vm_rss_kb"]) > 0);
    let losses = trace.plugin("memory-plugin").losses;
    assert_eq!(Vec::from_iter(losses.iter().map(|loss| (loss.cause.as_str(), loss.count))), [("permission denied", 2)]);
    let [own, roots] = of_both("process-plugin");
    assert!(own["uid"] == USER && number(&own["pssinfo"]["pss_info"]) > 0 && own["diskinfo"].is_object(), "{own}");
    assert!(roots["pssinfo"].is_null() && roots["diskinfo"].is_null() && roots["cpuinfo"].is_object(), "{roots}");
    for file in ["`smaps`", "`smaps_rollup`", "`io`"] {
        assert_eq!(trace.stderr.matches(file).count(), 1, "{}", trace.stderr);
    }
}

#[test]
fn cpufreq_and_zram_are_read_from_a_made_up_sys() {
    require_root!();
    let site = Site::new();
    let put = |path: &str, text: &str| {
        let path = site.path("sys").join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    };
    let link = |path: &str, target: &str| {
        let path = site.path("sys").join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
    };
    for (core, highest) in [(0, "1800000"), (1, "3000000")] {
        for (name, khz) in
            [("cpuinfo_min_freq", "400000"), ("cpuinfo_max_freq", highest), ("scaling_cur_freq", "900000")]
        {
            put(&format!("devices/system/cpu/cpufreq/policy{core}/{name}"), khz);
        }
        link(&format!("devices/system/cpu/cpu{core}/cpufreq"), &format!("../cpufreq/policy{core}"));
    }
    for device in ["zram0", "zram1"] {
        put(&format!("devices/virtual/block/{device}/mm_stat"), " 9000000   700000  1048576  0  1048576");
        link(&format!("block/{device}"), &format!("../devices/virtual/block/{device}"));
    }
    // Its link leads off the allow-list.
    put("firmware/mm_stat", "1 1 1024");
    link("block/zram2", "../firmware");
    // Makes memory-plugin search this process's descriptors, none of which is a buffer.
    put("class/drm/renderD128/dev", "226:128");

    let memory = format!(
        "report_sysmem_mem_info: true report_dma_mem_info: true report_gpu_mem_info: true pid: {}",
        std::process::id()
    );
    let config = plugin_config("cpu-plugin", 1000, "") + &plugin_config("memory-plugin", 1000, &memory);
    let mut command = site.command("unshare");
    command.args(["--mount", "sh", "-c", r#"mount --bind sys /sys && exec "$0" -c - -t 3600 -o sys.htrace"#]);
    let mut process = command.arg(site.program("hiprofiler_cmd")).input(config).start();
    process.wait_for_text("tracing ");
    let trace = Capture { process, path: site.path("sys.htrace") }.stop();

    let cores = &trace.records("cpu-plugin")[0]["cpu_usage_info"]["cores"];
    require!(cores[1]["cpu_core"] == 1, "it needs CPUs 0 and 1");
    let range =
        serde_json::json!({"min_frequency_khz": 400000, "max_frequency_khz": 1800000, "cur_frequency_khz": 900000});
    assert_eq!(cores[0]["frequency"], range);
    assert!(cores[0]["is_little_core"] == true && cores[1]["is_little_core"].is_null(), "{cores}");
    let memory = trace.records("memory-plugin")[0];
    assert!(memory["zram"] == 2048 && memory["dmainfo"].is_null() && memory["gpumemoryinfo"].is_null(), "{memory}");
    assert_contains(&trace.stderr, r#""/sys/block/zram2/mm_stat" is not a file that hiprofiler serves"#);
    assert!(!trace.stderr.contains("ignoring"), "{}", trace.stderr);
}
