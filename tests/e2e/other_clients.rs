//! Programs that share no code with ours: grpcurl, Python's grpcio, and the reader `ohos-htrace`.

use crate::support::*;

#[test]
fn grpcurl_finds_the_services_by_reflection_and_drives_both_modes() {
    require_program!("grpcurl");
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let (address, token) = (format!("127.0.0.1:{}", daemon.port), format!("authorization: Bearer {}", site.token()));
    let grpcurl = |json: &str, method: &str| {
        let mut command = site.command("grpcurl");
        command
            .args(["-plaintext", "-H", &token])
            .args(if json.is_empty() { vec![] } else { vec!["-d", json] })
            .args([&address, method]);
        command
    };
    let services = grpcurl("", "list").run().ok().stdout;
    for service in ["IProfilerService\n", "hiprofiler.v1.Profiler\n", "grpc.health.v1.Health\n"] {
        assert_contains(&services, service);
    }
    assert_contains(
        &grpcurl(r#"{"service": "IProfilerService"}"#, "grpc.health.v1.Health/Check").run().ok().stdout,
        "\"SERVING\"",
    );
    site.command("grpcurl").args(["-plaintext", &address, "list"]).run().fails_with("needs the token");

    // report_sysmem_mem_info: true, sys_meminfo_counters: PMEM_MEM_TOTAL
    let plugin = r#"[{"name": "memory-plugin", "sample_interval": 20, "config_data": "EAEYAQ=="}]"#;
    for (id, session) in [(1, r#"{"result_file": "t"}"#), (2, r#"{"session_mode": "ONLINE"}"#)] {
        let call = |method: &str| grpcurl(&format!(r#"{{"session_id": {id}}}"#), &format!("IProfilerService/{method}"));
        let create = format!(r#"{{"session_config": {session}, "plugin_configs": {plugin}}}"#);
        assert_contains(
            &grpcurl(&create, "IProfilerService/CreateSession").run().ok().stdout,
            &format!("\"sessionId\": {id}"),
        );
        call("StartSession").run().ok();
        let mut fetch = call("FetchData").start();
        if id == 2 {
            fetch.wait_for_text("\"name\": \"memory-plugin\"");
        }
        for method in ["KeepSession", "StopSession", "SubscribeProfilerEvt"] {
            call(method).run().ok();
        }
        assert_eq!(fetch.wait().ok().stdout.is_empty(), id == 1);
        call("DestroySession").run().ok();
    }
    let trace = Trace::open(&site.home().join("output/t"));
    assert_eq!(trace.records("memory-plugin")[0]["meminfo"][0]["key"], "PMEM_MEM_TOTAL");
}

#[test]
fn an_unmodified_python_client_drives_both_modes_under_no_auth() {
    require!(has_python_module("grpc_tools"), "it needs the Python packages in tests/requirements.txt");
    let site = Site::new();
    let daemon = site.daemon(&["--no-auth"]);
    let mut client = site.command("python3");
    client
        .arg(repository("tests/clients/upstream_client.py"))
        .arg(daemon.port.to_string())
        .env("PYTHONPATH", repository("protos"));
    let streamed_kb: u64 = client.run().ok().stdout.trim().parse().unwrap();
    let total = std::fs::read_to_string("/proc/meminfo").unwrap();
    assert_eq!(Some(streamed_kb), total.split_whitespace().nth(1).unwrap().parse().ok());
    let trace = Trace::open(&site.home().join("output/anonymous/offline.htrace"));
    assert_eq!(trace.records("memory-plugin")[0]["meminfo"][0]["value"], streamed_kb);
}

#[test]
fn the_independent_reader_finds_our_threads_and_slices() {
    require_root!();
    require!(has_python_module("ohos_htrace"), "it needs the Python packages in tests/requirements.txt");
    let site = Site::new();
    let capture = site.record(&["--sched", "--markers", "--memory"]);
    let pingpong = site.command(workload("pingpong")).arg("100").run().ok().stdout;
    std::fs::create_dir(site.path("tracefs")).unwrap();
    // A write fails while the top-level buffer is off, and still reaches our instance.
    let script = r#"mount -t tracefs nodev tracefs && echo $$ &&
        for marker in "B|$$|H:outer $$" "B|$$|H:inner $$" "E|$$|" "E|$$|"; do echo "$marker" > tracefs/trace_marker; done; true"#;
    let marker_pid = site.command("unshare").args(["-m", "sh", "-c", script]).run().ok().stdout;
    let trace = capture.stop();

    let ping = pingpong.split("ping tid=").nth(1).unwrap().split(' ').next().unwrap();
    let queries = format!(
        "import sys, ohos_htrace; rows = ohos_htrace.parse_to_memory_db(sys.argv[1]).execute
events = ohos_htrace.HtraceParser(sys.argv[1]).parse()
print(sum(e['type'] == 'sched_thread' and (e['pid'], e['comm']) == ({ping}, 'ping') for e in events) >= 100)
print(rows(\"select depth, dur > 0 from callstack where name like 'H:%er {}' order by ts\").fetchall())",
        marker_pid.trim()
    );
    assert_eq!(
        site.command("python3").args(["-c", &queries]).arg(&trace.path).run().ok().stdout,
        "True\n[(0, 1), (1, 1)]\n"
    );
}
