//! Configs that are wrong, or oddly saved, and the units that use one.

use super::*;

#[test]
fn a_wrong_config_or_url_fails_at_the_start_and_names_its_line() {
    let site = Site::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("\n[metrics]\nlisten = '{}'", taken.local_addr().unwrap());
    let cases = [
        ("\nperoid = 3", "line 2: unknown field `peroid`"),
        ("period = 0", "line 1: a period must be from 1 to 3600"),
        ("[otlp]\n\nurl = 'localhost:4317'", "line 3: that is no URL"),
        ("[pyroscope]\nurl = 'http://me:hunter2@127.0.0.1:1'", "line 2: a URL must hold no password"),
        ("[otlp]\nurl = 'http://127.0.0.1:1'\ntoken_file = 'absent'", "line 3: cannot read"),
        ("\n[otlp]\nurl = 'https://127.0.0.1:1'\nca_file = 'agent.toml'", "line 2: its ca_file holds no certificate"),
        ("\n\n[otlp]\nprotocol = 'grpc'", "line 3: it has no url"),
        ("[labels]\n'a b' = 'c'", "line 2: \"a b\" is no name for a label"),
        ("[[heap]]\ntarget = 'nginx'", "line 2: write unit:NAME"),
        ("[parquet]\nfolder = 'agent.toml/x'", "line 2: "),
        ("[recorder]\nfolder = 's'\nrecord = ['--shed']", "line 3: unexpected argument '--shed'"),
        (
            "parquet.folder = 'p'\n[[plugin]]\nname = 'cpu-plugin'\nconfig = 'pid: x'",
            "line 2: the config of cpu-plugin",
        ),
        (
            "parquet.folder = 'p'\n\n[[plugin]]\nname = 'cpu-plugin'\nconfig = 'pidd: 1'",
            "line 3: the config of cpu-plugin",
        ),
        ("[parquet]\nfolder = '~/x'", "line 2: no shell expands ~"),
        ("period = '15s'", "line 1: invalid type: string \"15s\", expected a number, with no unit"),
        (
            "[recorder]\nfolder = 's'\nrecord = ['-g']\nthreshold = [{ metric = 'hiprofiler_service_cpu', above = 1 }]",
            "line 1: a threshold is on \"hiprofiler_service_cpu\", which is no metric",
        ),
        (&listen, "line 2: cannot listen on"),
    ];
    for (config, message) in cases {
        fs::write(site.path("agent.toml"), config).unwrap();
        let failed =
            site.hiprofiler(&["agent", "--config", "agent.toml"]).run().fails_with(&format!("agent.toml, {message}"));
        assert!(!failed.stderr.contains("hunter2"));
    }
    site.hiprofiler(&["agent"]).run().fails_with("there is nowhere to send profiles");
    site.hiprofiler(&["agent", "--otlp", "ftp://127.0.0.1"]).run().fails_with("that is no URL");
    site.hiprofiler(&["agent"])
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://")
        .run()
        .fails_with("OTEL_EXPORTER_OTLP_ENDPOINT");
    site.hiprofiler(&["agent", "--parquet", "p", "--unit", "no-such-unit"]).run().fails_with("cannot sample");
}

#[test]
fn an_app_that_is_not_there_is_warned_of_and_one_that_works_is_not() {
    require_root!();
    let site = Site::new();
    let warning = |app: &str| format!("nothing has been sampled so far: no process named {app} has used the CPU");
    let mut agent = Agent::start(&site, QUICK, &["--app", "no-such-app"]);
    agent.process.wait_for_text(&warning("no-such-app"));
    assert_eq!(agent.stop().stderr.matches(&warning("no-such-app")).count(), 1);

    let name = format!("busy{}", std::process::id());
    std::os::unix::fs::symlink(workload("spin"), site.path(&name)).unwrap();
    let _load = site.command(site.path(&name)).arg("1000000").start();
    let agent = Agent::start(&site, QUICK, &["--app", &name, "-f", "200", "--parquet", "p"]);
    agent.wait_for_metric("agent_periods_total", 3.0);
    assert!(!agent.stop().stderr.contains(&warning(&name)));
}

#[test]
fn a_config_is_read_as_windows_saves_it_and_its_paths_are_from_its_own_folder() {
    let site = Site::new();
    fs::create_dir(site.path("etc")).unwrap();
    let text = "\u{feff}frequency = 0\r\nperiod = 2.5\r\n[parquet]\r\nfolder = 'größe'\r\n";
    fs::write(site.path("etc/agent.toml"), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    let said = site.hiprofiler(&["agent", "--config", "etc/agent.toml", "--duration", "0.01"]).run().ok().stderr;
    assert_contains(&said, &format!("in periods of 2.5 s, for {}", site.path("etc/größe").display()));
}

#[test]
fn the_systemd_unit_is_valid_and_its_capabilities_are_enough() {
    require_root!();
    require_program!("systemd-analyze");
    let site = Site::new();
    let unit = fs::read_to_string(repository("deploy/hiprofiler-agent.service")).unwrap();
    let program = site.program("hiprofiler");
    let runnable = unit.replace("ExecStart=hiprofiler", &format!("ExecStart={}", program.display()));
    fs::write(site.path("agent.service"), runnable).unwrap();
    let verified = site.command("systemd-analyze").args(["verify", "--man=no", "./agent.service"]).run().ok();
    assert!(!verified.stderr.contains("agent.service"), "{}", verified.stderr);

    let capabilities =
        unit.lines().filter_map(|line| line.strip_prefix("CapabilityBoundingSet=")).flat_map(|it| it.split(' '));
    let bounds = String::from_iter(capabilities.map(|name| format!(",+{}", name[4..].to_lowercase())));
    let (_daemon, load) = (site.daemon(&[]), site.command(workload("nap")).arg("1000000").start());
    let mut command = site.command("setpriv");
    command.arg(format!("--bounding-set=-all{bounds}")).arg(program);
    let agent = Agent::of(command.args(["agent", "--shared-daemon", "--period", "1", "-p", &load.pid().to_string()]));
    wait_until("a service's CPU time", || agent.metric("service_cpu_seconds_total") > 0.0);
    agent.stop();
}
