//! A plugin's metrics in a real Prometheus.

use super::*;

#[test]
fn prometheus_scrapes_a_third_party_plugins_histogram_and_promtool_accepts_the_page() {
    require_root!();
    require_program!("prometheus");
    let site = Site::new();
    site.install(&built_plugin("plugins-wasm/examples/runqueue-latency"), &[]);
    site.install(&built_plugin("plugins-wasm/examples/psi"), &[]);
    let program = site.path(&format!("nap{}", std::process::id()));
    fs::copy(workload("nap"), &program).unwrap();
    let config = format!(
        "{QUICK}frequency = 0\n[parquet]\nfolder = 'none'\n[[plugin]]\nname = 'psi'\n\
         [[plugin]]\nname = 'runqueue-latency'\ninterval_ms = 200\nconfig = 'thread_names: {:?}'",
        program.file_name().unwrap()
    );
    let agent = Agent::start(&site, &config, &[]);
    let scrape = format!(
        "scrape_configs: [{{job_name: a, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
        agent.address
    );
    fs::write(site.path("prometheus.yml"), scrape).unwrap();
    let mut prometheus = site
        .command("prometheus")
        .args(["--web.listen-address=127.0.0.1:0", "--storage.tsdb.path=data", "--config.file=prometheus.yml"])
        .start();
    // Each of its 100 sleeps ends in a wait for a CPU.
    site.command(&program).arg("100").run().ok();
    let histogram = "runqueue_latency_wait_for_a_cpu_seconds";
    agent.wait_for_metric(&format!("{histogram}_count"), 100.0);

    prometheus.wait_for_text("Server is ready");
    let log = prometheus.stderr();
    let address = log.split("msg=\"Listening on\" address=").nth(1).unwrap().lines().next().unwrap();
    let query = |text: &str| {
        let answer: Value = get(address, &format!("/api/v1/query?query={text}"))?.parse().ok()?;
        answer["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok()
    };
    let count = || agent.metric(&format!("{histogram}_count"));
    wait_until("Prometheus to have every wait", || {
        query(&format!("max(hiprofiler_{histogram}_bucket)")) == Some(count())
    });
    let median = query(&format!("histogram_quantile(0.5,hiprofiler_{histogram}_bucket)")).unwrap();
    assert!(median > 0.0 && median < 1.0, "the median wait is {median} s");
    let page = agent.page();
    assert_contains(&page, "# TYPE hiprofiler_psi_");
    site.command("promtool").args(["check", "metrics"]).input(page).run().ok();
    agent.stop();
}
