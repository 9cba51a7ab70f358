use std::fs;

use serde_json::json;

use super::Control;
use crate::page::Viewer;
use crate::remote::Sshd;
use crate::support::*;

#[test]
fn devices_are_saved_and_nothing_but_a_host_reaches_ssh() {
    let site = Site::new();
    let mut view = site.hiprofiler(&["view"]);
    let control = Control(Viewer::start(view.env("HIPROFILER_SSH", "sh -c 'echo \"$@\" > ran; echo Denied >&2' ssh")));
    let device = |name: &str, address: &str| json!({"name": name, "address": address}).to_string();
    for address in ["-oProxyCommand=x", "ssh://-x", "me@-x", "board -v", "$(x)", "a;b", "http://a", "a:99999"] {
        control.refuses("PUT devices", &[], device("x", address), "is not an address");
        control.refuses("GET daemon", &[("device", address)], "", "is not an address");
    }
    assert!(!site.path("ran").exists());
    control.refuses("GET daemon", &[("device", "ssh://me@board:22")], "", "--version` works\nDenied");
    assert_eq!(fs::read_to_string(site.path("ran")).unwrap(), "-T -p 22 -- me@board hiprofilerd --stdio\n");

    control.ok("PUT devices", &[], device("Lab \"1\"", " me@board:22 "));
    control.ok("PUT devices", &[], device("", "ssh://rack"));
    control.refuses("PUT devices", &[], device("rack", "other"), "already the name of ssh://rack");
    let both =
        json!([{"name": "Lab \"1\"", "address": "ssh://me@board:22"}, {"name": "rack", "address": "ssh://rack"}]);
    assert_eq!(Control::start(&site).get("devices", &[]), both);
    control.ok("DELETE devices", &[("name", "rack")], "");
    assert_eq!(control.get("devices", &[]), json!([both[0]]));

    let file = site.home().join("devices.toml");
    fs::write(&file, "board: oops").unwrap();
    control.refuses("PUT devices", &[], device("", "rack"), "must have lines such as");
    assert_eq!(fs::read_to_string(&file).unwrap(), "board: oops");
}

#[test]
fn the_process_list_has_a_known_process_and_a_killed_daemon_is_replaced() {
    let site = Site::new();
    let sleeper = site.command("sleep").arg("3600").start();
    let control = Control::start(&site);
    let daemon = number(&control.get("daemon", &[])["pid"]) as u32;
    signal(daemon, Signal::KILL);
    wait_until("the daemon's end", || is_gone(daemon));

    let process = entry(&control.get("processes", &[]), "pid", sleeper.pid());
    assert_eq!((&process["name"], &process["parent"]), (&json!("sleep"), &json!(std::process::id())));
    assert_eq!((&process["threads"], &process["cpu_percent"]), (&json!(1), &json!(0.0)));
    assert!((1 << 16..1 << 26).contains(&number(&process["resident_bytes"])), "{process}");
}

#[test]
fn over_ssh_the_plugin_goes_to_the_device_and_the_trace_stays_here() {
    require_root!();
    require_program!("sshd");
    let (laptop, device) = (Site::uncached(), Site::new());
    let sshd = Sshd::start(&device);
    let control = Control(Viewer::start(laptop.hiprofiler(&["view"]).env("HIPROFILER_SSH", &sshd.client)));
    let there = ("device", &*sshd.target);
    control.refuses("GET daemon", &[("device", &sshd.target.replace("tester", "stranger"))], "", "Permission denied");

    control.ok("PUT plugins", &[there, ("name", "p"), ("grant", "{}")], fs::read(puppet::file()).unwrap());
    assert!(device.home().join("plugins/puppet.toml").exists() && !laptop.home().join("plugins").exists());
    entry(&control.get("processes", &[there]), "pid", std::process::id());

    let command = device.record(&["--plugin", "puppet"]);
    let id = control.record(&[there], &plugin_config("puppet", 10, ""));
    let sessions = control.get("sessions", &[there]);
    assert!(entries(&sessions).len() == 1 && sessions[0]["output"] == json!(command.path), "{sessions}");
    let (daemon, session) = (sessions[0]["daemon"].to_string(), sessions[0]["session"].to_string());
    control.ok("POST sessions/stop", &[there, ("daemon", &daemon), ("session", &session)], "");
    command.finish();
    control.interrupt();

    let control = Control::start(&laptop);
    assert_eq!(control.finished(&id)["about"]["device"], sshd.target);
    puppet::assert_complete(&control.trace(&id), "puppet");
    assert!(!device.home().join("captures").exists());
}

#[test]
fn a_server_that_shows_one_trace_controls_nothing() {
    let site = Site::new();
    site.hiprofiler_cmd(&["-c", "-", "-t", "0.1", "-o", "t"]).input(meminfo_config()).run().ok();
    let answer = Control(Viewer::start(&mut site.hiprofiler(&["view", "t"]))).send("GET daemon", &[], "");
    assert_eq!(answer.status, 404);
    assert_contains(&answer.body, "with no file");
}
