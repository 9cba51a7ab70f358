//! The results of plugins into tables and tracks.

use super::{Htrace, MS, REAL_AT_BOOT, plugin_with_tracks};

#[test]
fn a_strangers_schema_gives_tables() {
    let source = "
        enum Mood { CALM = 0; BUSY = 1; }
        message Tree { repeated Tree children = 1; int32 size = 2; }
        message Part { string order = 1; repeated sint32 list = 2; }
        message Result {
          Mood mood = 1; uint64 ts = 2; bytes raw = 3; Tree tree = 4; repeated Part parts = 5;
          map<string, double> loads = 6; optional bool maybe = 7;
        }";
    let first = "ts: 5 raw: 'a' tree { size: 2 children { size: 1 } } loads { key: 'y' value: 2 } loads { key: 'x' value: 0.5 }";
    let input = Htrace::new()
        .schema("thread", source)
        .record("thread", 7, "Result", first)
        .raw("thread", 8, b"\xff")
        .record("thread", 9, "Result", "mood: BUSY maybe: false parts { order: 'a' list: [1, -2] } parts {}")
        .input();
    input.expect(
        "SELECT ms(ts), mood, ts_2, raw, tree_size, tree_children, maybe FROM plugin_thread",
        &[r#"7|CALM|5|61|2|[{"size":1}]|null"#, "9|BUSY|0||null|null|0"],
    );
    input.expect(
        r#"SELECT mood, "order", list FROM plugin_thread_parts p JOIN plugin_thread r ON r.row_id = p.parent_row_id"#,
        &["BUSY|a|[1,-2]", "BUSY||[]"],
    );
    input.expect("SELECT key, value FROM plugin_thread_loads", &["x|0.5", "y|2.0"]);
    input.expect("SELECT count, unit FROM loss WHERE source = 'thread'", &["1|records"]);
}

#[test]
fn marked_fields_become_counters_and_slices() {
    let input = plugin_with_tracks().input();
    input.expect(
        "SELECT ms(ts), name, value, unit FROM counters ORDER BY ts, name",
        &["1000|load|0.1|%", "1500|sda written|1000.0|bytes/s", "2000|load|0.0|%", "2000|sdb written|7.0|bytes/s"],
    );
    input.expect(
        "SELECT ms(ts), ms(dur), name, track, depth, pid FROM track_slices",
        &["1100|200|/a|requests|0|7", "1200|300|/b|requests|1|7", "1300|10|/c|requests|0|7"],
    );
    input.expect("SELECT ms(ts), path FROM plugin_web_requests", &["1100|/a", "1200|/b", "1300|/c"]);
}

#[test]
fn the_system_plugins_fill_smartperfs_tables_on_boot_time() {
    let memory = "meminfo { key: PMEM_MEM_AVAILABLE value: 9 } vmeminfo { key: VMEMINFO_NR_FREE_CMA value: 3 }
        processesinfo { pid: 7 name: '/bin/app' vm_rss_kb: 40 smapinfo { path: '[heap]' rss: 12 } }
        processesinfo { pid: 7 gl_pss_kb: 2 }";
    let log = format!(
        "info {{ detail {{ tv_sec: {} tv_nsec: {} pid: 7 level: 69 tag: 'usb' }} context: 'gone' }}",
        REAL_AT_BOOT / 1_000_000_000,
        600 * MS + 1
    );
    let mut trace =
        Htrace::new().record("memory-plugin", 700, "MemoryData", memory).record("hilog-plugin", 800, "HilogInfo", &log);
    for (ms, total) in [(1000, 100), (1500, 400)] {
        let network = format!("network_system_info {{ rx_bytes: {total} tx_packets: {} }}", total / 100);
        let process = format!("processesinfo {{ pid: 7 name: '/bin/app' ppid: 1 cpuinfo {{ cpu_time_ms: {total} }} }}");
        trace = trace
            .record("cpu-plugin", ms, "CpuData", "cpu_usage_info {} total_load: 12.5 process_num: 3")
            .record("diskio-plugin", ms, "DiskioData", &format!("prev_wr_sectors_kb: 100 wr_sectors_kb: {total}"))
            .record("network-plugin", ms, "NetworkDatas", &network)
            .record("process-plugin", ms, "ProcessData", &process);
    }
    let input = trace.input();
    input.expect(
        "SELECT ms(ts), name, f.type, value FROM sys_mem_measure JOIN sys_event_filter f ON id = filter_id WHERE value > 0",
        &["700|sys.mem.avaiable|sys_memory_filter|9", "700|sys.virtual.mem.nr.free_cma|sys_virtual_memory_filter|3"],
    );
    input.expect(
        "SELECT name, value, process FROM counters WHERE name IN ('mem.rss', 'mem.gl_pss') ORDER BY value DESC",
        &["mem.rss|40|/bin/app", "mem.gl_pss|2|/bin/app"],
    );
    input.expect("SELECT path, rss FROM plugin_memory_processesinfo_smapinfo", &["[heap]|12"]);
    input.expect("SELECT ms(ts), ms(dur), total_load, process_num FROM cpu_usage", &["1500|500|12.5|3"]);
    input.expect("SELECT wr, wr_speed, rd_speed FROM diskio", &["400|600.0|0.0"]);
    input.expect("SELECT rx, rx_speed, packet_out_sec FROM network", &["400|600.0|6.0"]);
    input.expect("SELECT ms(dur), cpu_time, parent_process_id FROM live_process", &["0|100|1", "500|400|1"]);
    input.expect("SELECT ms(ts), pid, level, tag, context FROM log", &["600|7|E|usb|gone"]);
}

#[test]
fn losses_come_from_the_last_receipt_and_lead_the_report() {
    let receipt = |is_final: bool, lost: u32| {
        format!(
            "is_final: {is_final} plugins {{ plugin: 'p' state: STATE_FAILED failure: 'it trapped'
             losses {{ cause: 'a full ring' unit: 'records' count: {lost} }} }}"
        )
    };
    let input = Htrace::new()
        .record("hiprofiler.receipt", 1, "hiprofiler.v1.Receipt", &receipt(false, 2))
        .record(
            "hiprofiler.gap",
            2,
            "hiprofiler.v1.Gap",
            "plugin: 'p' cause: 'a full ring' from_ns: 5 to_ns: 9 records: 3",
        )
        .record("hiprofiler.receipt", 3, "hiprofiler.v1.Receipt", &receipt(true, 3))
        .input();
    input.expect("SELECT ts, dur, plugin FROM gaps", &["5|4|p"]);
    let report = input.run("report", &[]).ok().stdout;
    let expected =
        "Losses\n  p: 3 records: a full ring\n  p: an unknown number of records: it failed: it trapped\nTrace";
    assert!(report.starts_with(expected), "{report}");
}
