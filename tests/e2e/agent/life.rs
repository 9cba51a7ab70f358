//! Reloads, restarts, the budget and the flight recorder.

use super::*;

#[test]
fn it_reloads_and_carries_on_when_the_daemon_a_plugin_or_its_network_process_ends() {
    require_back_ends!();
    let site = puppet::site();
    let (receiver, load) = (Receiver::start(&site, &[]), site.command(workload("nap")).arg("1000000").start());
    let config = |stage: &str, more: &str| {
        format!(
            "{QUICK}frequency = 199\n[labels]\nstage = '{stage}'\n[otlp]\nurl = 'http://127.0.0.1:{}'\n{more}",
            receiver.http
        )
    };
    let daemon = site.daemon(&[]);
    let mut agent = Agent::start(&site, &config("first", ""), &["-p", &load.pid().to_string()]);
    let mut reload = |config: String, message: &str| {
        fs::write(site.path("agent.toml"), config).unwrap();
        agent.process.signal(Signal::HUP);
        agent.process.wait_for_text(message);
    };
    let wait_for_stage = |stage: &str, after: usize| {
        wait_until(stage, || receiver.samples().iter().skip(after).any(|sample| sample["labels"]["stage"] == stage));
    };
    reload(config("wrong", "[[plugin]]\nname = 'absent'"), "agent.toml, line 8: not available here: absent");
    wait_for_stage("first", receiver.samples().len());
    reload(config("second", "[[plugin]]\nname = 'puppet'\nconfig = 'trick: TRAP'"), "Reloaded the config");
    wait_for_stage("second", 0);
    agent.wait_for_metric("agent_capture_failures_total{capture=\"plugin puppet\"}", 2.0);
    assert_eq!(agent.metric("agent_capture_failures_total{capture=\"sampling\"}"), 0.0);

    drop(daemon);
    wait_until("the agent to be unready", || get(&agent.address, "/readyz").is_none());
    assert!(get(&agent.address, "/healthz").is_some());
    let daemon = site.daemon(&[]);
    agent.process.wait_for_text("The sampling is running again");
    assert!(agent.metric("agent_unsampled_seconds_total") > 0.0);
    assert_eq!(agent.process.children(), [agent.network_process()], "it has started a daemon of its own");
    signal(agent.network_process(), Signal::KILL);
    let newest = receiver.samples().iter().map(|sample| number(&sample["start"])).max().unwrap();
    wait_until("new profiles", || {
        receiver.samples().iter().any(|sample| number(&sample["start"]) > newest + 2_000_000_000)
    });
    wait_until("the agent to be ready", || get(&agent.address, "/readyz").is_some());
    agent.stop();
    drop(daemon);
    assert!(receiver.samples().iter().all(|sample| sample["labels"]["stage"] != "wrong"));
}

#[test]
fn over_its_budget_it_lowers_the_rate_and_each_sample_weighs_more() {
    require_back_ends!();
    let site = Site::new();
    let (receiver, load) = (Receiver::start(&site, &[]), site.command(workload("nap")).arg("1000000").start());
    let config = format!(
        "period = 1\nfrequency = 800\ncpu_budget_percent = 0.0001\n[otlp]\nurl = 'http://127.0.0.1:{}'",
        receiver.http
    );
    let agent = Agent::start(&site, &config, &["-p", &load.pid().to_string()]);
    wait_until("a lower rate", || {
        agent.metric("agent_sampling_hertz") == 200.0 && get(&agent.address, "/readyz").is_some()
    });
    let before = cpu_seconds(&load);
    wait_until("some work", || cpu_seconds(&load) > before + 0.5);
    load.signal(Signal::STOP);
    let worked = cpu_seconds(&load) - before;
    assert_contains(&agent.stop().stderr, "Sampling at 200 Hz now");
    let (fast, slow): (Vec<_>, Vec<_>) =
        receiver.samples().into_iter().partition(|sample| sample["period"] == 1_250_000);
    assert!(!fast.is_empty());
    assert_near("the time at lower rates", weight_under(&slow, "main") / 1e9, worked, 0.4 * worked);
}

#[test]
fn a_threshold_and_a_plugin_save_snapshots_of_which_the_latest_are_kept() {
    require_root!();
    let site = puppet::site();
    let (service, folder) = (cgroup(&site, ".service"), site.path("snapshots"));
    site.settings("[limits]\nsnapshot_interval_ms = 1");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("snapshot-mine.hiprof"), "").unwrap();
    let config = format!(
        "{QUICK}target = 'cgroup:{}'\n[recorder]\nrecord = ['-g', '-f', '99', '--interval', '100', '--plugin', 'puppet:snapshot_at: [3]']\n\
         folder = 'snapshots'\nmax_files = 1\n\
         [[recorder.threshold]]\nmetric = 'hiprofiler_service_cpu_seconds_total'\nlabels.service = '{}'\nabove = 0.02",
        service.0.display(),
        service.0.file_stem().unwrap().display()
    );
    let load = spinner(&site, &service);
    let mut agent = Agent::start(&site, &config, &[]);
    agent.wait_for_metric("agent_snapshots_total{outcome=\"saved\"}", 1.0);
    assert!(!agent.process.stderr().contains("was above"));
    spin(&load, 1);
    agent.process.wait_for_text("was above 0.02)");
    assert_eq!(agent.metric("agent_snapshots_total"), 2.0);
    agent.stop();
    let mut kept = Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
    kept.sort();
    assert!(kept.len() == 2 && kept[1].ends_with("snapshot-mine.hiprof"), "{kept:?}");
    assert_contains(&site.hiprofiler(&["report"]).arg(&kept[0]).run().ok().stdout, "burn");
}
