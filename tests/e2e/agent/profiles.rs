//! What the profiles hold.

use serde_json::json;

use super::*;

#[test]
fn receivers_get_a_pods_known_split_with_labels_from_a_process_with_no_privileges() {
    require_back_ends!();
    require_program!("go");
    let (site, id) = (Site::new(), format!("{:064x}", std::process::id()));
    let (receiver, container) = (Receiver::start(&site, &[]), cgroup(&site, &format!("-{id}.scope")));
    let owner = json!({"kind": "StatefulSet", "name": "cart", "controller": true});
    let pod = json!({
        "metadata": {"uid": "u", "name": "cart-0", "namespace": "shop", "ownerReferences": [owner]},
        "status": {"containerStatuses": [{"name": "app", "state": {"running": {}}, "containerID": format!("containerd://{id}")}]},
    });
    fs::write(site.path("pods.json"), json!({"metadata": {"resourceVersion": "7"}, "items": [pod]}).to_string())
        .unwrap();
    let (http, grpc) = (receiver.http, receiver.grpc);
    let config = format!(
        "{QUICK}frequency = 499\nlines = true\ntarget = 'container:{id}'\n[labels]\nteam = 'a\"b,c}}'\n\
         [otlp]\nurl = 'http://127.0.0.1:{grpc}'\nprotocol = 'grpc'\n[pyroscope]\nurl = 'http://127.0.0.1:{http}'\n\
         [[heap]]\ntarget = 'workload:shop/cart'\n[kubernetes]\nnode = 'node-1'\nurl = 'http://127.0.0.1:{http}'"
    );
    let load = spinner(&site, &container);
    let agent = Agent::start(&site, &config, &[]);
    spin(&load, 2);
    agent.wait_for_metric(&format!("agent_capture_up{{capture=\"heap of container:{id}"), 1.0);
    let network = agent.network_process();
    let status = ["Uid", "CapEff", "CapPrm", "NoNewPrivs"].map(|key| proc_status(network, key).unwrap());
    assert_eq!(status, ["65534\t65534\t65534\t65534", "0000000000000000", "0000000000000000", "1"]);
    let sockets = site.command("ss").arg("-Htanp").run().ok().stdout;
    assert!(
        sockets.contains(&format!("pid={network},")) && !sockets.contains(&format!("pid={},", agent.process.pid()))
    );
    agent.stop();

    let samples = receiver.samples();
    assert_spins_split(|function| weight_under(&samples, function));
    assert_near("the CPU time", weight_under(&samples, "main") / 1e9, 2.0, 0.4);
    let burning = Vec::from_iter(samples.iter().filter(|sample| sample["frames"][0]["function"] == "burn"));
    let expected = json!({
        "container.id": id, "host.name": "node-1", "k8s.container.name": "app", "k8s.namespace.name": "shop",
        "k8s.node.name": "node-1", "k8s.pod.name": "cart-0", "k8s.pod.uid": "u", "process.executable.name": "spin",
        "service.name": "cart", "team": "a\"b,c}",
    });
    burning
        .iter()
        .for_each(|sample| assert_eq!((&sample["labels"], &sample["period_type"]), (&expected, &json!("cpu"))));
    let frame = &burning.last().unwrap()["frames"][0];
    assert!(frame["file"].as_str().unwrap().ends_with("spin.c") && number(&frame["line"]) > 0, "{frame}");
    assert_eq!(frame["process.executable.build_id.gnu"].as_str().unwrap().len(), 40);
    assert!(!receiver.process.stdout().contains("hunter2"), "a command line was sent");

    let paths = Vec::from_iter(receiver.requests().into_iter().map(|it| it["path"].as_str().unwrap().to_owned()));
    assert!(
        paths
            .iter()
            .filter(|it| it.starts_with("/api"))
            .all(|it| it.contains("fieldSelector=spec.nodeName%3Dnode%2D1"))
    );
    assert!(
        paths.iter().any(|it| it.starts_with("/ingest?name=cart&from=") && it.contains("&format=pprof")),
        "{paths:?}"
    );
    let pprof = |option: &str| site.shell(&format!("go tool pprof {option} ingested-*.pprof")).run().ok().stdout;
    let top = pprof("-top -sample_index=samples");
    let row = |function: &str| top.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
    assert_spins_split(|function| row(function).split_whitespace().nth(3).unwrap().parse().unwrap());
    assert_contains(&pprof("-tags"), "k8s_pod_name");
}

#[test]
fn duckdb_gives_the_split_of_three_agents_by_host_and_service_with_the_manuals_query() {
    require_back_ends!();
    let site = Site::new();
    let _daemon = site.daemon(&[]);
    let hosts = ["a", "b", "c"].map(|name| (name, cgroup(&site, name)));
    let truth = [(0, "cart", 2), (0, "db", 1), (1, "cart", 1), (2, "db", 1)];
    let services = truth.map(|(host, service, _)| Cgroup::new(hosts[host].1.0.join(format!("{service}.service"))));
    let loads = services.each_ref().map(|service| spinner(&site, service));
    let agents = hosts.each_ref().map(|(name, host)| {
        let (label, cgroup) = (format!("host.name={name}"), host.0.to_str().unwrap());
        Agent::start(&site, QUICK, &["--parquet", "profiles", "-f", "99", "--label", &label, "--cgroup", cgroup])
    });
    loads.iter().zip(truth).for_each(|(load, (.., seconds))| spin(load, seconds));
    agents.into_iter().for_each(|agent| drop(agent.stop()));

    let manual = fs::read_to_string(repository("docs/agent.md")).unwrap();
    let rows = duckdb(&site, blocks_of(&manual).find(|(label, _)| *label == "sql").unwrap().1);
    assert_eq!(rows.len(), truth.len(), "{rows:?}");
    for (row, (host, service, seconds)) in rows.iter().zip(truth) {
        assert_eq!((&row[0], &row[1]), (&json!(hosts[host].0), &json!(service)));
        assert_near(service, row[2].as_f64().unwrap(), seconds.into(), 0.3);
    }
}

#[test]
fn with_only_a_destination_it_samples_the_whole_machine_at_19_hz() {
    require_back_ends!();
    let site = Site::new();
    let service = cgroup(&site, ".service");
    let agent = Agent::of(&mut site.hiprofiler(&["agent", "--parquet", "all"]));
    let load = spinner(&site, &service);
    spin(&load, 2);
    agent.stop();
    let name = service.0.file_stem().unwrap().to_str().unwrap();
    let sql = format!(
        "SELECT sum(count), sum(value) // sum(count), any_value(unit) FROM 'all/**/*.parquet' \
         WHERE service = '{name}' AND functions[1] = 'burn' AND functions[3:4] = ['run', 'main'] AND functions[-1] = '_start'"
    );
    let row = &duckdb(&site, &sql)[0];
    assert_near("the samples", row[0].as_f64().unwrap(), 38.0, 19.0);
    assert_eq!((&row[1], &row[2]), (&json!(1_000_000_000 / 19), &json!(format!("{name}.service"))));
}

#[test]
fn short_programs_that_are_deleted_have_their_own_names_and_labels_at_19_hz() {
    require_back_ends!();
    let site = Site::new();
    let service = cgroup(&site, ".service");
    let spin = repository("tests/workloads/spin.c");
    let script = format!(
        "kill -STOP $$; for n in $(seq 30); do cc -O2 -Dburn=burn$n -o short$n {}; (./short$n 100; :); rm short$n; done",
        spin.display()
    );
    let mut load = service.command(&site, "sh").args(["-c", &script]).start();
    wait_for_state(load.pid(), 'T');
    let agent = Agent::start(&site, QUICK, &["--parquet", "all", "-p", &load.pid().to_string()]);
    load.signal(Signal::CONT);
    load.wait().ok();
    agent.stop();
    let sql = format!(
        "SELECT sum(count), \
                sum(count) FILTER (functions[1] = replace(process, 'short', 'burn') AND functions[-1] = '_start' AND unit = '{}'), \
                count(*) FILTER (functions[1] LIKE 'burn%' AND functions[1] != replace(process, 'short', 'burn')) \
         FROM 'all/**/*.parquet' WHERE process LIKE 'short%'",
        service.0.file_name().unwrap().display()
    );
    let [all, right, wrong] = [0, 1, 2].map(|at| duckdb(&site, &sql)[0][at].as_f64().unwrap());
    assert!(all >= 20.0 && right >= 0.8 * all && wrong == 0.0, "of {all}, {right} are right and {wrong} wrong");
}

#[test]
fn time_off_the_cpu_is_cut_at_the_periods_and_a_sampled_heap_is_scaled() {
    require_back_ends!();
    let site = Site::new();
    let (receiver, service) = (Receiver::start(&site, &[]), cgroup(&site, ".service"));
    let mut server = service.command(&site, workload("leaky_server")).args(["go", "1000000"]).start();
    server.wait_for_text("ready");
    let sleeper = site.command("sleep").arg("3600").start();
    let config = format!(
        "{QUICK}off_cpu = true\n[otlp]\nurl = 'http://127.0.0.1:{}'\n[[heap]]\ntarget = 'cgroup:{}'\nsample_bytes = 65536",
        receiver.http,
        service.0.display()
    );
    let agent = Agent::start(&site, &config, &["-p", &sleeper.pid().to_string()]);
    fs::write(site.path("go"), "").unwrap();
    let of_type = |name: &str| Vec::from_iter(receiver.samples().into_iter().filter(|sample| sample["type"] == name));
    let has_enough =
        || weight_under(&of_type("alloc_space/bytes"), "fill_cache") > 2e8 && of_type("off_cpu/nanoseconds").len() > 3;
    wait_until("enough of the heap", has_enough);
    agent.stop();

    let (allocated, mut live) = (of_type("alloc_space/bytes"), of_type("inuse_space/bytes"));
    let share = weight_under(&allocated, "begin_request") / weight_under(&allocated, "fill_cache");
    assert_near("the small blocks' share", share, 1.0 / 8.0, 0.025);
    let last = live.last().unwrap()["start"].clone();
    live.retain(|sample| sample["start"] == last);
    assert_near("the cache", weight_under(&live, "fill_cache"), f64::from(64 << 18), f64::from(1 << 18));
    let waits = of_type("off_cpu/nanoseconds");
    waits[2..waits.len() - 1].iter().for_each(|wait| assert_eq!(wait["value"], wait["duration"]));
}

#[test]
fn a_trace_is_exported_as_the_agent_would_send_it() {
    require_back_ends!();
    let site = Site::new();
    site.hiprofiler(&["record", "-g", "-e", "cpu-clock", "-o", "t.hiprof", "--"])
        .arg(workload("spin"))
        .arg("400")
        .run()
        .ok();
    for format in ["otlp", "parquet"] {
        site.hiprofiler(&["export", "t.hiprof", "--format", format, "-o", &format!("t.{format}")]).run().ok();
    }
    let decoded = site.command("python3").arg(repository("tests/e2e/agent/receiver.py")).arg("t.otlp").run().ok();
    let samples: Vec<Value> = serde_json::from_str(&decoded.stdout).unwrap();
    assert_spins_split(|function| weight_under(&samples, function));
    let rows = duckdb(
        &site,
        "SELECT sum(value), any_value(process), any_value(labels['process.pid']) FROM 't.parquet' WHERE 'heavy' IN functions",
    );
    assert_eq!(rows[0][0].as_f64(), Some(weight_under(&samples, "heavy")));
    assert_eq!((&rows[0][1], &rows[0][2]), (&json!("spin"), &json!(samples[0]["labels"]["process.pid"].to_string())));
}
